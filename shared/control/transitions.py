"""The only code that changes the state of a run or a task. Each move is guarded, and emits its event."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Row, func, update

from shared.control.runs import RUN_COLUMNS, run_event
from shared.control.store import Transaction
from shared.control.tables import attempts, runs, tasks
from shared.events.models import TaskEvent
from shared.runs.records import Run
from shared.runs.states import (
    OPEN_RUN_STATES,
    OPEN_TASK_STATES,
    RUN_MOVES,
    TASK_MOVES,
    Reason,
    RunState,
    TaskState,
)

TASK_EVENT_COLUMNS = tuple(
    tasks.c[name] for name in ("run", "id", "stage", "state", "reason", "message", "attempts", "rows")
)


def task_event(pipeline: str, row: Row[Any]) -> TaskEvent:
    return TaskEvent.model_validate({**row._mapping, "pipeline": pipeline, "task": row.id})


async def move_tasks(
    transaction: Transaction,
    pipeline: str,
    run: int,
    ids: Collection[str],
    to: TaskState,
    reason: Reason,
    message: str | None = None,
    *,
    only_if: Collection[ColumnElement[bool]] = (),
    values: dict[str, Any] | None = None,
) -> list[Row[Any]]:
    """Moves those of `ids` that may legally go `to` that state and meet `only_if`, and returns them."""
    if not ids:
        return []
    now = func.clock_timestamp()
    changes: dict[str, Any] = {
        "state": to,
        "reason": reason,
        "message": message or reason.sentence,
        "changed_at": now,
    }
    changes |= {"lease_until": None, "finished_at": None if to in OPEN_TASK_STATES else now}
    legal = tasks.c.state == func.any([state.value for state, moves in TASK_MOVES.items() if to in moves])
    statement = (
        update(tasks)
        .where(tasks.c.run == run, tasks.c.id == func.any(list(ids)), legal, *only_if)
        .values(changes | (values or {}))
        .returning(*TASK_EVENT_COLUMNS, tasks.c.depends_on, tasks.c.position)
    )
    moved = sorted(await transaction.execute(statement), key=lambda row: row.position)
    for row in moved:
        transaction.emit(task_event(pipeline, row))
    if moved and to in TASK_MOVES[TaskState.RUNNING]:
        ended = attempts.c.task == func.any([row.id for row in moved])
        await transaction.execute(
            update(attempts)
            .where(attempts.c.run == run, ended, attempts.c.finished_at.is_(None))
            .values(state=to, reason=reason, finished_at=now)
        )
    return moved


async def move_run(
    transaction: Transaction,
    run: Run,
    to: RunState,
    reason: Reason,
    message: str | None = None,
    **values: Any,
) -> Run:
    """The caller holds the run's row lock, so a move that finds another state is a bug."""
    if to not in RUN_MOVES.get(run.state, ()):
        raise ValueError(f"a run cannot go from {run.state} to {to}")
    values["started_at" if to in OPEN_RUN_STATES else "finished_at"] = func.clock_timestamp()
    statement = (
        update(runs)
        .where(runs.c.id == run.id, runs.c.state == run.state)
        .values(state=to, reason=reason, message=message or reason.sentence, **values)
        .returning(*RUN_COLUMNS)
    )
    moved = Run.model_validate((await transaction.execute(statement)).one()._mapping)
    transaction.emit(run_event(moved))
    return moved
