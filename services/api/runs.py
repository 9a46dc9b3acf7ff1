"""Starting, stopping and listing runs."""

from sqlalchemy import select

from services.api.access import Role
from services.api.caller import Caller
from services.api.paging import Page, Window, fetch_page
from services.api.saving import check
from shared.control.runs import RUN_COLUMNS, get_history, get_run, request_run, stop_run
from shared.control.tables import runs
from shared.definitions.folder import Files
from shared.problems import Conflict
from shared.runs.plan import Plan, make_plan
from shared.runs.records import Run
from shared.runs.request import Kind, RunOptions, RunRequest
from shared.runs.states import OPEN_RUN_STATES, RunState


async def dry_run(caller: Caller, name: str, options: RunOptions, files: Files | None = None) -> Plan:
    """The plan that such a run would follow, of `files` if they are given. Nothing is saved."""
    pipeline = (
        await check(caller, files, name) if files else (await caller.deployment.pipelines.current(name))[1]
    )
    request = RunRequest(**dict(options))
    return make_plan(pipeline, request, await get_history(caller.store, name, request))


async def start(caller: Caller, name: str, options: RunOptions, key: str | None = None) -> Run:
    return await _request(caller, name, RunRequest(**dict(options)), key)


async def roll_back(caller: Caller, name: str, key: str | None = None) -> Run:
    return await _request(caller, name, RunRequest(kind=Kind.ROLLBACK), key)


async def resume(caller: Caller, id: int, accept_shrink: tuple[str, ...] = (), key: str | None = None) -> Run:
    """A new run of the files as they are now, with the same `as_of`, which keeps what is still right."""
    caller.actor.require(Role.OPERATOR)
    run = await get_run(caller.store, id)
    if run.state in OPEN_RUN_STATES or run.state is RunState.SUCCEEDED:
        raise Conflict(f"Run {id} is {run.state}, so there is nothing to resume.")
    if run.request.kind is not Kind.BUILD:
        raise Conflict(f"Run {id} is of the kind {run.request.kind}, which is started again and not resumed.")
    changes = {
        "resumes": id,
        "as_of": run.as_of,
        "accept_shrink": (*run.request.accept_shrink, *accept_shrink),
    }
    return await _request(caller, run.pipeline, run.request.model_copy(update=changes), key)


async def _request(caller: Caller, name: str, request: RunRequest, key: str | None) -> Run:
    caller.actor.require(Role.OPERATOR)
    revision, pipeline = await caller.deployment.pipelines.current(name)
    async with caller.store.transaction() as transaction:
        run = await request_run(transaction, pipeline, revision, request, caller.actor.name, key)
        if run.state is RunState.QUEUED:
            # The scheduler plans when the run's turn comes. This only refuses now what it would refuse then.
            make_plan(pipeline, request, await get_history(transaction, name, request))
        return run


async def cancel(caller: Caller, id: int) -> Run:
    caller.actor.require(Role.OPERATOR)
    async with caller.store.transaction() as transaction:
        return await stop_run(transaction, id, caller.actor.name)


async def list_runs(caller: Caller, window: Window, pipeline: str | None = None) -> Page[Run]:
    statement = select(*RUN_COLUMNS).order_by(runs.c.id.desc())
    return await fetch_page(
        caller.store, statement.where(runs.c.pipeline == pipeline) if pipeline else statement, Run, window
    )
