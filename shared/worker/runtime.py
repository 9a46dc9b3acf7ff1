"""The one worker runtime: claim an attempt, hold its lease, run the handler, record the result."""

import asyncio
import dataclasses
import os
import socket
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog
from sqlalchemy import func, insert

from shared.control.runs import get_run
from shared.control.tables import attempts, tasks
from shared.control.transitions import move_tasks
from shared.events.broker import NotNow
from shared.events.models import Event, TaskEvent
from shared.events.topology import STAGE_QUEUES, Queue
from shared.faults import first_cause, is_transient
from shared.problems import Refused
from shared.runs.outcome import Outcome, TaskFailed, Transient
from shared.runs.records import Run
from shared.runs.states import Reason, TaskState
from shared.worker.deployment import Deployment, persist
from shared.worker.leases import Attempt, Leases
from shared.worker.process import ServeOptions

log = structlog.get_logger()
_CANCELLATIONS = Queue(None, ("task.cancelled.#",))


@dataclass(frozen=True)
class Assignment:
    deployment: Deployment
    run: Run
    task: str
    attempt: int
    depends_on: tuple[str, ...]


Handler = Callable[[Assignment], Coroutine[Any, Any, Outcome]]
"""Returns, or raises `TaskFailed`, `Refused` or a transient error. It is cancelled if its attempt is."""


@dataclass(frozen=True)
class _Ending:
    state: TaskState
    reason: Reason
    message: str | None = None
    values: dict[str, Any] = field(default_factory=dict)


async def work(deployment: Deployment, handlers: Mapping[str, Handler], options: ServeOptions) -> None:
    """Serves each stage's queue until the deployment stops, then finishes what it has started."""
    if unknown := set(options.stages) - handlers.keys():
        raise Refused(f"This service has no stage {min(unknown)}. Its stages are {', '.join(handlers)}.")
    worker, broker, stop = _Worker(deployment, options), deployment.broker, deployment.stop
    drained = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        leases = group.create_task(worker.leases.keep())
        group.create_task(broker.consume(_CANCELLATIONS, worker.leases.recheck, prefetch=100, stop=drained))
        consumers = []
        for stage in options.stages or handlers:
            slots = 1 if options.once else options.concurrency
            # Prefetch alone is no limit: after a channel is lost, its handlers are still running.
            take = partial(worker.take, handlers[stage], asyncio.Semaphore(slots))
            consumers.append(broker.consume(STAGE_QUEUES[stage], take, prefetch=slots, stop=stop))
        await asyncio.gather(*consumers)
        await broker.drain()
        drained.set()
        leases.cancel()


class _Worker:
    def __init__(self, deployment: Deployment, options: ServeOptions) -> None:
        self.leases = Leases(deployment)
        self._deployment, self._once = deployment, options.once
        self._name = f"{socket.gethostname()}:{os.getpid()}"

    async def take(self, handler: Handler, slots: asyncio.Semaphore, event: Event) -> None:
        if not isinstance(event, TaskEvent):
            return
        stop = self._deployment.stop
        async with slots:
            if stop.is_set():
                raise NotNow
            if self._once:
                stop.set()
            assignment = await persist(partial(self._claim, event))
            if assignment is None:
                return
            attempt = Attempt(event.run, event.task, assignment.attempt)
            with structlog.contextvars.bound_contextvars(
                run=event.run, task=event.task, attempt=attempt.number
            ):
                log.info("task started")
                running = asyncio.create_task(_end(handler, assignment))
                with self.leases.hold(attempt, running):
                    await asyncio.wait([running])
                    if running.cancelled():
                        log.info("task taken away")
                        return
                    ending = running.result()
                    await persist(partial(self._record, event.pipeline, attempt, ending))
                log.info("task ended", state=ending.state, reason=ending.reason)

    async def _claim(self, event: TaskEvent) -> Assignment | None:
        """None for a message that is doubled or out of date."""
        async with self._deployment.store.transaction() as transaction:
            claimed = await move_tasks(
                transaction,
                event.pipeline,
                event.run,
                [event.task],
                TaskState.RUNNING,
                Reason.WORKING,
                only_if=[tasks.c.attempts == event.attempts, tasks.c.stage == event.stage],
                values={
                    "attempts": tasks.c.attempts + 1,
                    "lease_until": func.now() + self.leases.length,
                    "started_at": func.coalesce(tasks.c.started_at, func.clock_timestamp()),
                },
            )
            if not claimed:
                return None
            number = claimed[0].attempts
            await transaction.execute(
                insert(attempts),
                {"run": event.run, "task": event.task, "number": number, "worker": self._name},
            )
            run = await get_run(transaction, event.run)
        return Assignment(self._deployment, run, event.task, number, tuple(claimed[0].depends_on))

    async def _record(self, pipeline: str, attempt: Attempt, ending: _Ending) -> None:
        async with self._deployment.store.transaction() as transaction:
            await move_tasks(
                transaction,
                pipeline,
                attempt.run,
                [attempt.task],
                ending.state,
                ending.reason,
                ending.message,
                only_if=[tasks.c.state == TaskState.RUNNING, tasks.c.attempts == attempt.number],
                values=ending.values,
            )


async def _end(handler: Handler, assignment: Assignment) -> _Ending:
    try:
        outcome = await handler(assignment)
    except Exception as raised:
        return _ending_of(first_cause(raised))
    values = {"rows": outcome.rows, "outcome": outcome.model_dump(mode="json", exclude_defaults=True)}
    return _Ending(outcome.state, outcome.reason, outcome.message, values)


def _ending_of(error: BaseException) -> _Ending:
    """Only our own exceptions keep their text. Any other could quote a row."""
    if isinstance(error, Refused):
        values = {"problem": dataclasses.asdict(error.problems[0])}
        return _Ending(TaskState.FAILED, Reason.REFUSED, str(error), values)
    if isinstance(error, TaskFailed):
        values = {"problem": dataclasses.asdict(error.problem), "outcome": {"details": error.details}}
        return _Ending(TaskState.FAILED, error.reason, str(error), values)
    if isinstance(error, Transient):
        return _Ending(TaskState.INTERRUPTED, Reason.TRANSIENT_FAULT, str(error))
    if is_transient(error):
        state, reason = TaskState.INTERRUPTED, Reason.TRANSIENT_FAULT
    else:
        state, reason = TaskState.FAILED, Reason.INTERNAL_ERROR
        log.error("a handler raised", exc_info=error)
    return _Ending(state, reason, f"{reason.sentence} ({type(error).__name__})")
