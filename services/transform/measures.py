"""Measures: computed for each patient, then aggregated."""

from datetime import date, timedelta

from services.transform.contracts import MEASURE, enforce
from services.transform.queries import finish
from shared.definitions.queries import MEASURE_RESULTS, Measure, results_of
from shared.runs.outcome import Outcome
from shared.sql.quoting import literal
from shared.warehouse.build import Build

_RESULT_COLUMNS = """
    measure text, period_start date, period_end date, stratum text, stratum_value text,
    denominator bigint, numerator bigint, exclusions bigint, rate numeric
"""


def period_of(measure: Measure, as_of: date) -> tuple[date, date]:
    if measure.periods == "calendar_year":
        return date(as_of.year, 1, 1), date(as_of.year, 12, 31)
    day = 28 if (as_of.month, as_of.day) == (2, 29) else as_of.day
    return as_of.replace(year=as_of.year - 1, day=day) + timedelta(days=1), as_of


async def build_measure(build: Build) -> Outcome:
    task = build.job.task
    start, end = period_of(task.settings_as(Measure), build.job.as_of)
    patients, piece = build.draft(task.produces[0]), build.draft(results_of(task.name))
    rows = await build.run_script(task.query, patients, {"period_start": start, "period_end": end})
    excluded = "exclusion" if "exclusion" in await enforce(build, patients, MEASURE) else "false"
    await build.execute(f"create table {piece} ({_RESULT_COLUMNS})")
    results = await build.execute(f"""
        insert into {piece}
        select {literal(task.name)}, '{start}', '{end}', null, null, *, numerator::numeric / nullif(denominator, 0)
        from (
            select count(*) filter (where not {excluded}) as denominator,
                count(*) filter (where numerator and not {excluded}) as numerator,
                count(*) filter (where {excluded}) as exclusions
            from {patients}
        ) counts
    """)
    build.add(results_of(task.name), results)
    return await finish(build, rows)


async def assemble_results(build: Build) -> Outcome:
    """A measure that failed keeps its last published rows; one that never succeeded has none."""
    table, rows = build.draft(MEASURE_RESULTS), 0
    await build.execute(f"create table {table} ({_RESULT_COLUMNS})")
    for read in build.job.task.reads:
        if piece := build.relations.get(read.table):
            rows += await build.execute(f"insert into {table} select * from {piece}")
    build.add(MEASURE_RESULTS, rows)
    return Outcome(rows=rows)
