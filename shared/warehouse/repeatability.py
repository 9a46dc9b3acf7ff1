"""Decides whether a build may be reused: whether its recipe really has all that its rows came from.

It errs towards building again. A function is safe if PostgreSQL calls it immutable, if it is listed
here, or if it is the pipeline's own, whose body is held to the same rules.
"""

from collections import defaultdict
from datetime import date

from shared.base.queries import read_query
from shared.definitions.task import digest_of
from shared.pipeline.recipes import dependence_of, inputs_read, recipe_of, scripts_of
from shared.runs.dates import last_real_day
from shared.runs.outcome import UNREPEATABLE, Outcome
from shared.runs.states import TaskState
from shared.sql.quoting import literal
from shared.sql.usage import Usage, usage_of
from shared.warehouse.build import Build
from shared.warehouse.database import Warehouse
from shared.warehouse.locks import Locks

_SERVER_TRAITS = read_query(__file__, "server_traits", folder="queries")
# PostgreSQL calls these stable only because they go by the time zone, which is in every fingerprint, or
# by the way in which a type is written as text.
_SAFE_THOUGH_STABLE = {
    *("date", "time", "timestamp", "timestamptz", "timezone", "make_timestamptz", "overlaps", "generate_series"),
    *("date_add", "date_subtract", "date_part", "date_trunc", "extract"),
    *("to_char", "to_date", "to_number", "to_timestamp", "numeric", "text", "length", "convert_from", "convert_to"),
    *("array_to_string", "concat", "concat_ws", "format", "quote_literal", "quote_nullable", "pg_typeof"),
    *("array_to_json", "row_to_json", "to_json", "to_jsonb"),
    *(
        f"{json}_{name}"
        for json in ("json", "jsonb")
        for name in ("agg", "object_agg", "build_array", "build_object", "to_record", "to_recordset")
    ),
}


async def server_digest(warehouse: Warehouse) -> str:
    async with warehouse.owner() as connection:
        traits = await connection.fetch(_SERVER_TRAITS, warehouse.roles.builder)
    return digest_of(*sorted(trait for (trait,) in traits))


async def with_recipes(build: Build, outcome: Outcome) -> Outcome:
    """Adds the recipes by which a later run can reuse the build, or else says why none can."""
    job = build.job
    if not (job.request.is_full_build and build.tables and outcome.state is TaskState.SUCCEEDED):
        return outcome
    history = job.task.history
    recipe = recipe_of(job.pipeline, job.task, job.as_of, job.inputs, job.base.get(history or ""), job.server)
    if recipe is None:
        return outcome
    if reason := build.unrepeatable or await _what_may_differ(build):
        return outcome.model_copy(update={"message": outcome.message or f"{UNREPEATABLE} {reason}."})
    if history is None:
        return outcome.model_copy(update={"recipes": (recipe,)})

    written = build.tables[history]
    is_for_a_real_day = job.as_of <= last_real_day(job.pipeline.settings.timezone, written.built_at)
    if written.build != job.build or not is_for_a_real_day:
        return outcome
    # A second run on one day replaces the first, so going on from the new history gives that history again.
    again = recipe_of(job.pipeline, job.task, job.as_of, job.inputs, written, job.server)
    return outcome.model_copy(update={"recipes": (recipe, again)})


async def _what_may_differ(build: Build) -> str | None:
    job = build.job
    for read in job.task.reads:
        if job.pipeline.owners.get(read.table) is None:
            return f"reads {read.table}, which is outside the pipeline"
    usage = _usage(build)
    if usage.unrepeatable:
        return usage.unrepeatable
    ((reason, locked),) = await build.fetch(
        "select nightrounds.what_may_differ($1, $2, $3, $4, $5, $6), nightrounds.locked_relations()",
        job.scratch,
        list(usage.calls),
        list(usage.calls & _SAFE_THOUGH_STABLE),
        list(usage.fields),
        list(usage.names),
        usage.symbols,
    )
    build.locks = Locks.of(locked)
    if reason:
        return str(reason)
    others = build.locks.other_reads(_accounted_for(build), job.scratch)
    return f"reads {others[0]}" if others else None


def _accounted_for(build: Build) -> set[str]:
    """The relations that the recipe names, and the build's own."""
    job = build.job
    tables = [*inputs_read(job.task, job.inputs), *build.tables.values()]
    if history := job.base.get(job.task.history or ""):
        tables.append(history)
    return {table.relation for table in tables} | {table.shared.stored for table in tables if table.shared}


def _usage(build: Build) -> Usage:
    job = build.job
    # Rendering puts in the values of vars. The dates make no difference, and fixed ones give the same text each night.
    any_dates = defaultdict[str, date](lambda: date.min)
    texts = [statement.sql for script in scripts_of(job.task) for statement in script.render({}, any_dates)]
    for linked in job.task.checks:
        texts += [", ".join(map(literal, values)) for values in linked.check.accepted_values.values()]
    if dependence := dependence_of(job.task, job.as_of):
        texts += dependence.sql
    return usage_of(*texts)
