"""Runs one acquisition plan: every table is copied aside, judged, and then taken over at once."""

import asyncio
from contextlib import AbstractAsyncContextManager
from fnmatch import fnmatchcase

from services.acquisition.files import open_folder
from services.acquisition.postgres import open_postgres
from services.acquisition.source import TABLES_AT_ONCE, Source
from shared.connections import Connection
from shared.definitions.acquisition import AcquisitionPlan, TablePlan
from shared.problems import did_you_mean
from shared.runs.outcome import Outcome, TaskFailed
from shared.runs.states import Reason
from shared.warehouse.build import Build, Job
from shared.warehouse.staging import Staging


def _open(connection: Connection, plan: AcquisitionPlan) -> AbstractAsyncContextManager[Source]:
    match connection.scheme:
        case "postgresql":
            return open_postgres(connection, plan)
        case "file":
            return open_folder(connection, plan)
    raise TaskFailed(
        Reason.BAD_SOURCE, f'The connection "{plan.connection}" is neither PostgreSQL nor a folder.'
    )


async def acquire(build: Build, connection: Connection) -> Outcome:
    job, plan = build.job, build.job.task.settings_as(AcquisitionPlan)
    staging, slots = await Staging.create(job), asyncio.Semaphore(TABLES_AT_ONCE)

    async def copy(source: Source, table: str, settings: TablePlan) -> None:
        name, rows = f"{job.task.name}.{table}", 0
        async with slots:
            if table in source.present:
                rows = await source.copy(table, staging, name)
            else:
                async with staging.loading(name, {key: each.type for key, each in settings.columns.items()}):
                    pass
        build.add(name, rows, staging.relation(name))

    async with _open(connection, plan) as source:
        tables = plan.tables or source.present
        for table, settings in tables.items():
            if table not in source.present and not settings.optional:
                message = f'the source has no table "{table}".{did_you_mean(table, source.available)}'
                raise TaskFailed(Reason.BAD_SOURCE, job.task.problem(message))
        async with asyncio.TaskGroup() as group:
            for table, settings in tables.items():
                group.create_task(copy(source, table, settings))
    counts = {name: build.tables[name].rows for name in sorted(build.tables)}
    _refuse_shrinkage(job, plan, counts)
    return Outcome(
        rows=sum(counts.values()), details={"tables": {name: {"rows": n} for name, n in counts.items()}}
    )


def _refuse_shrinkage(job: Job, plan: AcquisitionPlan, counts: dict[str, int]) -> None:
    shrunk = {}
    for name, before in job.base.items():
        table = name.partition(".")[2]
        # A table that the plan no longer lists was removed on purpose. One that vanished from a source was not.
        if before.task != job.task.id or (plan.tables and table not in plan.tables):
            continue
        allowed = (plan.tables or {}).get(table, TablePlan()).max_shrink
        accepted = any(
            fnmatchcase(name, glob) or fnmatchcase(table, glob) for glob in job.request.accept_shrink
        )
        if counts.get(name, 0) < before.rows * (1 - allowed) and not accepted:
            shrunk[name] = f"{name} went from {before.rows:,} rows to {counts.get(name, 0):,}"
    if shrunk:
        flags = " ".join(f"--accept-shrink {name}" for name in shrunk)
        message = (
            f"{'; '.join(shrunk.values())}. If that is right: nightrounds resume {job.run} {flags}\n"
            "For a table that often shrinks, set its `max_shrink`."
        )
        raise TaskFailed(Reason.SHRUNK, job.task.problem(message))
