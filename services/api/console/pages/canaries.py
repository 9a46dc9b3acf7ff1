"""Subsamples, and their findings."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Response

from services.api import canaries, subsamples
from services.api.caller import Id
from services.api.console import links, listings
from services.api.console.visit import Visit
from services.api.paging import Window

router = APIRouter(prefix="/pipelines/{name}")
Text = Annotated[str, Form()]


class FindingSearch(Window):
    view: str = ""
    """`all` adds the accepted findings, and `history` lists the comparisons."""
    run: Annotated[int | None, Query(ge=1, lt=2**31)] = None


@router.get("/canaries")
async def list_findings(visit: Visit, name: str, wanted: Annotated[FindingSearch, Query()]) -> Response:
    caller, only_open = visit.caller, not (wanted.view or wanted.run)
    page = (
        await canaries.history(caller, name, wanted)
        if wanted.view == "history"
        else await canaries.list_findings(caller, name, wanted, only_open=only_open, run=wanted.run)
    )
    listed = await subsamples.list_subsamples(caller, name)
    return await visit.page("canaries", name=name, wanted=wanted, page=page, subsamples=listed)


@router.get("/findings/{id}")
async def show_finding(visit: Visit, name: str, id: Id) -> Response:
    caller = visit.caller
    finding = await canaries.get_finding(caller, name, id)
    return await visit.page(
        "finding",
        name=name,
        finding=finding,
        differences={each.path: listings.from_unified(each.diff) for each in finding.files},
        rows=await canaries.finding_rows(caller, name, id) if caller.actor.phi else None,
    )


@router.post("/findings/{id}/accept")
async def accept_finding(visit: Visit, name: str, id: Id, text: Text = "") -> Response:
    accepted = await canaries.accept(visit.caller, name, [id], text)
    address = links.run(accepted.resumed) if accepted.resumed else links.pipeline(name, "canaries")
    return visit.go(address, accepted.message)


@router.post("/subsamples/{subsample}/freeze")
async def freeze(visit: Visit, name: str, subsample: str) -> Response:
    frozen = await subsamples.freeze(visit.caller, name, subsample)
    return visit.go(links.pipeline(name, "canaries"), f"Froze {frozen.size:,} patients as {subsample}.")
