"""Builds an official measure."""

import asyncio

from services.transform.clinical.contracts import contract_error
from services.transform.clinical.official.rates import add_rates
from services.transform.clinical.official.rejections import check_rejections
from services.transform.clinical.official.scorer import Assignment
from services.transform.clinical.official.shares import Shares
from services.transform.clinical.official.source import find_records
from services.transform.queries import finish
from shared.clinical.official_measures import (
    CASE_COLUMNS,
    OfficialMeasure,
    now_of,
    package_files,
    package_of,
    scores_of,
)
from shared.clinical.periods import periods_of
from shared.definitions.check_queries import repeated
from shared.ecqm.measure import Measure
from shared.runs.outcome import Outcome
from shared.sql.quoting import ident
from shared.warehouse.build import Build

_SCORE_COLUMNS = "patient_id text, period_start date, period_end date, score jsonb, rejection text"


async def build_official_measure(build: Build) -> Outcome:
    job = build.job
    task = job.task
    settings = task.settings_as(OfficialMeasure)
    package = await asyncio.to_thread(package_of, task, job.pipeline.files)
    records = await find_records(build, package.program) if build.absence.computed else None
    strata = await _check_strata(build, settings, package.measure)

    scores = build.draft(scores_of(task.name))
    cases = build.draft("cases" if strata else task.produces[0])
    await build.execute(f"create table {scores} ({_SCORE_COLUMNS})")
    await build.execute(f"create table {cases} ({', '.join(f'{name} {kind}' for name, kind in CASE_COLUMNS.items())})")
    zone = job.pipeline.settings.timezone
    assignment = Assignment(
        files=package_files(task, job.pipeline.files),
        periods=[(period.start, period.end) for period in periods_of(settings.periods, job.as_of)],
        zone=zone,
        now=now_of(job.as_of, zone),
        better=settings.better,
    )
    orphans = 0
    if records:
        patients = job.inputs[settings.table_of("Patient")].rows
        orphans = await Shares(build, records, assignment, {"scores": scores, "cases": cases}).score(patients)
    warnings = await check_rejections(build, cases)

    table = build.draft(task.produces[0])
    if strata:
        await build.analyze(cases)
        columns = ", ".join(f"s.{ident(name)}" for name in settings.strata)
        await build.execute(f"""
            create table {table} as
            select c.*, {columns} from {cases} c left join {strata} s on s.patient_id::text = c.patient_id
        """)
    ((score_rows, case_rows),) = await build.fetch(f"select count(*), (select count(*) from {table}) from {scores}")
    build.add(scores_of(task.name), score_rows)
    outcome = await finish(build, case_rows, await add_rates(build, package.measure, table))
    if orphans:
        source = settings.table_of("Patient")
        warnings.append(f"Resources left out because their patient_id is not in {source}: {orphans:,}.")
    return outcome.model_copy(update={"warnings": tuple(warnings)})


async def _check_strata(build: Build, settings: OfficialMeasure, measure: Measure) -> str | None:
    """Returns the relation of `strata_from`, if there is one. A patient who was in it twice would count twice."""
    if settings.strata_from is None:
        return None
    stratifiers = [each.name for group in measure.groups for each in group.stratifiers]
    if taken := set(settings.strata).intersection([*stratifiers, *measure.counted_supplements]):
        message = f'strata: the measure has a stratum "{min(taken)}" of its own, so this column needs another name'
        raise contract_error(build, message)
    relation = build.relations.get(settings.strata_from)
    if relation is None:
        raise contract_error(build, f"strata_from: no task of this pipeline produces {settings.strata_from}")
    await build.require_columns(relation, ("patient_id", *settings.strata), f"strata_from: {settings.strata_from}")
    ((repeats,),) = await build.fetch(f"select count(patient_id) - count(distinct patient_id) from {relation}")
    if repeats:
        await build.keep_rows("contract", repeated(relation, ("patient_id",)))
        message = f"strata_from: {repeats:,} rows of {settings.strata_from} repeat a patient, who must appear once"
        raise contract_error(build, message)
    return relation
