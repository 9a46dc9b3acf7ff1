"""Any file of a pipeline: its editor, its versions and their differences."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Form, Query, Response, UploadFile
from pydantic import Field

from services.api import history, saving, versions
from services.api.access import Role
from services.api.caller import Caller
from services.api.console import links, listings
from services.api.console.editing import open_file
from services.api.console.listings import Line
from services.api.console.rendering import HEADERS
from services.api.console.visit import Visit
from services.api.paging import Paged, Window
from services.api.routes.files import attachment
from services.api.saving import Saved
from shared.control.revisions import current_revision
from shared.frozen import Frozen
from shared.problems import Conflict, NotFound

router = APIRouter(prefix="/pipelines/{name}")
Version = Annotated[int, Field(ge=0, lt=2**31)]


class Change(Frozen):
    path: str
    seen: Version
    """The version that the page showed; 0 for a new file."""
    back: str = ""

    def address(self, name: str) -> str:
        return links.within_console(self.back) if self.back else links.pipeline(name, "files", self.path)


class Edit(Change):
    text: str = ""
    over: Version | None = None
    """Someone else's version, which the user has now been shown and chooses to replace."""


class Upload(Change):
    file: UploadFile


class VersionChange(Change):
    version: Version


class VersionSearch(Window):
    version: Version | None = None
    against: Version | None = None


@router.get("/files")
async def list_files(visit: Visit, name: str, window: Paged) -> Response:
    files = await versions.list_files(visit.caller, name, window)
    return await visit.page("files", name=name, files=files, window=window)


@router.get("/new")
async def show_new(visit: Visit, name: str, path: str = "") -> Response:
    await current_revision(visit.caller.store, name)
    return await visit.page("new_file", name=name, new_path=path, text="")


@router.get("/files/{path:path}")
async def show_file(visit: Visit, name: str, path: str, line: int | None = None) -> Response:
    return await visit.page("file", name=name, opened=await open_file(visit.caller, name, path), line=line)


@router.post("/save")
async def save_file(visit: Visit, name: str, form: Annotated[Edit, Form()]) -> Response:
    caller, path = visit.caller, form.path.strip()
    caller.actor.require(Role.EDITOR)
    before = await history.file_as_run(caller, await current_revision(caller.store, name), path)
    content = listings.as_saved(form.text, before or b"")
    try:
        saved = await saving.edit(caller, name, {path: content}, {path: form.seen if form.over is None else form.over})
    except Conflict:
        theirs, difference = None, []
        with suppress(NotFound):
            theirs = await versions.find_version(caller, name, path)
            difference = await _difference(caller, name, path, form.seen, theirs.version) or []
        return await visit.page("conflict", 409, name=name, form=form, theirs=theirs, difference=difference)
    return visit.go(form.address(name), _notice(saved, path))


@router.post("/upload")
async def upload_file(visit: Visit, name: str, form: Annotated[Upload, Form()]) -> Response:
    saved = await saving.edit(visit.caller, name, {form.path: await form.file.read()}, {form.path: form.seen})
    return visit.go(form.address(name), _notice(saved, form.path))


@router.post("/remove")
async def remove_file(visit: Visit, name: str, form: Annotated[Change, Form()]) -> Response:
    await saving.edit(visit.caller, name, {form.path: None}, {form.path: form.seen})
    return visit.go(links.pipeline(name, "versions", form.path), f"Removed {form.path}. Its versions are kept.")


@router.get("/versions/{path:path}")
async def list_versions(visit: Visit, name: str, path: str, wanted: Annotated[VersionSearch, Query()]) -> Response:
    caller = visit.caller
    page = await versions.list_versions(caller, name, path, wanted)
    (newest,) = (await versions.list_versions(caller, name, path, Window(limit=1))).items
    kept = [each.version for each in page.items if each.sha256]
    shown = wanted.version or next(iter(kept), 0)
    against = wanted.against or next((each for each in kept if each < shown), 0)
    tasks = (await visit.deployment.pipelines.current(name))[1].tasks.values()
    return await visit.page(
        "versions",
        name=name,
        task=next((each for each in tasks if each.path == path and each.script), None),
        file_path=path,
        versions=page,
        newest=newest,
        wanted=wanted,
        shown=shown,
        against=against,
        difference=await _difference(caller, name, path, against, shown),
    )


@router.get("/download/{path:path}")
async def download_version(
    visit: Visit, name: str, path: str, version: Annotated[Version | None, Query()] = None
) -> Response:
    response = attachment(*await versions.download(visit.caller, name, path, version))
    response.headers.update(HEADERS)
    return response


@router.post("/restore")
async def restore_version(visit: Visit, name: str, form: Annotated[VersionChange, Form()]) -> Response:
    await versions.restore(visit.caller, name, form.path, form.version, {form.path: form.seen})
    return visit.go(form.address(name), f"Restored version {form.version} of {form.path}.")


@router.post("/delete-version")
async def delete_version(visit: Visit, name: str, form: Annotated[VersionChange, Form()]) -> Response:
    await versions.delete_version(visit.caller, name, form.path, form.version)
    return visit.go(form.address(name), f"Deleted version {form.version} of {form.path}.")


async def _difference(caller: Caller, name: str, path: str, old: int, new: int) -> list[Line] | None:
    """Version 0 is no file. None where either cannot be shown."""
    before, after = [(await open_file(caller, name, path, each)).text if each else "" for each in (old, new)]
    if before is None or after is None:
        return None
    return await asyncio.to_thread(listings.difference, before, after)


def _notice(saved: Saved, path: str) -> str:
    return f"Saved {path}." if saved.added or saved.changed else "Nothing had changed."
