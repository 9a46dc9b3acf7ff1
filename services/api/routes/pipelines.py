"""Pipelines, and what they have published."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from services.api import pipelines, rows
from services.api.caller import Viewer
from services.api.paging import Page, Paged
from services.api.pipelines import PipelineDetail, PipelineSummary
from services.api.rows import Preview
from shared.events.asyncapi import asyncapi_document

router = APIRouter()


@router.get("/pipelines")
async def list_pipelines(caller: Viewer, window: Paged) -> Page[PipelineSummary]:
    return await pipelines.list_pipelines(caller, window)


@router.get("/pipelines/{name}")
async def show_pipeline(caller: Viewer, name: str) -> PipelineDetail:
    return await pipelines.describe(caller, name)


@router.get("/pipelines/{name}/tables/{table}/rows")
async def preview_table(
    caller: Viewer, name: str, table: str, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> Preview:
    """Needs `phi`."""
    return await rows.preview(caller, name, table, limit)


@router.get("/asyncapi.json")
async def describe_events(_caller: Viewer) -> dict[str, Any]:
    return asyncapi_document()
