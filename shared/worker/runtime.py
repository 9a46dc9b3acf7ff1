"""The worker runtime of every service: claim an attempt, hold its lease, run the handler, record the result.

A message alone gives no right to a task. The worker claims it in the control store, which succeeds
only if the task is still queued at the attempt that the message names. The result is recorded under
the same kind of guard, so a repeated message or a late worker changes nothing.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import structlog
from sqlalchemy import select

from shared.base.faults import Transient, first_cause
from shared.base.problems import NotFound, Refused
from shared.control.runs import get_outcomes, get_run
from shared.control.tables import tasks
from shared.control.transitions import Guard, Move, mark_blocked, move_tasks
from shared.events.broker import NotNow
from shared.events.models import Event, TaskEvent
from shared.events.topology import STAGE_QUEUES, Queue
from shared.runs.outcome import Ended, Outcome
from shared.runs.records import Run
from shared.runs.states import BUILT, Reason, TaskState
from shared.worker.deployment import Deployment, persist
from shared.worker.endings import RunStopping, move_for_error
from shared.worker.leases import Attempt, Leases
from shared.worker.process import ServeOptions

log = structlog.get_logger()
_CANCELLATIONS = Queue(None, ("task.cancelled.#",))
_RUNS_CACHED = 4


@dataclass(frozen=True)
class Assignment:
    """One attempt at a task, claimed by this worker."""

    deployment: Deployment
    run: Run
    """As this worker first saw it, so its state and `stopping` may be out of date."""
    task: str
    attempt: int
    depends_on: tuple[str, ...]
    known_outcomes: dict[str, Outcome | None] = field(default_factory=dict)
    """Those that this worker has read or recorded in the run, whose attempts all share them."""

    async def outcomes(self, ended: Collection[str]) -> Ended:
        """Gives the outcomes of tasks that have ended. They never change, so each is read at most once."""
        known = self.known_outcomes
        if unknown := [id for id in ended if id not in known]:
            known.update(await get_outcomes(self.deployment.store, self.run.id, unknown))
        return {id: known[id] for id in ended if id in known}

    async def confirm(self) -> None:
        """Raises unless the attempt is still this worker's.

        Call it before a step that must not be taken late: a worker that was frozen does not know
        that it has lost its lease.
        """
        ours = select(tasks.c.id).filter_by(
            run=self.run.id, id=self.task, attempts=self.attempt, state=TaskState.RUNNING
        )
        if (await self.deployment.store.execute(ours)).first() is None:
            raise Transient("The attempt was taken from its worker.")

    async def report_wait(self, message: str) -> None:
        """Shows people what the task waits for, until it says something else or ends.

        Call it at each turn of the wait, and only where stopping does no harm: it raises if someone has
        asked the run to stop, and the task then ends as cancelled, even in a stage that commits.
        """
        async with self.deployment.store.transaction() as transaction:
            run = await get_run(transaction, self.run.id)
            if run.stopping:
                raise RunStopping(run.stopping)
            await mark_blocked(transaction, run, self.task, self.attempt, message)


Handler = Callable[[Assignment], Coroutine[Any, Any, Outcome]]
"""Returns, or raises `TaskFailed`, `Refused` or a transient error. It is cancelled if its attempt is."""


async def work(deployment: Deployment, handlers: Mapping[str, Handler], options: ServeOptions) -> None:
    """Serves each stage's queue until the deployment stops, then finishes what it has started."""
    if unknown := set(options.stages) - handlers.keys():
        raise Refused(f"This service has no stage {min(unknown)}. Its stages are {', '.join(handlers)}.")
    worker = _Worker(deployment, options)
    broker = deployment.broker
    drained = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        leases = group.create_task(worker.leases.keep())
        group.create_task(broker.consume(_CANCELLATIONS, worker.leases.recheck, prefetch=100, stop=drained))
        consumers = []
        for stage in options.stages or handlers:
            slots = 1 if options.once else options.concurrency
            # Prefetch alone is no limit: after a channel is lost, its handlers are still running.
            take = partial(worker.take, handlers[stage], asyncio.Semaphore(slots))
            consumers.append(broker.consume(STAGE_QUEUES[stage], take, prefetch=slots, stop=deployment.stop))
        await asyncio.gather(*consumers)
        await broker.drain()
        drained.set()
        leases.cancel()


