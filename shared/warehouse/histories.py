"""What every history has in common, whether it is a care gap's or that of a task with `history: true`.

Each run makes a new table from the published one, so a history is published and rolled back with its
release. It cannot be recomputed. So one whose task is gone is only retired, until a person drops it.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import date, timedelta

from shared.clinical.care_gaps import care_gap_of, history_of
from shared.runs.dates import last_real_day
from shared.runs.notes import Notes
from shared.runs.outcome import Table, Tables, because_absent
from shared.sources.notes import SourceNotes
from shared.sql.quoting import idents
from shared.warehouse.build import Build
from shared.warehouse.database import Warehouse

_LAST_CHANGE = "select max(change.day) from {history}, unnest(array[{dates}]) change(day) where change.day <= $1"


class HistoryNotes(Notes):
    history_of: str
    absent: tuple[str, ...] | None = None
    """The absent tables behind the rows that it last took in. None if an earlier version wrote it."""


@dataclass(frozen=True)
class Past:
    """The history that a run goes on from."""

    table: Table
    undo_from: date
    """What it has for this day or later is taken out: an earlier run of the same day, or one for a future date."""


def is_history(table: Table) -> bool:
    care_gap = care_gap_of(table.task)
    is_of_care_gap = care_gap is not None and table.name == history_of(care_gap)
    return is_of_care_gap or HistoryNotes.on(table) is not None


async def extend_history(
    build: Build,
    name: str,
    dates: tuple[str, ...],
    write: Callable[[Past | None], Awaitable[int]],
    notes: HistoryNotes | None = None,
) -> tuple[str, ...]:
    """Adds the history `name` to the build, and returns any warnings.

    `write` creates its draft and counts the rows. `dates` are the columns that record a change.
    """
    job = build.job
    # A build of some patients starts afresh, or it would end the rows of all the others.
    earlier = build.earlier(name) if job.request.is_full_build else None
    past = None
    if earlier and is_history(earlier):
        if _must_wait(build, earlier):
            _keep(build, earlier, computed=False)
            return (f"{name} was left as it was, {because_absent(build.absence.tables)}.",)
        reached = await _day_reached(build, earlier, dates)
        if reached > job.as_of:
            _keep(build, earlier, computed=True)
            return (f"{name} already reaches {reached}, so this run for an earlier date left it as it was.",)
        past = Past(earlier, undo_from=min(job.as_of, reached + timedelta(days=1)))
    rows = await write(past)
    await build.analyze(build.draft(name))
    build.add(name, rows, notes=notes)
    return ()


def _must_wait(build: Build, history: Table) -> bool:
    """Whether rows may have gone from today's table only because a source's table has. They have not ended."""
    return not build.absence.computed or not set(build.absence.tables) <= set(_absent_then(build, history))


def _keep(build: Build, history: Table, *, computed: bool) -> None:
    """Makes the published history this run's, with its rows as they are."""
    job = build.job
    notes = history.notes
    if HistoryNotes.on(history):
        notes = notes | {"absent": list(_absent_then(build, history))}
    fingerprint = job.pipeline.fingerprints[job.task.id]
    now = {"fingerprint": fingerprint, "absent": build.absence.tables, "computed": computed, "notes": notes}
    build.keep(history.model_copy(update=now))


def _absent_then(build: Build, history: Table) -> tuple[str, ...]:
    """Names the tables that were absent when a history was last extended. For an old one, its release says."""
    notes = HistoryNotes.on(history)
    if notes and notes.absent is not None:
        return notes.absent
    sources = {name: SourceNotes.on(table) for name, table in build.job.base.items()}
    return tuple(name for name, source in sources.items() if source and source.absent)


async def _day_reached(build: Build, history: Table, dates: tuple[str, ...]) -> date:
    """Gives the last day that a history has seen. A day that had not come when it was written does not count."""
    latest = last_real_day(build.job.pipeline.settings.timezone, history.built_at)
    if history.as_of <= latest:
        return history.as_of
    ((last_change,),) = await build.fetch(_LAST_CHANGE.format(history=history.relation, dates=idents(dates)), latest)
    return last_change or date.min


def still_retired(retired: Tables, before: Tables, after: Tables) -> Tables:
    """Gives the histories that a release must keep out of sight.

    They are those that were already retired or were published `before`, less those that it publishes.
    """
    known = {**retired, **{name: table for name, table in before.items() if is_history(table)}}
    published = {name for name, table in after.items() if is_history(table)}
    return {name: table for name, table in known.items() if name not in published}


async def retired_histories(warehouse: Warehouse, release: int | None) -> Tables:
    async with warehouse.owner() as connection:
        statement = "select name, description from nightrounds.retired_histories where release = $1 order by 1"
        return {name: Table.model_validate(each) for name, each in await connection.fetch(statement, release)}


async def forget_history(warehouse: Warehouse, history: Table) -> None:
    """Takes a retired history out of every release. Tidying drops its table once nothing else needs it."""
    async with warehouse.owner() as connection:
        statement = "delete from nightrounds.retired_histories where name = $1 and description ->> 'build' = $2"
        await connection.execute(statement, history.name, history.build)
