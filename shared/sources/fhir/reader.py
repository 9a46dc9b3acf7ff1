"""Files of FHIR resources, as a table for each type. They come from a folder, a bucket or a server's export."""

import asyncio
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import IO, Self, TypeVar

import asyncpg

from shared.base.faults import talking_to
from shared.base.problems import Problem
from shared.fhir.outcomes import Issue, issues_of
from shared.fhir.tables import COLUMNS, PATIENT_PATHS, TYPE_OF_TABLE, table_name
from shared.runs.outcome import TaskFailed
from shared.runs.sql_errors import whole_text
from shared.sources.fhir.parsing import FileParser, Resource
from shared.sources.fhir.references import Resolver
from shared.sources.fhir.repeats import latest
from shared.sources.fhir.rows import COPY_OPTIONS, ResourceWriter
from shared.sources.fhir.spool import Copy, Spool
from shared.sources.files.mentions import FileMentions
from shared.sources.plans import AcquisitionPlan
from shared.sources.rows import copy_csv, explain_refusal
from shared.sources.source import CopyRequest, CopyResult, CopyTarget, Source, SourceTable, unreadable

T = TypeVar("T")
# Any other type is often about no patient, as a Device or a Provenance is.
_NEED_A_PATIENT = {kind for kind, path in PATIENT_PATHS.items() if path[0] in ("subject", "patient", "beneficiary")} - {
    "Device"
}
_CORE_OF_A_CHART = ("Condition", "Encounter", "MedicationRequest", "Observation", "Procedure")
"""If too many of these name no patient of the source, its Patients are taken to be cut short."""


@dataclass(frozen=True)
class _File:
    path: str
    modified: datetime