class _KnownRun(NamedTuple):
    """What a worker remembers of a run, so that its other tasks need not read it again."""

    run: Run
    outcomes: dict[str, Outcome | None]


class _Worker:
    def __init__(self, deployment: Deployment, options: ServeOptions) -> None:
        self.leases = Leases(deployment)
        self._deployment = deployment
        self._once = options.once
        self._turn_to_claim = asyncio.Lock() if options.once else nullcontext()
        """A worker that is to run one task claims for one stage at a time."""
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._runs: dict[int, _KnownRun] = {}
        """The one that was used longest ago is first."""

    async def take(self, handler: Handler, slots: asyncio.Semaphore, event: Event) -> None:
        """Waits for a free slot, then claims and runs the task that a message names."""
        if not isinstance(event, TaskEvent):
            return
        async with slots:
            async with self._turn_to_claim:
                assignment = await persist(partial(self._claim, event))
                if assignment is None:
                    return
                if self._once:
                    self._deployment.stop.set()
            with structlog.contextvars.bound_contextvars(run=event.run, task=event.task, attempt=assignment.attempt):
                await self._run_attempt(handler, assignment)

    async def _run_attempt(self, handler: Handler, assignment: Assignment) -> None:
        log.info("task started")
        attempt = Attempt(assignment.run.id, assignment.task, assignment.attempt)
        running = asyncio.create_task(_run_handler(handler, assignment))
        with self.leases.hold(attempt, running):
            await asyncio.wait([running])
            if running.cancelled():
                log.info("task taken away")
                return
            ending = running.result()
            try:
                await self._record(assignment, ending)
            except Exception as error:
                # Left unrecorded, it would look like a lost worker.
                ending = move_for_error(error, self._deployment.settings)
                await self._record(assignment, ending)
        log.info("task ended", state=ending.to, reason=ending.reason)

    async def _record(self, assignment: Assignment, ending: Move) -> None:
        store = self._deployment.store
        run = assignment.run
        still_ours = Guard(TaskState.RUNNING, assignment.attempt)
        moved = await persist(partial(move_tasks, store, run.pipeline, run.id, [assignment.task], ending, still_ours))
        if moved and ending.to in BUILT:
            assignment.known_outcomes[assignment.task] = ending.outcome

    async def _claim(self, event: TaskEvent) -> Assignment | None:
        """Moves the task to running. Returns None if the message is a repeat, or out of date."""
        if self._deployment.stop.is_set():
            raise NotNow
        store = self._deployment.store
        try:
            run, outcomes = await self._recall(event.run)
        except NotFound:
            return None
        start = Move(TaskState.RUNNING, Reason.WORKING, worker=self._name, lease=self.leases.length)
        claimed = await move_tasks(store, run.pipeline, run.id, [event.task], start, Guard(attempts=event.attempts))
        if not claimed:
            return None
        return Assignment(self._deployment, run, event.task, event.attempts + 1, tuple(claimed[event.task]), outcomes)

    async def _recall(self, id: int) -> _KnownRun:
        """Gives what is known of a run, which is read if it is not among the last few."""
        known = self._runs.pop(id, None) or _KnownRun(await get_run(self._deployment.store, id), {})
        self._runs[id] = known
        if len(self._runs) > _RUNS_CACHED:
            del self._runs[next(iter(self._runs))]
        return known


async def _run_handler(handler: Handler, assignment: Assignment) -> Move:
    try:
        outcome = await handler(assignment)
    except Exception as raised:
        return move_for_error(first_cause(raised), assignment.deployment.settings)
    return Move(outcome.state, outcome.reason, outcome.message, outcome)
