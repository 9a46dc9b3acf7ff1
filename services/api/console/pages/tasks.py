"""A pipeline's tasks as they are defined now."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from services.api import history, lineage, pipelines, rows
from services.api.console import graph, links, listings
from services.api.console.editing import open_file
from services.api.console.outline import TaskSearch
from services.api.console.visit import Visit
from shared.control.runs import get_report
from shared.definitions.omop import PRE, VOCABULARY
from shared.definitions.pipeline import Pipeline
from shared.definitions.task import Task
from shared.problems import NotFound, did_you_mean

router = APIRouter(prefix="/pipelines/{name}")


@router.get("/tasks")
async def list_tasks(visit: Visit, name: str, wanted: Annotated[TaskSearch, Query()]) -> Response:
    _, pipeline = await visit.deployment.pipelines.current(name)
    every = [task for task in pipeline.tasks.values() if not task.housekeeping]
    needs = {task.id: pipeline.needs(task.id) for task in every}
    near = graph.neighbourhood(needs, wanted.around) if wanted.around else needs.keys()
    found = [task for task in every if task.id in near and wanted.fits(task.id)]
    end = wanted.offset + wanted.limit
    shown = found[wanted.offset : end]
    last = await history.last_appearances(visit.caller, name, [task.id for task in shown])
    nodes = [
        graph.Node(
            task.id,
            task.stage,
            task.name,
            links.pipeline(name, "tasks", task.id),
            needs[task.id],
            last[task.id].state if task.id in last else "",
            f"{last[task.id].state} in run {last[task.id].run}" if task.id in last else "not run lately",
        )
        for task in shown
    ]
    return await visit.page(
        "tasks",
        name=name,
        wanted=wanted,
        stages=list(dict.fromkeys(task.stage for task in every)),
        tasks=shown,
        total=len(found),
        next_offset=end if end < len(found) else None,
        last=last,
        drawing=graph.draw(nodes) if wanted.view == "graph" else None,
    )


@router.get("/tasks/{task_id:path}")
async def show_task(visit: Visit, name: str, task_id: str) -> Response:
    caller = visit.caller
    _, pipeline = await visit.deployment.pipelines.current(name)
    if task_id.startswith("tests/") and (test := pipeline.unit_tests.get(task_id.removeprefix("tests/"))):
        return visit.go(links.pipeline(name, "files", test.file.path))
    task = _task(pipeline, task_id)
    if task.stage == "omop" or task.id == VOCABULARY:
        return visit.go(links.pipeline(name, "omop", "steps", task.name if task.stage == "omop" else PRE))
    opened = await open_file(caller, name, task.path)
    last = (await history.last_appearances(caller, name, [task.id])).get(task.id)
    run = await get_report(caller.store, last.run) if last else None
    as_run = await history.file_as_run(caller, last.revision, task.path) if last else None
    return await visit.page(
        "task",
        name=name,
        task=task,
        opened=opened,
        run=run,
        record=next((each for each in run.tasks if each.id == task.id), None) if run else None,
        is_edited=listings.as_text(as_run) != opened.text,
        reads={read.table: pipeline.owners.get(read.table) for read in task.reads},
        needs=[pipeline.tasks[id] for id in pipeline.needs(task.id)],
        readers=[pipeline.tasks[id] for id in sorted(pipeline.graph.successors(task.id))],
    )


@router.get("/columns/{task_id:path}")
async def show_columns(visit: Visit, name: str, task_id: str) -> Response:
    _, pipeline = await visit.deployment.pipelines.current(name)
    task = _task(pipeline, task_id)
    traced = await lineage.trace(visit.caller, name, task.id)
    return await visit.page(
        "columns",
        name=name,
        task=task,
        notes=traced.notes,
        builders={table: id for table, id in traced.tasks.items() if not pipeline.tasks[id].housekeeping},
        coming=[link for link in traced.columns if link.target == traced.table],
        going=[link for link in traced.columns if link.source == traced.table],
    )


@router.get("/preview/{task_id:path}")
async def preview_task(visit: Visit, name: str, task_id: str, table: str = "") -> Response:
    caller = visit.caller
    caller.actor.require_phi()
    _, pipeline = await visit.deployment.pipelines.current(name)
    task = _task(pipeline, task_id)
    published = await pipelines.published(caller, name)
    tables = {id: each for id, each in published.items() if each.task == task.id and each.is_public}
    chosen = tables.get(table) or next(iter(tables.values()), None)
    preview = await rows.preview(caller, name, chosen.name) if chosen else None
    return await visit.page("preview", name=name, task=task, tables=tables, chosen=chosen, preview=preview)


def _task(pipeline: Pipeline, id: str) -> Task:
    task = pipeline.tasks.get(id)
    if task is None or task.housekeeping:
        raise NotFound(f"{pipeline.name} has no task {id}.{did_you_mean(id, pipeline.tasks)}")
    return task
