"""The builder for each kind of task."""

from services.transform import care_gaps, measures, queries, risk_models
from services.transform.omop.automation import build_post_automation, build_pre_automation
from services.transform.omop.step import build_step
from shared.definitions.omop import PostAutomation, PreAutomation, Step
from shared.definitions.queries import CareGap, FactorModel, Measure, MeasureResults, Model, Population, RiskModel
from shared.definitions.task import TaskSettings
from shared.runs.outcome import Outcome
from shared.warehouse.build import Builder, Job
from shared.worker.jobs import run_job

BUILDERS: dict[type[TaskSettings], Builder] = {
    Model: queries.build_model,
    Population: queries.build_population,
    CareGap: care_gaps.build_care_gap,
    RiskModel: risk_models.build_risk_model,
    FactorModel: risk_models.build_factor_model,
    Measure: measures.build_measure,
    MeasureResults: measures.assemble_results,
    PreAutomation: build_pre_automation,
    Step: build_step,
    PostAutomation: build_post_automation,
}


async def build_task(job: Job) -> Outcome:
    return await run_job(job, BUILDERS[type(job.task.settings)])
