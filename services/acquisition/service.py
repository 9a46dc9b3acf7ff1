"""The acquisition service."""

from services.acquisition.lookups import load_lookup
from services.acquisition.plans import acquire
from services.acquisition.stand_ins import run_for_target
from services.acquisition.vocabulary import load_vocabulary
from shared.connections import find_connection
from shared.definitions.acquisition import AcquisitionPlan
from shared.definitions.lookups import Lookup
from shared.definitions.omop import Vocabulary
from shared.runs.outcome import Outcome
from shared.warehouse.build import Build
from shared.worker.deployment import Deployment
from shared.worker.jobs import open_job
from shared.worker.process import ServeOptions
from shared.worker.runtime import Assignment, work


async def _acquire(assignment: Assignment) -> Outcome:
    connections = assignment.deployment.settings.connections_file

    async def load(build: Build) -> Outcome:
        task = build.job.task
        if isinstance(task.settings, Lookup):
            return await load_lookup(build)
        if isinstance(task.settings, Vocabulary):
            return await load_vocabulary(build, connections)
        return await acquire(build, find_connection(connections, task.settings_as(AcquisitionPlan).connection))

    return await run_for_target(await open_job(assignment), load)


async def serve(deployment: Deployment, options: ServeOptions) -> None:
    await work(deployment, {"acquisition": _acquire}, options)
