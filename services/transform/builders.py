"""The builder for each kind of task."""

from services.transform import measures, queries
from shared.definitions.queries import CareGap, Measure, MeasureResults, Model, Population, RiskModel
from shared.definitions.task import TaskSettings
from shared.runs.outcome import Outcome
from shared.warehouse.build import Builder, Job
from shared.worker.jobs import run_job

BUILDERS: dict[type[TaskSettings], Builder] = {
    Model: queries.build_model,
    Population: queries.build_population,
    CareGap: queries.build_care_gap,
    RiskModel: queries.build_risk_model,
    Measure: measures.build_measure,
    MeasureResults: measures.assemble_results,
}


async def build_task(job: Job) -> Outcome:
    return await run_job(job, BUILDERS[type(job.task.settings)])
