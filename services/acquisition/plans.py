"""Runs one acquisition plan: every table is copied to staging and checked, then all join the build."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import JsonValue

from services.acquisition.guards import command_to_accept, freshness_column, newest_row, shrunken, too_old, with_sizes
from services.acquisition.mismatches import table_mismatches
from services.acquisition.staging import Staging
from services.acquisition.tables import TableCopy
from services.acquisition.unchanged import keep_if_unchanged
from shared.base.connections import Connection, find_connection
from shared.base.faults import first_cause
from shared.runs.outcome import Outcome, TaskFailed
from shared.runs.states import Reason
from shared.sources.notes import SourceNotes
from shared.sources.opening import open_source
from shared.sources.plans import AcquisitionPlan
from shared.sources.reports import ShrinkReport, TableResult
from shared.sources.source import Source
from shared.sql.quoting import split_name
from shared.warehouse.build import Build
from shared.warehouse.evidence import keep_evidence

Skips = Callable[[str], bool]
"""Says, by its bare name, whether to leave one of a plan's tables uncopied."""


async def build_plan(build: Build, connections: Path, skips: Skips | None = None) -> Outcome:
    plan = build.job.task.settings_as(AcquisitionPlan)
    return await acquire(build, find_connection(connections, plan.connection), skips)


async def acquire(build: Build, connection: Connection, skips: Skips | None = None) -> Outcome:
    """Copies the plan's tables. A failure also carries what is known of each table so far."""
    acquisition = _Acquisition(build)
    try:
        return await acquisition.run(connection, skips)
    except Exception as raised:
        error = first_cause(raised)
        if isinstance(error, TaskFailed):
            error.details = acquisition.details(without=acquisition.private_names) | error.details
        raise


