"""Studies, and their exports."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from services.api import exports, studies
from services.api.caller import Id
from services.api.console import links
from services.api.console.editing import open_file
from services.api.console.visit import OnceKey, Visit
from services.api.paging import Paged, Window
from shared.definitions.studies import Cohort, Format, Privacy, Study
from shared.definitions.values import ConnectionName, Identifier
from shared.frozen import Frozen

router = APIRouter()
_ALL = Window(limit=1000)


class NewStudy(Frozen):
    study: str
    extract: Identifier
    population: Identifier
    privacy: Privacy
    format: Format
    recipient: ConnectionName
    imaging: bool = False


@router.get("/pipelines/{name}/studies")
async def list_studies(visit: Visit, name: str, window: Paged) -> Response:
    _, pipeline = await visit.deployment.pipelines.current(name)
    extracts = [path for path in pipeline.files if path.startswith("extracts/")]
    return await visit.page(
        "studies",
        name=name,
        studies=(await studies.list_studies(visit.caller, name, _ALL)).items,
        exports=await exports.list_exports(visit.caller, window, name),
        window=window,
        extracts=sorted(path.rpartition("/")[2].rpartition(".")[0] for path in extracts),
        populations=[task.name for task in pipeline.tasks.values() if task.stage == "populations"],
        privacies=list(Privacy),
        formats=list(Format),
    )


@router.post("/pipelines/{name}/studies")
async def create_study(visit: Visit, name: str, form: Annotated[NewStudy, Form()]) -> Response:
    study = Study(**form.model_dump(exclude={"study", "population"}), cohort=Cohort(population=form.population))
    await studies.save_study(visit.caller, name, form.study, study, seen=0)
    return visit.go(links.pipeline(name, "studies", form.study), f"Saved the study {form.study}.")


@router.get("/pipelines/{name}/studies/{study}")
async def show_study(visit: Visit, name: str, study: str, window: Paged) -> Response:
    _, pipeline = await visit.deployment.pipelines.current(name)
    record = pipeline.studies.find(study)
    return await visit.page(
        "study",
        name=name,
        study=studies.summary(record),
        extract_path=record.extract_path,
        opened=await open_file(visit.caller, name, record.path),
        exports=await exports.list_exports(visit.caller, window, name, study),
        window=window,
    )


@router.post("/pipelines/{name}/studies/{study}/export")
async def start_export(
    visit: Visit, name: str, study: str, seen: Annotated[int, Form()], key: OnceKey = None
) -> Response:
    """`seen` is the version of the record whose recipient and privacy the user agreed to."""
    export = await exports.start_export(visit.caller, name, study, key, seen)
    return visit.go(f"/exports/{export.id}")


@router.get("/exports/{id}")
async def show_export(visit: Visit, id: Id) -> Response:
    return await visit.page("export", export=await exports.show_export(visit.caller, id))


@router.post("/exports/{id}/fail")
async def fail_export(visit: Visit, id: Id) -> Response:
    await exports.fail_export(visit.caller, id)
    return visit.go(f"/exports/{id}")
