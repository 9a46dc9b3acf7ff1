"""OMOP steps: their order, their files, and what a run made of them."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response, UploadFile

from services.api import history, omop, omop_results, versions
from services.api.caller import Id
from services.api.console import graph, links
from services.api.console.rendering import HEADERS
from services.api.console.visit import BlankIsNone, Visit
from services.api.history import Appearance
from services.api.omop import FileKind, StepDescription
from services.api.paging import Window
from shared.control.runs import get_report, get_run
from shared.definitions.omop import POST, VOCABULARY
from shared.definitions.values import ConnectionName
from shared.frozen import Frozen
from shared.omop.settings import OmopSettings, Toggles
from shared.omop.spec import clinical_tables
from shared.omop.unmapped import as_usagi_csv

router = APIRouter()
_STEPS, _STEP = "/pipelines/{name}/omop", "/pipelines/{name}/omop/steps/{step}"
_VERSIONS_SHOWN = Window(limit=5)


class SettingsForm(Frozen):
    version: Literal["5.3", "5.4"]
    vocabulary: Annotated[ConnectionName | None, BlankIsNone] = None


class TogglesForm(Frozen):
    """A box that is not ticked is not sent."""

    observation_period: bool | Literal["visits"]
    condition_era: bool = False
    drug_era: bool = False
    dose_era: bool = False
    preceding_visit_ids: bool = False


class UploadForm(Frozen):
    kind: FileKind
    file: UploadFile
    seen: int | None = None


class UnmappedSearch(Window):
    step: str | None = None


@router.get(_STEPS)
async def list_steps(visit: Visit, name: str) -> Response:
    described = await omop.describe(visit.caller, name)
    last = await history.last_appearances(visit.caller, name, [step.task for step in described.steps])
    _, pipeline = await visit.deployment.pipelines.current(name)
    by_task = {step.task: step for step in described.steps}
    nodes = [_node(name, by_task[id], last.get(id)) for id in pipeline.tasks if id in by_task]
    return await visit.page("omop/steps", name=name, omop=described, last=last, drawing=graph.draw(nodes))


def _node(pipeline: str, step: StepDescription, last: Appearance | None) -> graph.Node:
    reasons = sorted({reason for each in step.follows.values() for reason in each})
    return graph.Node(
        step.name,
        {"pre_automation": "first", "etl_map": "your_steps", "post_automation": "last"}[step.kind],
        step.name,
        links.pipeline(pipeline, "omop", "steps", step.name),
        list(step.follows),
        last.state if last else "",
        f"needs {', '.join(reasons)}" if step.mapping else "built in",
    )


@router.post(f"{_STEPS}/settings")
async def save_settings(visit: Visit, name: str, form: Annotated[SettingsForm, Form()]) -> Response:
    await omop.configure(visit.caller, name, OmopSettings(**dict(form)))
    return visit.go(links.pipeline(name, "omop"), "Saved the OMOP settings.")


@router.post(f"{_STEPS}/toggles")
async def save_toggles(visit: Visit, name: str, form: Annotated[TogglesForm, Form()]) -> Response:
    await omop.configure(visit.caller, name, Toggles(**dict(form)))
    return _to_step(visit, name, POST, "Saved what is derived.")


@router.post(f"{_STEPS}/order")
async def reorder_steps(visit: Visit, name: str, order: Annotated[str, Form()]) -> Response:
    await omop.reorder_steps(visit.caller, name, order.split())
    return visit.go(links.pipeline(name, "omop"), "Saved the order.")


@router.post(f"{_STEPS}/steps")
async def create_step(visit: Visit, name: str, step: Annotated[str, Form()]) -> Response:
    await omop.create_step(visit.caller, name, step)
    return _to_step(visit, name, step, f"Added {step}. Upload its design, or write its rules.")


@router.get(_STEP)
async def show_step(visit: Visit, name: str, step: str) -> Response:
    caller = visit.caller
    found, described = await omop.describe_step(caller, name, step), await omop.describe(caller, name)
    last = (await history.last_appearances(caller, name, [found.task])).get(found.task)
    run = await get_report(caller.store, last.run) if last else None
    return await visit.page(
        "omop/step",
        name=name,
        omop=described,
        step=found,
        cdm_tables=list(clinical_tables(described.settings.version)) if described.settings else [],
        versions={
            each.path: await versions.list_versions(caller, name, each.path, _VERSIONS_SHOWN) for each in found.files
        },
        run=run,
        task=next((each for each in run.tasks if each.id == found.task), None) if run else None,
    )


@router.post(f"{_STEP}/rename")
async def rename_step(visit: Visit, name: str, step: str, new_name: Annotated[str, Form()]) -> Response:
    await omop.rename_step(visit.caller, name, step, new_name)
    return _to_step(visit, name, new_name, f"Renamed {step} to {new_name}.")


@router.post(f"{_STEP}/delete")
async def delete_step(visit: Visit, name: str, step: str) -> Response:
    await omop.delete_step(visit.caller, name, step)
    return visit.go(links.pipeline(name, "omop"), f"Deleted {step}.")


@router.post(f"{_STEP}/expected")
async def set_expected_tables(
    visit: Visit,
    name: str,
    step: str,
    table: Annotated[list[str], Form()] = [],
    derive: Annotated[bool, Form()] = False,
) -> Response:
    await omop.set_expected_tables(visit.caller, name, step, None if derive else table)
    return _to_step(visit, name, step, "Saved the expected tables.")


@router.post(f"{_STEP}/upload")
async def upload(visit: Visit, name: str, step: str, form: Annotated[UploadForm, Form()]) -> Response:
    filename = form.file.filename or ""
    await omop.upload(visit.caller, name, step, form.kind, filename, await form.file.read(), form.seen)
    return _to_step(visit, name, step, f"Uploaded {filename}.")


@router.get(f"{_STEP}/scaffold")
async def download_scaffold(visit: Visit, name: str, step: str) -> Response:
    return _download((await omop.scaffold_step(visit.caller, name, step)).encode(), "step.yml")


@router.get("/runs/{id}/omop")
async def show_results(visit: Visit, id: Id) -> Response:
    run = await get_report(visit.caller.store, id)
    tasks = [task for task in run.tasks if task.stage == "omop" or task.id == VOCABULARY]
    return await visit.page("omop/run", run=run, tasks=tasks)


@router.get("/runs/{id}/omop/unmapped")
async def list_unmapped(visit: Visit, id: Id, wanted: Annotated[UnmappedSearch, Query()]) -> Response:
    run = await get_run(visit.caller.store, id)
    codes = await omop_results.unmapped_codes(
        visit.caller, run.pipeline, wanted.step, id, wanted.limit + 1, wanted.offset
    )
    return await visit.page("omop/unmapped", run=run, codes=codes, wanted=wanted)


@router.get("/runs/{id}/omop/unmapped.csv")
async def download_unmapped(visit: Visit, id: Id, step: str | None = None) -> Response:
    run = await get_run(visit.caller.store, id)
    codes = await omop_results.unmapped_codes(visit.caller, run.pipeline, step, id)
    return _download(as_usagi_csv(codes), "unmapped_codes.csv")


def _to_step(visit: Visit, name: str, step: str, notice: str) -> Response:
    return visit.go(links.pipeline(name, "omop", "steps", step), notice)


def _download(content: bytes, filename: str) -> Response:
    headers = HEADERS | {"Content-Disposition": f"attachment; filename={filename}"}
    return Response(content, headers=headers, media_type="application/octet-stream")