class _Acquisition:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._job = build.job
        self._plan = build.job.task.settings_as(AcquisitionPlan)
        self._published = {name: table for name, table in self._job.base.items() if table.task == self._job.task.id}
        self._results: dict[str, TableResult] = {}
        self.private_names: list[str] = []
        """New tables that are named only by their files, one of which may be a stray named after a patient."""

    def details(self, without: Collection[str] = ()) -> dict[str, JsonValue]:
        results = sorted(each for each in self._results.items() if each[0] not in without)
        return {"tables": {name: each.model_dump(mode="json", exclude_defaults=True) for name, each in results}}

    async def run(self, connection: Connection, skips: Skips | None) -> Outcome:
        job = self._job
        plan = self._plan
        read_at = datetime.now(UTC)
        async with open_source(connection, plan, job.pipeline.settings.timezone, self._published_notes()) as source:
            await self._keep_file_names(source)
            tables = [
                TableCopy(job, plan, name, source.tables.get(name), connection.location, read_at)
                for name in dict.fromkeys([*plan.named, *source.tables])
                if not (skips and skips(name))
            ]
            self.private_names = [
                table.name
                for table in tables
                if table.from_files and not (table.published or table.table in plan.named)
            ]
            await asyncio.to_thread(self._check_before_copying, source, tables)
            staging = await Staging.create(job)
            slots = asyncio.Semaphore(plan.max_connections)
            async with asyncio.TaskGroup() as group:
                for table in tables:
                    group.create_task(self._load(table, source, staging, slots))
        for table in tables:
            await self._add(table, staging)
        self._check_shrinkage()
        warnings = [*source.warnings, *await self._check_freshness(tables)]
        for name, result in self._results.items():
            warnings += [f"{name}: {each}" for each in result.warnings]
            warnings += [each.describe(name) for each in result.drift]
        rows = sum(table.rows for table in self._build.tables.values())
        return Outcome(rows=rows, warnings=tuple(warnings), details=self.details())

    async def _keep_file_names(self, source: Source) -> None:
        """Lets holders of `phi` find the files that messages call by a number."""
        if source.numbered_files:
            files: JsonValue = [{"file": name, "path": path} for name, path in source.numbered_files.items()]
            await keep_evidence(self._job.warehouse, self._job.build, self._job.task.id, "files", files)

    def _published_notes(self) -> dict[str, SourceNotes]:
        notes = {split_name(name)[1]: SourceNotes.on(table) for name, table in self._published.items()}
        return {name: each for name, each in notes.items() if each}

    def _check_before_copying(self, source: Source, tables: Sequence[TableCopy]) -> None:
        self._results = {table.name: TableResult(state="not_copied", drift=table.drift) for table in tables}
        drifted = (each.describe(table.name) for table in tables for each in table.drift if each.fails)
        self._fail_for(Reason.SCHEMA_DRIFT, drifted)
        problems = list(table_mismatches(self._plan, source))
        for table in tables:
            problems += table.problems()
        self._fail_for(Reason.BAD_SOURCE, problems)

    async def _load(self, table: TableCopy, source: Source, staging: Staging, slots: asyncio.Semaphore) -> None:
        async with slots:
            try:
                self._results[table.name] = await table.load(source, staging)
            except TaskFailed:
                self._results[table.name] = TableResult(state="failed")
                raise

    async def _add(self, table: TableCopy, staging: Staging) -> None:
        """Hands a staged table to the build, after applying a file's `where`."""
        build = self._build
        relation = staging.relation(table.name)
        sent = None
        if table.from_files and table.settings.where:
            relation = await self._filter(table, relation)
        elif self._results[table.name].state == "copied":
            sent = staging.sent[table.name]
        result = self._results[table.name]
        build.add(table.name, result.rows or 0, relation, with_sizes(table.notes, self._job, table.name, result))
        if table.notes.absent:
            build.mark_absent(table.name, (table.name,))
        # Its readers treat a table that the source lacks in another way than an empty one.
        before = SourceNotes.on(self._job.base.get(table.name))
        if before is None or before.absent == table.notes.absent:
            await keep_if_unchanged(build, table.name, sent)

    async def _filter(self, table: TableCopy, loaded: str) -> str:
        """Returns a new table of the rows that `where` keeps. That is users' SQL, so the task's own session runs it."""
        build = self._build
        relation = build.draft(table.name)
        kept = await build.execute(
            f"create table {relation} as select * from {loaded} where ({table.settings.where}\n)"
        )
        await build.analyze(relation)
        result = self._results[table.name]
        counts = result.counts | {"filtered_rows": (result.rows or 0) - kept}
        self._results[table.name] = result.model_copy(update={"rows": kept, "counts": counts})
        return relation

    def _check_shrinkage(self) -> None:
        job = self._job
        if shrunk := shrunken(self._plan, self._published, self._build.tables, job.request.accept_shrink):
            remedy = f"If that is right: {command_to_accept(job, shrunk)}"
            lines = [f"{'; '.join(shrunk.values())}. {remedy}", "For a table that often shrinks, set its `max_shrink`."]
            report = ShrinkReport(tables=tuple(shrunk))
            raise TaskFailed(Reason.SHRUNK, job.task.problem("\n".join(lines)), details=report.details)

    async def _check_freshness(self, tables: Sequence[TableCopy]) -> list[str]:
        """Fails the task for any table past `fail_after`, and returns the warnings of `warn_after`."""
        failures, warnings = [], []
        for table in tables:
            freshness = table.settings.freshness
            if not (table.found and freshness):
                continue
            if column := freshness_column(table.settings, from_files=table.from_files):
                relation = self._build.relations[table.name]
                what = f'row with its "{column}"'
                newest = await newest_row(self._build, relation, column, table.columns[column])
            else:
                what = "file"
                newest = table.found.modified
            failures.append(too_old(table.name, what, newest, freshness.fail_after))
            warnings.append(too_old(table.name, what, newest, freshness.warn_after))
        self._fail_for(Reason.STALE_SOURCE, (f"{each} `fail_after` sets that limit." for each in failures if each))
        return [each for each in warnings if each]

    def _fail_for(self, reason: Reason, messages: Iterable[str]) -> None:
        """Fails the task if there are any messages."""
        if text := "\n".join(messages):
            raise TaskFailed(reason, self._job.task.problem(text))
