"""Measures, populations, care gaps and risk levels."""

from fastapi import APIRouter, Response

from services.api import results
from services.api.console.visit import Visit

router = APIRouter(prefix="/pipelines/{name}/results")


@router.get("")
async def show_results(visit: Visit, name: str) -> Response:
    return await visit.page("results", name=name, results=await results.read_results(visit.caller, name))


@router.get("/{measure}")
async def show_measure(visit: Visit, name: str, measure: str) -> Response:
    caller = visit.caller
    found = await results.read_measure(caller, name, measure)
    strata = await results.read_strata(caller, name, measure) if found.strata and caller.actor.phi else {}
    return await visit.page("measure", name=name, measure=found, strata=strata)
