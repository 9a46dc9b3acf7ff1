"""Messages that no service could handle. They stay in the broker, since their bytes may be anything."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from aio_pika.abc import AbstractChannel, AbstractIncomingMessage, AbstractQueue
from sqlalchemy import func, select

from shared.base.frozen import Frozen
from shared.control.exports import key_for
from shared.control.store import Transaction
from shared.events.broker import send_again
from shared.events.models import parse_event
from shared.events.topology import DURABLE, declare, declare_parked
from shared.worker.deployment import Deployment

IN_VIEW = 1000
"""How many messages, oldest first, are looked at."""
_TIMEOUT_SECONDS = 15
_QUEUES = {queue.name: queue for queue in DURABLE}


class Parked(Frozen):
    """What may be shown of a parked message without `phi`. None of it is text that the sender chose."""

    id: str
    """The same for the same bytes from the same queue."""
    queue: str | None
    """Where it was parked from, if that is one of ours."""
    reason: Literal["not_an_event", "kept_failing"]
    event: str | None
    run: int | None
    size: int
    parked_at: datetime | None
    copies: int = 1


@dataclass(frozen=True)
class ParkedQueue:
    """The parked queue, held by one reader. Whatever it does not acknowledge goes back in its place."""

    transaction: Transaction
    _channel: AbstractChannel
    _queue: AbstractQueue
    _key: bytes

    async def messages(self) -> AsyncIterator[tuple[Parked, AbstractIncomingMessage]]:
        """Yields the messages that were there at the start, so that a replay which fails is not met again."""
        for _ in range(min(self._queue.declaration_result.message_count or 0, IN_VIEW)):
            message = await self._queue.get(fail=False)
            if message is None:
                return
            yield _describe(message, self._key), message

    async def send_back(self, queue: str, message: AbstractIncomingMessage) -> None:
        await declare(self._channel, _QUEUES[queue])
        await send_again(self._channel, queue, message)


@asynccontextmanager
async def open_parked_queue(deployment: Deployment) -> AsyncIterator[ParkedQueue]:
    key = await key_for(deployment.store, "parked messages")
    async with deployment.store.transaction() as transaction:
        # A message that one reader holds is hidden from every other.
        await transaction.execute(select(func.pg_advisory_xact_lock(func.hashtext("nightrounds parked"))))
        async with deployment.broker.channel(_TIMEOUT_SECONDS) as channel:
            yield ParkedQueue(transaction, channel, await declare_parked(channel), key)


async def list_parked(deployment: Deployment) -> list[Parked]:
    found: dict[str, Parked] = {}
    async with open_parked_queue(deployment) as queue:
        async for parked, _ in queue.messages():
            first = found.get(parked.id)
            found[parked.id] = first.model_copy(update={"copies": first.copies + 1}) if first else parked
    return list(found.values())


def _describe(message: AbstractIncomingMessage, key: bytes) -> Parked:
    queue = None
    parked_at = None
    match message.headers.get("x-death"):
        case [{"queue": str(name), "time": datetime() as time}, *_] if name in _QUEUES:
            queue = name
            parked_at = time
    try:
        event = parse_event(message.body)
    except (ValueError, RecursionError):
        event = None
    return Parked(
        # Keyed, or the id would confirm a guess at a short body.
        id=hmac.digest(key, f"{queue} ".encode() + message.body, "sha256").hex()[:12],
        queue=queue,
        reason="kept_failing" if event else "not_an_event",
        event=f"{event.family}.{event.name}" if event else None,
        run=event.run if event else None,
        size=len(message.body),
        parked_at=parked_at,
    )
