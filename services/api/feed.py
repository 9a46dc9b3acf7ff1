"""A run's events as they happen."""

import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta
from weakref import WeakValueDictionary

from sqlalchemy import func, select

from shared.control.runs import get_run
from shared.control.store import StoredEvent
from shared.control.tables import events
from shared.events.models import Event
from shared.events.topology import Queue
from shared.worker.deployment import Deployment, wait_for_event

_REFRESH_SECONDS = 0.3
# Ids are drawn before their transactions commit, so for this long a lower one may still appear.
_SETTLES = timedelta(seconds=30)


class Feed:
    """Reads the control store, so a follower misses nothing. The broker only says that a run has moved."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._moved: WeakValueDictionary[int | None, asyncio.Event] = WeakValueDictionary()

    async def listen(self) -> None:
        async def hear(event: Event) -> None:
            if moved := self._moved.pop(event.run, None):
                moved.set()

        await self._deployment.broker.consume(Queue(None, ("run.#",)), hear, prefetch=100, stop=self._deployment.stop)

    async def follow(self, run: int, after: int = 0) -> AsyncIterator[list[StoredEvent]]:
        """Batches, some of them empty, until the run has ended."""
        store = self._deployment.store
        sent: list[int] = []
        settled = (events.c.created_at < func.now() - _SETTLES).label("settled")
        while not self._deployment.stop.is_set():
            moved = self._moved.setdefault(run, asyncio.Event())
            ended = (await get_run(store, run)).finished_at is not None
            found = await store.execute(
                select(events.c.id, events.c.routing_key, events.c.body, settled)
                .where(events.c.run == run, events.c.id > after, events.c.id != func.all(sent))
                .order_by(events.c.id)
            )
            rows = found.all()
            yield [StoredEvent(row.id, row.routing_key, row.body) for row in rows]
            if ended:
                return
            after = max([after, *(row.id for row in rows if row.settled)])
            sent = [id for id in (*sent, *(row.id for row in rows)) if id > after]
            await wait_for_event(moved, _REFRESH_SECONDS)
