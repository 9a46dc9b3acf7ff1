"""The files of a folder or a bucket, as tables."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from difflib import get_close_matches

import asyncpg

from shared.base.connections import Connection
from shared.base.faults import Transient
from shared.base.identifiers import MAX_NAME_BYTES
from shared.base.problems import Problem, Refused, did_you_mean
from shared.definitions.folder import is_ignored
from shared.definitions.values import check_identifier
from shared.runs.outcome import TaskFailed
from shared.runs.sql_errors import whole_text
from shared.sources.files.copying import DELIMITER, SourceFile, csv_batches
from shared.sources.files.endings import OpenEnd, why_cut_off
from shared.sources.files.headers import missing_header
from shared.sources.files.mentions import FileMentions
from shared.sources.files.names import (
    files_by_table,
    files_in_reach,
    holds_data,
    is_companion,
    may_name_a_person,
    partition_of,
    path_matches,
)
from shared.sources.identity_numbers import is_identity_number
from shared.sources.notes import FilesRecord, SourceNotes
from shared.sources.plans import AcquisitionPlan, TablePlan, normalized
from shared.sources.rows import copy_csv, explain_refusal, line_in_file
from shared.sources.source import CopyRequest, CopyResult, CopyTarget, Source, SourceTable, choose_tables, unreadable
from shared.storage.base import Storage, StoredFile
from shared.storage.opening import open_storage
from shared.tabular.reader import SUFFIXES, Sheet, read_sheet
from shared.tabular.sheet import Batch

_MOST_WARNINGS = 10


class FileSource(Source):
    """A source whose tables are files. Creating one lists the files and reads their headers."""

    def __init__(self, storage: Storage, plan: AcquisitionPlan, published: Mapping[str, SourceNotes] = {}) -> None:
        self._storage = storage
        self._plan = plan
        self._published = published
        self._entries = self._list()
        self.warnings: list[str] = []
        by_table = files_by_table(self._entries)
        self.mentions = FileMentions([each.path for each in self._entries], self._public_paths(by_table))
        # These are offered for a misspelt name, so they must say little more than the plan does.
        self.available = sorted(
            {each for name in plan.named for each in get_close_matches(name, by_table, cutoff=0.85)}
        )
        self._chosen = self._choose(by_table)
        self._has_readable_files = bool(by_table or self._chosen)
        self._account_for_others(by_table)
        self._files = {table: self._describe(table, entries) for table, entries in self._chosen.items()}
        self.tables = {table: self._as_table(table, files) for table, files in self._files.items()}

    @property
    def numbered_files(self) -> Mapping[str, str]:
        return self.mentions.mentioned

    @property
    def why_empty(self) -> str | None:
        """Says if the folder has nothing to read. Its folders are only counted, since one may have a patient's name."""
        looks_below = any("/" in (table.file or "") for table in self._plan.named.values())
        if self._has_readable_files or looks_below:
            return None
        empty = "the connection's folder holds no file that can be read"
        count = sum(not is_ignored(name) for name in self._storage.folders())
        if not count:
            return f"{empty}."
        return (
            f"{empty}, but it has {count:,} {'folder' if count == 1 else 'folders'}. "
            "Connect the one that holds the files, or give each table's path as its `file`."
        )

    def _list(self) -> list[StoredFile]:
        """Lists the files at the top, and those in any folder that a `file` pattern may reach."""
        entries = set(self._storage.list(deep=False))
        for table in self._plan.named.values():
            if table.file and "/" in table.file:
                entries.update(files_in_reach(self._storage, table.file))
        spelt_out = {table.file for table in self._plan.named.values()}
        files = (
            each
            for each in entries
            if not is_ignored(each.path) and (each.path in spelt_out or not is_companion(each.path))
        )
        return sorted(files, key=lambda each: each.path)

    def _public_paths(self, by_table: Mapping[str, list[StoredFile]]) -> set[str]:
        """Returns the paths that the plan spells out, or that are the names of published tables."""
        named = self._plan.named
        spelt_out = {table.file.lower() for table in named.values() if table.file}
        tables = {*self._published, *((table.source or name).lower() for name, table in named.items())}
        public = {entry.path for name in tables for entry in by_table.get(name, [])}
        return public | {entry.path for entry in self._entries if entry.path.lower() in spelt_out}

    def _choose(self, by_table: Mapping[str, list[StoredFile]]) -> dict[str, list[StoredFile]]:
        """Returns the files of each table that the plan takes."""
        chosen = {}
        for name, table in self._plan.named.items():
            if table.file:
                chosen[name] = [each for each in self._entries if path_matches(each.path, table.file)]
            else:
                chosen[name] = by_table.get((table.source or name).lower(), [])
        taken = {entry for entries in chosen.values() for entry in entries}
        rest = [name for name, entries in by_table.items() if not taken.issuperset(entries)]
        rest = [name for name in rest if self._admit(name, by_table[name][0].path)]
        chosen = {name: by_table[name] for name in choose_tables(self._plan, rest)} | chosen
        for name, entries in chosen.items():
            if len(entries) > 1 and not self._plan.table(name).file:
                paths = [each.path for each in entries[:2]]
                both = " and ".join(map(self.mentions.name, paths))
                raise self.mentions.failure(Problem(f"Both {both} could be one table; `file` says which"), *paths)
        return {name: entries for name, entries in chosen.items() if entries}

    def _admit(self, table: str, path: str) -> bool:
        """Decides whether a file may give its name to a table, which any viewer reads. Warns or fails if not."""
        entry = self._plan.entry_for(table)
        if entry is None:
            return False
        if self._published and entry != table and may_name_a_person(path, self._published):
            cause = "it is new, and its name may be a patient's. If it is a table's, list it under `tables`"
            if entry != "*":
                raise self.mentions.failure(Problem(f'it fits "{entry}" and cannot be read, because {cause}', path))
            self._warn_of_unread(path, cause)
            return False
        try:
            check_identifier(table)
        except ValueError as error:
            message = f"it cannot name a table, since {error}; `file` can take it"
            raise self.mentions.failure(Problem(message, path)) from None
        return True

    def _warn_of_unread(self, path: str, cause: str) -> None:
        if len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(f"{self.mentions.mention(path)} was not read, because {cause}.")

    def _account_for_others(self, by_table: Mapping[str, list[StoredFile]]) -> None:
        """Refuses, or warns of, each file that the plan would take if it were of a kind that is read."""
        accounted = {entry for entries in (*self._chosen.values(), *by_table.values()) for entry in entries}
        advice = f"it does not end in {', '.join(SUFFIXES)}. `file` can name it, or `exclude_tables` leave it out"
        for file in self._entries:
            name = file.path.lower().partition(".")[0]
            entry = self._plan.entry_for(name)
            if file in accounted or "/" in file.path or not entry or self._plan.table(name).file:
                continue
            # "*" takes whatever can be read, and any other entry asks for these very files.
            if entry != "*" and holds_data(file.path) and name not in self._chosen:
                message = f'it fits "{entry}" and cannot be read, because {advice}'
                raise self.mentions.failure(Problem(message, file.path))
            self._warn_of_unread(file.path, advice)

    def _published_columns(self, table: str) -> Collection[str]:
        return self._published[table].source.columns if table in self._published else ()

    def _describe(self, table: str, entries: Sequence[StoredFile]) -> list[SourceFile]:
        settings = self._plan.table(table)
        published = self._published_columns(table)
        seen: dict[str, str] = {}
        files = []
        for entry in entries:
            with self.sheet(entry.path, settings) as sheet:
                if cause := missing_header(sheet, settings, [*published, *seen], partition_of(entry.path)):
                    raise Refused(Problem(cause, entry.path))
                files.append(self._as_file(table, entry, sheet, [*settings.named_columns, *seen]))
            seen |= files[-1].columns
        return files

    def _as_file(self, table: str, entry: StoredFile, sheet: Sheet, known: Sequence[str]) -> SourceFile:
        own = set(map(normalized, sheet.header))
        partition = {name: value for name, value in partition_of(entry.path).items() if normalized(name) not in own}
        header = [*sheet.header, *partition]
        names = [_known_as(name, header, known) for name in header]
        if len(set(names)) < len(names):
            names = header
        spellings = {
            label: each for label, each in zip(sheet.labels, sheet.spellings, strict=True) if is_identity_number(each)
        }
        # A column that is excluded by its label keeps it, and so stays excluded however often it is repeated.
        for place, label in enumerate(sheet.labels):
            if label != header[place] and self._plan.excludes(table, spellings.get(label, label)):
                names[place] = label
        columns = {name: sheet.types.get(written, "text") for name, written in zip(names, header, strict=True)}
        places = {name: place for place, name in enumerate(names)}
        renamed = [names[place] for place, label in enumerate(sheet.labels) if label != header[place]]
        return SourceFile(
            entry, columns, places, tuple(partition.values()), bool(sheet.types), tuple(renamed), spellings
        )

    def _as_table(self, table: str, files: Sequence[SourceFile]) -> SourceTable:
        declared = self._plan.table(table).columns
        spellings = {name: each for file in files for name, each in file.spellings.items()}
        every = {name for file in files for name in file.columns}
        excluded = {name for name in every if self._plan.excludes(table, spellings.get(name, name))}
        columns = self._merge_columns(table, files, excluded)
        kept = [name for name in columns if name not in excluded]
        warnings = []
        for name in kept:
            if lacking := [file for file in files if name not in file.columns]:
                path = lacking[0].entry.path
                if name not in declared:
                    example = self.mentions.mention(path)
                    warnings.append(f'"{name}" is NULL in the rows of {len(lacking)} of its files, such as {example}')
                elif not declared[name].optional:
                    message = f'there is no column "{name}".{did_you_mean(name, lacking[0].columns)}'
                    raise self.mentions.failure(Problem(message, path))
        published = self._published_columns(table)
        if renamed := [f'"{name}"' for name in kept if name in files[0].renamed and name not in published]:
            listed = ", ".join(renamed[:_MOST_WARNINGS])
            warnings.append(f"labels that are repeated or over {MAX_NAME_BYTES} bytes became {listed}")
        return SourceTable(
            columns,
            files=(self.mentions.mention(files[0].entry.path), *(self.mentions.name(f.entry.path) for f in files[1:])),
            modified=max(file.entry.modified for file in files),
            warnings=tuple(warnings),
            spellings=spellings,
        )

    def _merge_columns(self, table: str, files: Sequence[SourceFile], excluded: Collection[str]) -> dict[str, str]:
        """Returns the columns of all the files. Where their types differ, the plan must give one."""
        declared = self._plan.table(table).columns
        columns: dict[str, str] = {}
        for file in files:
            for name, kind in file.columns.items():
                earlier = columns.setdefault(name, kind)
                if earlier != kind and name not in declared and name not in excluded:
                    message = f'"{name}" is {kind} here and {earlier} in an earlier file; `columns` says which to use'
                    raise self.mentions.failure(Problem(message, file.entry.path))
        return columns

    @contextmanager
    def sheet(self, path: str, settings: TablePlan) -> Iterator[Sheet]:
        try:
            with self.mentions.reading(path), self._storage.open(path) as stream:
                yield read_sheet(stream, path, settings.encoding, settings.layout)
        except TaskFailed:
            self.check_unchanged()
            raise

    def check_unchanged(self) -> None:
        """Raises `Transient` if a chosen file has changed since it was listed.

        A file that is still being written may end in the middle of a row or, worse, between two.
        """
        now = set(self._list())
        read = [entry for entries in self._chosen.values() for entry in entries]
        if changed := [entry.path for entry in read if entry not in now]:
            raise Transient(f"{self.mentions.name(changed[0])} changed while it was being read.")

    async def copy(self, request: CopyRequest, target: CopyTarget) -> CopyResult:
        copied = CopyResult()
        open_ends: list[OpenEnd] = []
        thread = ThreadPoolExecutor(1)
        try:
            for file in self._files[request.table]:
                copied.rows += await self._copy_file(file, request, target, copied.counts, open_ends, thread)
        finally:
            thread.shutdown(wait=False)
        notes = self._published.get(request.table)
        before = notes.files if notes and notes.files else FilesRecord(rows=0, end_in_line_breaks=False)
        for end in open_ends:
            if cause := why_cut_off(end.last_column, copied.rows, before):
                raise self.mentions.failure(Problem(cause, end.path, end.line))
        return copied

    async def _copy_file(
        self,
        file: SourceFile,
        request: CopyRequest,
        target: CopyTarget,
        counts: Counter[str],
        open_ends: list[OpenEnd],
        thread: ThreadPoolExecutor,
    ) -> int:
        columns = file.wanted(request)
        if not columns:
            raise self.mentions.failure(Problem("the plan excludes every column of this file", file.entry.path))
        lines = (text for _, text in self._batches(file, request, counts, open_ends))
        # Text cannot tell an empty value from a missing one, and a format with types can.
        nulls = {} if file.has_types else {"force_null": list(columns)}
        try:
            return await copy_csv(target, columns, lines, thread, delimiter=DELIMITER, **nulls)
        except asyncpg.DataError as error:
            sent, cause = explain_refusal(error, columns)
            line = await asyncio.to_thread(self._line_of, sent, file, request) if sent else None
            raise self.mentions.failure(Problem(cause, file.entry.path, line), private=whole_text(error)) from None

    def _batches(
        self, file: SourceFile, request: CopyRequest, counts: Counter[str], open_ends: list[OpenEnd]
    ) -> Generator[tuple[Batch, str], None, None]:
        with self.sheet(file.entry.path, request.settings) as sheet:
            yield from csv_batches(file, sheet, request, counts, open_ends)

    def _line_of(self, sent: int, file: SourceFile, request: CopyRequest) -> int | None:
        """Reads the file again, to find which of its lines became line `sent` of the CSV."""
        batches = (batch for batch, _ in self._batches(file, request, Counter(), []))
        rows = (each for batch in batches for each in zip(*batch, strict=True))
        return line_in_file(sent, ((line, "".join(filter(None, row)) + "\n") for line, row in rows))


def _known_as(name: str, header: Collection[str], known: Sequence[str]) -> str:
    """Returns the spelling that the plan or an earlier file uses: `patient_id` for `patient id`."""
    if name in known:
        return name
    for other in known:
        if other.lower() not in header and normalized(other) == normalized(name):
            return other.lower()
    return name


@asynccontextmanager
async def open_files(
    connection: Connection, plan: AcquisitionPlan, published: Mapping[str, SourceNotes] = {}
) -> AsyncIterator[FileSource]:
    try:
        source = await asyncio.to_thread(lambda: FileSource(open_storage(plan.connection, connection), plan, published))
    except Refused as refused:
        raise unreadable(refused.problems[0]) from None
    yield source
    await asyncio.to_thread(source.check_unchanged)
