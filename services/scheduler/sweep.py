"""Repairs what a dead worker or a lost message left behind. No task's normal path waits for this."""

from collections import defaultdict
from datetime import timedelta
from typing import Any

from sqlalchemy import Row, func, select, tuple_, update

from shared.control.tables import runs, tasks
from shared.control.transitions import TASK_EVENT_COLUMNS, move_tasks, task_event
from shared.events.topology import STAGE_QUEUES
from shared.runs.states import Reason, TaskState
from shared.worker.deployment import Deployment

_OPEN_TASKS = (
    select(runs.c.pipeline, *TASK_EVENT_COLUMNS)
    .join(runs, runs.c.id == tasks.c.run)
    .where(runs.c.finished_at.is_(None))
)


async def expire_leases(deployment: Deployment) -> None:
    expired = tasks.c.lease_until < func.now()
    for task in await deployment.store.execute(_OPEN_TASKS.where(expired)):
        async with deployment.store.transaction() as transaction:
            await move_tasks(
                transaction,
                task.pipeline,
                task.run,
                [task.id],
                TaskState.INTERRUPTED,
                Reason.WORKER_LOST,
                only_if=[expired],
            )


async def resend_lost(deployment: Deployment) -> None:
    """A task that has long been queued while its queue is empty has lost its message."""
    grace = timedelta(seconds=deployment.settings.sweep_seconds)
    await deployment.relay.resend(grace)
    overdue = (tasks.c.state == TaskState.QUEUED, tasks.c.changed_at < func.now() - grace)
    by_stage: dict[str, list[Row[Any]]] = defaultdict(list)
    for task in await deployment.store.execute(_OPEN_TASKS.where(*overdue)):
        by_stage[task.stage].append(task)
    for stage, waiting in by_stage.items():
        if await deployment.broker.waiting(STAGE_QUEUES[stage]) > 0:
            continue
        pipelines = {task.run: task.pipeline for task in waiting}
        async with deployment.store.transaction() as transaction:
            touched = await transaction.execute(
                update(tasks)
                .where(
                    tuple_(tasks.c.run, tasks.c.id).in_([(task.run, task.id) for task in waiting]), *overdue
                )
                .values(changed_at=func.now())
                .returning(*TASK_EVENT_COLUMNS)
            )
            for task in touched:
                transaction.emit(task_event(pipelines[task.run], task))
