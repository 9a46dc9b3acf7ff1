"""Summaries of pipelines: their settings, their tasks and what they have published."""

from datetime import date, datetime

import asyncpg
from sqlalchemy import func, select

from services.api.access.caller import Caller
from services.api.web.paging import Page, Window, fetch_page
from shared.base.frozen import Frozen
from shared.base.problems import Refused
from shared.base.queries import read_query
from shared.control.revisions import current_revision, read_manifest
from shared.control.tables import blobs, pipelines, runs, ticks
from shared.definitions.folder import Folder
from shared.definitions.settings import PipelineSettings, read_settings, settings_path
from shared.runs.outcome import Tables
from shared.warehouse.releases import published_tables
from shared.warehouse.status import TableStatus

WAREHOUSE_SECONDS = 5
"""How long a page waits for a warehouse that it can do without. It then gives up, as it does on these errors."""
WAREHOUSE_ERRORS = (OSError, Refused, asyncpg.PostgresError, asyncpg.InterfaceError)

_COLUMN_TYPES = read_query(__file__, "column_types")


class PipelineSummary(Frozen):
    name: str
    revision: int
    published_at: datetime | None
    next_run_at: datetime | None


async def list_pipelines(caller: Caller, window: Window) -> Page[PipelineSummary]:
    published = select(func.max(runs.c.finished_at)).where(runs.c.pipeline == pipelines.c.name, runs.c.published)
    due = select(func.min(ticks.c.due_at)).where(
        ticks.c.pipeline == pipelines.c.name, ticks.c.task.startswith("acquisition/")
    )
    statement = select(
        pipelines, published.scalar_subquery().label("published_at"), due.scalar_subquery().label("next_run_at")
    ).where(pipelines.c.revision.is_not(None))
    return await fetch_page(caller.store, statement.order_by(pipelines.c.name), PipelineSummary, window)


class PipelineDetail(Frozen):
    revision: int
    settings: PipelineSettings
    tasks: dict[str, list[str]]
    """Each task, with the tasks that it needs."""


async def describe(caller: Caller, name: str) -> PipelineDetail:
    revision, pipeline = await caller.deployment.pipelines.current(name)
    tasks = {task.id: pipeline.needs(task.id) for task in pipeline.listed_tasks}
    return PipelineDetail(revision=revision, settings=pipeline.settings, tasks=tasks)


async def settings_of(caller: Caller, name: str) -> PipelineSettings:
    """Reads pipeline.yml alone, since loading the whole of a large pipeline would take seconds."""
    revision = await current_revision(caller.store, name)
    manifest = await read_manifest(caller.store, revision)
    path = settings_path(manifest)
    found = await caller.store.execute(select(blobs.c.content).where(blobs.c.sha256 == manifest[path]))
    return read_settings(Folder({path: found.scalar_one()}))


async def published(caller: Caller, name: str) -> Tables:
    """The current release's tables: their sizes and dates, and no row."""
    settings = await settings_of(caller, name)
    warehouse = await caller.deployment.warehouses.of(settings)
    return await published_tables(warehouse)


async def published_columns(caller: Caller, settings: PipelineSettings) -> dict[str, dict[str, str]]:
    """Each public table of the current release, with its columns' types in order."""
    warehouse = await caller.deployment.warehouses.of(settings)
    relations = {name: table.relation for name, table in (await published_tables(warehouse)).items() if table.is_public}
    types: dict[str, dict[str, str]] = {name: {} for name in relations}
    async with warehouse.owner() as connection:
        for table, column, kind in await connection.fetch(_COLUMN_TYPES, list(relations), list(relations.values())):
            types[table][column] = kind
    return types


class ReleaseFreshness(Frozen):
    tables: int
    as_of: date
    """The date of the oldest tables."""
    oldest: int
    """How many tables have that date."""
    newest_as_of: date
    copied_at: dict[str, datetime]
    """When each source was read."""
    stale: int
    overdue: int
    """How many of the stale tables are so because a schedule fell due, and nothing published is as new as that."""


def freshness(tables: list[TableStatus]) -> ReleaseFreshness | None:
    """Says how old the release that readers see now is, or returns None if it has no public table.

    It comes from the tables and not from the last run. So a rollback makes it older, and a run that
    copied no source leaves each source's time as it was.
    """
    if not tables:
        return None
    copied_at = {
        table.task.removeprefix("acquisition/"): table.refreshed_at
        for table in tables
        if table.task.startswith("acquisition/") and not table.table_name.startswith(("lookups.", "vocab."))
    }
    dates = [table.refreshed_as_of for table in tables]
    reasons = [table.stale_reason for table in tables if table.stale_reason]
    return ReleaseFreshness(
        tables=len(tables),
        as_of=min(dates),
        oldest=dates.count(min(dates)),
        newest_as_of=max(dates),
        copied_at=copied_at,
        stale=len(reasons),
        overdue=reasons.count("overdue"),
    )
