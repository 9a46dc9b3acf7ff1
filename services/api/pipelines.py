"""Pipelines at a glance."""

from datetime import datetime

from sqlalchemy import func, select

from services.api.caller import Caller
from services.api.paging import Page, Window, fetch_page
from shared.control.tables import pipelines, runs, ticks
from shared.definitions.settings import PipelineSettings
from shared.frozen import Frozen


class PipelineSummary(Frozen):
    name: str
    revision: int
    published_at: datetime | None
    next_run_at: datetime | None


async def list_pipelines(caller: Caller, window: Window) -> Page[PipelineSummary]:
    published = select(func.max(runs.c.finished_at)).where(
        runs.c.pipeline == pipelines.c.name, runs.c.published
    )
    due = select(func.min(ticks.c.due_at)).where(
        ticks.c.pipeline == pipelines.c.name, ticks.c.task.startswith("acquisition/")
    )
    statement = select(
        pipelines,
        published.scalar_subquery().label("published_at"),
        due.scalar_subquery().label("next_run_at"),
    ).where(pipelines.c.revision.is_not(None))
    return await fetch_page(caller.store, statement.order_by(pipelines.c.name), PipelineSummary, window)


class PipelineDetail(Frozen):
    revision: int
    settings: PipelineSettings
    tasks: dict[str, list[str]]
    """Each task, with the tasks that it needs."""


async def describe(caller: Caller, name: str) -> PipelineDetail:
    revision, pipeline = await caller.deployment.pipelines.current(name)
    tasks = {id: pipeline.needs(id) for id, task in pipeline.tasks.items() if not task.housekeeping}
    return PipelineDetail(revision=revision, settings=pipeline.settings, tasks=tasks)
