"""The only code that changes the state of a run or a task. Each move is guarded, and emits its event."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import func, text, update

from shared.base.problems import Problem
from shared.base.queries import read_query
from shared.control.runs import RUN_COLUMNS, run_event
from shared.control.store import Database, StoredEvent, Transaction
from shared.control.tables import runs, tasks
from shared.events.models import TaskEvent
from shared.runs.outcome import Outcome
from shared.runs.records import Run
from shared.runs.stages import DIFF_QUEUES
from shared.runs.states import OPEN_RUN_STATES, OPEN_TASK_STATES, RUN_MOVES, TASK_MOVES, Reason, RunState, TaskState

_MOVE_TASKS = text(read_query(__file__, "move_tasks"))
_DIFF_QUEUES = json.dumps(DIFF_QUEUES)
_OUTCOMES = TypeAdapter[Mapping[str, Outcome]](Mapping[str, Outcome])


@dataclass(frozen=True)
class Move:
    """A task's new state, and what is recorded with it."""

    to: TaskState
    reason: Reason
    message: str | None = None
    outcome: Outcome | None = None
    problem: Problem | None = None
    cause: str | None = None
    worker: str | None = None
    lease: timedelta | None = None
    outcomes: Mapping[str, Outcome] | None = None
    """In place of `outcome`, each task's own, by id."""


@dataclass(frozen=True)
class Guard:
    """What must still be true of a task, beyond the move being legal."""

    state: TaskState | None = None
    attempts: int | None = None
    lease_expired: bool = False


async def move_tasks(
    database: Database, pipeline: str, run: int, ids: Collection[str], move: Move, guard: Guard = Guard()
) -> dict[str, list[str]]:
    """Moves the tasks for which the move is legal and the guard holds, and leaves the others alone.

    Returns the ids of those that moved, each with the tasks that it depends on.
    """
    if not ids:
        return {}
    legal = [state for state, moves in TASK_MOVES.items() if move.to in moves and guard.state in (None, state)]
    # The statement fills in each task's own id, stage and attempts.
    event = TaskEvent(
        pipeline=pipeline,
        run=run,
        task="",
        stage="",
        attempts=0,
        state=move.to,
        reason=move.reason,
        message=move.message or move.reason.sentence,
        rows=move.outcome.rows if move.outcome else None,
    )
    values = {
        "run": run,
        "ids": list(ids),
        "old_states": legal,
        "attempts": guard.attempts,
        "lease_expired": guard.lease_expired,
        "state": move.to,
        "is_final": move.to not in OPEN_TASK_STATES,
        "reason": move.reason,
        "message": event.message,
        "rows": event.rows,
        "cause": move.cause,
        "problem": move.problem and json.dumps(asdict(move.problem)),
        "outcome": move.outcome and move.outcome.model_dump_json(exclude_defaults=True),
        "outcomes": move.outcomes and _OUTCOMES.dump_json(move.outcomes, exclude_defaults=True).decode(),
        "worker": move.worker,
        "lease": move.lease,
        "routing_prefix": event.routing_key,
        "diff_queues": _DIFF_QUEUES,
        "envelope": json.dumps(event.envelope()),
    }
    moved, events = await database.fetch_one(_MOVE_TASKS, values)
    database.announce([StoredEvent._make(each) for each in events])
    return dict(moved)


async def mark_blocked(transaction: Transaction, run: Run, task: str, attempt: int, message: str) -> None:
    """Records what a running attempt waits for. Saying the same again changes nothing."""
    statement = (
        update(tasks)
        .filter_by(run=run.id, id=task, attempts=attempt, state=TaskState.RUNNING)
        .where(tasks.c.message != message)
        .values(reason=Reason.BLOCKED, message=message)
        .returning(*tasks.c["stage", "state", "reason", "message", "attempts"])
    )
    for row in await transaction.execute(statement):
        transaction.emit(TaskEvent(pipeline=run.pipeline, run=run.id, task=task, **row._mapping))


async def move_run(
    transaction: Transaction, run: Run, to: RunState, reason: Reason, message: str | None = None, **values: Any
) -> Run:
    """Moves a run to a new state. The caller holds its row lock, so finding another state is a bug."""
    if to not in RUN_MOVES.get(run.state, ()):
        raise ValueError(f"a run cannot go from {run.state} to {to}")
    time_column = "started_at" if to in OPEN_RUN_STATES else "finished_at"
    values[time_column] = func.clock_timestamp()
    statement = (
        update(runs)
        .where(runs.c.id == run.id, runs.c.state == run.state)
        .values(state=to, reason=reason, message=message or reason.sentence, **values)
        .returning(*RUN_COLUMNS)
    )
    moved = Run.model_validate((await transaction.execute(statement)).one()._mapping)
    transaction.emit(run_event(moved))
    return moved
