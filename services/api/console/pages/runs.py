"""A pipeline's runs: listing, starting and repairing them."""

from collections import Counter
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Form, Query, Response
from pydantic import Field

from services.api import history, pipelines, runs
from services.api.caller import Id
from services.api.console import links
from services.api.console.visit import BlankIsNone, OnceKey, Visit
from services.api.history import RunSearch
from shared.control.runs import last_published
from shared.frozen import Frozen
from shared.runs.request import RunOptions, Target
from shared.runs.states import RunState

router = APIRouter()
_RUNS_CHARTED = 60


class SearchForm(RunSearch):
    state: Annotated[RunState | None, BlankIsNone] = None
    target: Annotated[Target | None, BlankIsNone] = None


class StartForm(Frozen):
    target: Target = Target.PROD
    select: str = Field(default="", max_length=2000)
    subsample: Annotated[str | None, BlankIsNone] = Field(default=None, max_length=63)
    as_of: Annotated[date | None, BlankIsNone] = None
    full_refresh: bool = False
    key: str | None = Field(default=None, max_length=200)

    @property
    def options(self) -> RunOptions:
        return RunOptions(**self.model_dump(exclude={"key", "select"}), select=_words(self.select))


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


@router.get("/pipelines/{name}")
async def list_runs(visit: Visit, name: str, wanted: Annotated[SearchForm, Query()]) -> Response:
    caller = visit.caller
    return await visit.page(
        "runs",
        name=name,
        settings=await pipelines.settings_of(caller, name),
        runs=await history.search_runs(caller, name, wanted),
        charted=(await history.latest_prod_runs(caller, [name], _RUNS_CHARTED))[name],
        published=await last_published(caller.store, name),
        wanted=wanted,
        states=list(RunState),
        targets=list(Target),
    )


@router.get("/pipelines/{name}/start")
async def show_start(visit: Visit, name: str, select: str = "") -> Response:
    _, pipeline = await visit.deployment.pipelines.current(name)
    return await visit.page("start", name=name, pipeline=pipeline, select=select, targets=list(Target))


@router.post("/pipelines/{name}/plan")
async def show_plan(visit: Visit, name: str, form: Annotated[StartForm, Form()]) -> Response:
    plan = await runs.dry_run(visit.caller, name, form.options)
    tasks = [task for task in plan.tasks if not task.housekeeping]
    return await visit.page("plan", tasks=tasks, stages=Counter(task.stage for task in tasks))


@router.post("/pipelines/{name}/start")
async def start_run(visit: Visit, name: str, form: Annotated[StartForm, Form()]) -> Response:
    return visit.go(links.run((await runs.start(visit.caller, name, form.options, form.key)).id))


@router.post("/pipelines/{name}/rollback")
async def roll_back(visit: Visit, name: str, key: OnceKey = None) -> Response:
    return visit.go(links.run((await runs.roll_back(visit.caller, name, key)).id))


@router.post("/runs/{id}/cancel")
async def cancel_run(visit: Visit, id: Id) -> Response:
    await runs.cancel(visit.caller, id)
    return visit.go(links.run(id))


@router.post("/runs/{id}/resume")
async def resume_run(visit: Visit, id: Id, accept_shrink: Annotated[str, Form()] = "", key: OnceKey = None) -> Response:
    return visit.go(links.run((await runs.resume(visit.caller, id, _words(accept_shrink), key)).id))