class FhirSource(Source):
    """Enter it, `read` each file, call `finish`, and then copy its tables."""

    def __init__(self, plan: AcquisitionPlan, mentions: FileMentions, server: str | None = None) -> None:
        """`server` is the address of the server that exported the files, if one did just now."""
        self.mentions = mentions
        self.available: list[str] = []
        self.tables: dict[str, SourceTable] = {}
        self.warnings: list[str] = []
        self.wanted = {kind for table, kind in TYPE_OF_TABLE.items() if plan.entry_for(table)}
        self.found: Counter[str] = Counter()
        """The resources of each type that were read, repeats included."""
        self._plan = plan
        self._bases = {server} if server else set()
        self._is_export = server is not None
        self._files: list[_File] = []
        self._files_of: dict[str, list[_File]] = defaultdict(list)
        self._counts: Counter[tuple[str, str]] = Counter()
        self._issues: Counter[Issue] = Counter()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="fhir")
        self._is_closing = False

    @property
    def numbered_files(self) -> Mapping[str, str]:
        return self.mentions.mentioned

    async def __aenter__(self) -> Self:
        self._spool = await self.in_thread(Spool)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closing = True
        self._thread.submit(self._spool.close)
        self._thread.shutdown(wait=False)

    async def in_thread(self, call: Callable[..., T], *arguments: object) -> T:
        """Runs a call in the one thread that may use the spool."""
        try:
            return await asyncio.wrap_future(self._thread.submit(call, *arguments))
        except sqlite3.Error:
            with talking_to("the acquisition worker"):  # so that its full disk is not taken for the source's
                raise

    def read(self, path: str, modified: datetime, stream: IO[bytes]) -> int:
        """Takes in a file, and gives its number of resources. Call it through `in_thread`. Raises `Refused`."""
        file = _File(path, modified)
        place = len(self._files)
        self._files.append(file)
        kinds = set()
        resources = 0
        for resource in FileParser(path, self._counts, self._bases, unpack=not self._is_export).resources(stream):
            if self._is_closing:
                break
            resources += 1
            kind = resource.head["resourceType"]
            self.found[kind] += 1
            if kind == "OperationOutcome":
                self._note_outcome(resource, path)
            else:
                kinds.add(kind)
                self._spool.add(resource, place, keep_text=kind in self.wanted)
        for kind in kinds:
            self._files_of[kind].append(file)
        return resources

    def _note_outcome(self, outcome: Resource, path: str) -> None:
        for issue in issues_of(outcome.head):
            if issue.is_error and issue.code not in self._plan.accept_errors:
                message = (
                    f'the server reports an error, "{issue.code}", so resources may be missing. The task\'s evidence '
                    f"has its words. If such errors do no harm, give the plan `accept_errors: [{issue.code}]`"
                )
                raise self.mentions.failure(Problem(message, path, outcome.line), private=outcome.text[:10_000])
            self._issues[issue] += 1

    def finish(self) -> None:
        """Settles the repeats, and describes the tables. Call it through `in_thread`."""
        self._spool.finish()
        self._resolver = Resolver(self._spool, self._plan.base_urls, self._bases)
        for copies in self._spool.repeated():
            if self._is_closing:
                return
            if copies[0].type in self.wanted:
                self._keep_one(copies)
        self.available = sorted(map(table_name, self._files_of))
        for kind in sorted(self.wanted & self._files_of.keys()):
            files = self._files_of[kind]
            names = tuple(self.mentions.name(file.path) for file in files)
            modified = max(file.modified for file in files)
            self.tables[table_name(kind)] = SourceTable(COLUMNS, key=("id",), files=names, modified=modified)
        for (severity, code), count in sorted(self._issues.items()):
            self.warnings.append(f'The server reported {count:,} of "{code}", with the severity "{severity}".')

    def _keep_one(self, copies: list[Copy]) -> None:
        self._resolver.require_one_server()
        *rivals, kept = latest(copies)
        for rival in rivals:
            if rival.person and kept.person and rival.person != kept.person:
                other = self._files[rival.file].path
                message = (
                    f"this {kept.type} has the `id` of another patient's, at {self.mentions.name(other)}:{rival.line}, "
                    "and neither is a later version. Ids must be unique across all of a plan's files"
                )
                raise self.mentions.failure(Problem(message, self._files[kept.file].path, kept.line), other)
        self._counts[kept.type, "repeated_resources"] += len(copies) - 1
        self._counts[kept.type, "differing_repeats"] += any(rival.digest != kept.digest for rival in rivals)
        for copy in copies:
            if copy is not kept:
                self._spool.drop(copy)

    async def copy(self, request: CopyRequest, target: CopyTarget) -> CopyResult:
        kind = TYPE_OF_TABLE[request.table]
        counts = Counter({rule: count for (each, rule), count in self._counts.items() if each == kind})
        try:
            rows = await copy_csv(target, COLUMNS, self._lines(kind, counts), self._thread, **COPY_OPTIONS)
        except (asyncpg.DataError, asyncpg.ProgramLimitExceededError) as error:
            sent, cause = explain_refusal(error, COLUMNS)
            if sent is None:
                raise
            raise await self.in_thread(self._failure_at, kind, sent, cause, whole_text(error)) from None
        if kind not in _NEED_A_PATIENT:
            del counts["without_patient"]
        if kind in _CORE_OF_A_CHART and counts["without_patient"] > rows * self._plan.table(request.table).max_shrink:
            raise unreadable(
                f"{counts['without_patient']:,} of the {rows:,} resources of {kind} name no patient that the source "
                "has. Are its Patients cut short, or is `base_urls` wrong? If this is right, raise the table's "
                "`max_shrink`."
            )
        return CopyResult(rows, +counts)

    def _lines(self, kind: str, counts: Counter[str]) -> Generator[str, None, None]:
        writer = ResourceWriter(
            self._resolver,
            counts,
            has_patients=self.found["Patient"] > 0,
            keeps_numbers=self._plan.keep_identity_numbers,
        )
        for _, text in self._spool.texts(kind):
            yield writer.line(text)

    def _failure_at(self, kind: str, sent: int, cause: str, private: str) -> TaskFailed:
        number, _ = next(islice(self._spool.texts(kind), sent - 1, None))
        file, line = self._spool.place_of(kind, number)
        return self.mentions.failure(Problem(cause, self._files[file].path, line), private=private)
