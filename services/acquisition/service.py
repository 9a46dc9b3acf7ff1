"""The acquisition service."""

from services.acquisition.lookups import load_lookup
from services.acquisition.plans import acquire
from services.acquisition.stand_ins import run_for_target
from shared.connections import find_connection
from shared.definitions.acquisition import AcquisitionPlan
from shared.definitions.lookups import Lookup
from shared.runs.outcome import Outcome
from shared.worker.deployment import Deployment
from shared.worker.jobs import open_job
from shared.worker.process import ServeOptions
from shared.worker.runtime import Assignment, work


async def _acquire(assignment: Assignment) -> Outcome:
    job = await open_job(assignment)
    if isinstance(job.task.settings, Lookup):
        return await run_for_target(job, load_lookup)
    plan = job.task.settings_as(AcquisitionPlan)
    connections = assignment.deployment.settings.connections_file
    return await run_for_target(
        job, lambda build: acquire(build, find_connection(connections, plan.connection))
    )


async def serve(deployment: Deployment, options: ServeOptions) -> None:
    await work(deployment, {"acquisition": _acquire}, options)
