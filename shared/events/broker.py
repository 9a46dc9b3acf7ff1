"""One connection to RabbitMQ, made again whenever it is lost."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import aio_pika
import structlog
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractExchange, AbstractIncomingMessage
from aio_pika.exceptions import ChannelNotFoundEntity

from shared.base.faults import is_transient, talking_to
from shared.base.problems import Refused
from shared.events.models import CONTENT_TYPE, Event, parse_event
from shared.events.topology import Queue, declare, declare_all

log = structlog.get_logger()
Handler = Callable[[Event], Awaitable[None]]
_TIMEOUT_SECONDS = 10
# The broker takes a frozen consumer's messages back after two or three of these.
_HEARTBEAT_SECONDS = 15


class NotNow(Exception):
    """Raised by a handler that is stopping, to leave the message for another consumer."""


class BrokerUnavailable(ConnectionError):
    """A call to the broker failed. The text is the name of the exception that the client library raised."""


@asynccontextmanager
async def _broker_call(seconds: float = _TIMEOUT_SECONDS) -> AsyncIterator[None]:
    """Puts a time-out on calls to the broker, and turns any failure into `BrokerUnavailable`."""
    task = asyncio.current_task()
    try:
        async with asyncio.timeout(seconds):
            yield
    except (BrokerUnavailable, Refused):
        raise
    except (Exception, asyncio.CancelledError) as error:
        # When a connection drops, aiormq may raise anything: StopAsyncIteration, a bare Exception, CancelledError.
        # It may also report our own cancelling as a fault.
        if task and task.cancelling():
            raise asyncio.CancelledError from error
        with talking_to("the broker"):
            raise BrokerUnavailable(type(error).__name__) from error


class Broker:
    def __init__(self, url: str, name: str) -> None:
        self._url = url
        self._name = name
        self._opening = asyncio.Lock()
        self._connection: AbstractConnection | None = None
        self._exchange: AbstractExchange | None = None
        self._channel: AbstractChannel | None = None
        self._handling: set[asyncio.Task[None]] = set()
        self.consumers: dict[Queue, bool] = {}
        """Each queue that this process should be consuming, and whether it is."""

    @property
    def is_connected(self) -> bool:
        return self._channel is not None and not self._channel.is_closed

    async def open(self) -> tuple[AbstractConnection, AbstractExchange]:
        async with _broker_call(_TIMEOUT_SECONDS * 3), self._opening:
            if not (self._connection and self._exchange and self.is_connected):
                await self._disconnect()
                self._connection = await aio_pika.connect(
                    self._url,
                    heartbeat=_HEARTBEAT_SECONDS,
                    client_properties={"connection_name": f"nightrounds {self._name}"},
                )
                self._channel = await self._connection.channel()
                self._exchange = await declare_all(self._channel)
            return self._connection, self._exchange

    async def publish(self, routing_key: str, body: bytes) -> None:
        """Returns once the broker has confirmed the message."""
        _, exchange = await self.open()
        async with _broker_call():
            # Not mandatory: most events are there for whoever may subscribe, and nobody has to.
            await exchange.publish(_persistent(body), routing_key, mandatory=False)

    @asynccontextmanager
    async def channel(self, seconds: float = _TIMEOUT_SECONDS) -> AsyncIterator[AbstractChannel]:
        """Opens a channel for a few calls. Messages that it has not settled are requeued when it closes."""
        connection, _ = await self.open()
        async with _broker_call(seconds), connection.channel(on_return_raises=True) as channel:
            yield channel

    async def waiting(self, queue: Queue) -> int:
        """Counts the messages that no consumer has taken. A queue that was deleted is declared again."""
        async with self.channel() as channel:
            return (await declare(channel, queue)).declaration_result.message_count or 0

    async def consume(self, queue: Queue, handle: Handler, *, prefetch: int, stop: asyncio.Event) -> None:
        """Handles a queue's messages until `stop` is set, reconnecting whenever it has to.

        A message is acknowledged when its handler returns, and parked if it is not an event.
        """
        self.consumers[queue] = False
        while not stop.is_set():
            try:
                await self._consume_until_lost(queue, handle, prefetch, stop)
            except BrokerUnavailable as error:
                log.warning("broker unavailable", queue=queue.name, error=str(error))
                if isinstance(error.__cause__, ChannelNotFoundEntity):
                    self._exchange = None  # it was deleted, with every binding, so start afresh
                await asyncio.sleep(1)
            finally:
                self.consumers[queue] = False

    async def _consume_until_lost(self, queue: Queue, handle: Handler, prefetch: int, stop: asyncio.Event) -> None:
        connection, _ = await self.open()
        lost = asyncio.Event()

        async def receive(message: AbstractIncomingMessage) -> None:
            # aio-pika cancels this callback when the channel goes, so the work runs beside it.
            task = asyncio.create_task(self._handle(queue, message, handle))
            self._handling.add(task)
            task.add_done_callback(self._handling.discard)

        async with _broker_call(_TIMEOUT_SECONDS * 3):
            channel = await connection.channel(publisher_confirms=False)
            channel.close_callbacks.add(lambda *_: lost.set())
            (await channel.get_underlay_channel()).on_consumer_cancel_callbacks.add(lambda _: lost.set())
            await channel.set_qos(prefetch_count=prefetch)
            declared = await declare(channel, queue)
            tag = await declared.consume(receive)
        self.consumers[queue] = True
        waits = [asyncio.create_task(lost.wait()), asyncio.create_task(stop.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        # When stopping, the channel stays open for the acknowledgements of work in hand.
        async with _broker_call():
            if lost.is_set():
                await channel.close()
            else:
                await declared.cancel(tag)

    async def _handle(self, queue: Queue, message: AbstractIncomingMessage, handle: Handler) -> None:
        try:
            event = parse_event(message.body)
        except (ValueError, RecursionError):
            log.warning("parked a message that is no event")
            await _best_effort(message.reject())
            return
        try:
            await handle(event)
        except NotNow:
            await _best_effort(self._put_back(queue, message))
            return
        except Exception as error:
            if not is_transient(error):
                log.exception("could not handle an event", type=f"{event.family}.{event.name}")
                await asyncio.sleep(1)
                await _best_effort(message.reject(requeue=True))
                return
            # If it were requeued, an outage would use up its deliveries and it would be parked.
            log.warning("left an event to the sweep", type=f"{event.family}.{event.name}", error=type(error).__name__)
        await _best_effort(message.ack())

    async def _put_back(self, queue: Queue, message: AbstractIncomingMessage) -> None:
        """Rejecting it would count as a failed delivery, and twenty of those park a message."""
        if queue.name:
            async with self.channel() as channel:
                await send_again(channel, queue.name, message)

    async def drain(self) -> None:
        """Waits for the handlers that have started."""
        while self._handling:
            await asyncio.wait(self._handling)

    async def close(self) -> None:
        for task in self._handling:
            task.cancel()
        await self.drain()
        await self._disconnect()

    async def _disconnect(self) -> None:
        connection = self._connection
        self._connection = None
        self._exchange = None
        if connection is not None:
            await _best_effort(connection.close())


async def send_again(channel: AbstractChannel, queue: str, message: AbstractIncomingMessage) -> None:
    """Swaps a message for a new copy. That goes to one queue alone, since other subscribers have had theirs."""
    await channel.default_exchange.publish(_persistent(message.body), queue)
    await message.ack()


def _persistent(body: bytes) -> aio_pika.Message:
    return aio_pika.Message(body, content_type=CONTENT_TYPE, delivery_mode=aio_pika.DeliveryMode.PERSISTENT)


async def _best_effort(call: Awaitable[object]) -> None:
    """Makes a call that may be lost without harm, since the broker redelivers what was not settled."""
    with suppress(BrokerUnavailable):
        async with _broker_call():
            await call
