"""Each kind of fault. It strikes while the work is held, releases the work, and mends what it broke."""

import asyncio
import signal
from dataclasses import dataclass
from random import Random

import aio_pika

from shared.events.models import EXCHANGE
from shared.events.topology import MAIL, SCHEDULER, STAGE_QUEUES, TIDY
from tests.chaos import moments as at
from tests.chaos.arena import LEASE, Arena, Broken, Replica, until
from tests.chaos.work import Work, expect


@dataclass(frozen=True)
class Strike:
    arena: Arena
    work: Work
    moment: object
    victim: Replica
    release: object
    random: Random

    def heads(self):
        return self.random.random() < 0.5


async def kill(strike):
    await strike.victim.signal(signal.SIGKILL)
    await strike.release(strike.heads())
    strike.arena.replace_the_dead()


async def freeze(strike):
    """It wakes soon after its lease has run out, or only when the work has ended without it."""
    holds_a_lock = strike.moment in (at.SEALED, at.RECORDING, at.SWAPPING)  # which waking would release
    wakes_early = strike.random.random() < 0.3 and not holds_a_lock
    await strike.victim.signal(signal.SIGSTOP)
    past_the_lease = asyncio.create_task(asyncio.sleep(LEASE + 1))
    try:
        if strike.moment is not at.SEALED:  # there it froze before it could send its commit
            await strike.release()
        if not wakes_early:
            await strike.work.finish()
            await strike.work.check()
        await past_the_lease
    finally:
        await strike.victim.signal(signal.SIGCONT)


async def drain(strike):
    async def is_draining():
        return strike.victim.daemon.log.read_text().count('"draining"') > drained

    async def has_left():
        return strike.victim.daemon.process is None

    drained = strike.victim.daemon.log.read_text().count('"draining"')
    await strike.victim.signal(signal.SIGTERM)
    await until("the worker to begin draining", is_draining)
    await strike.release()
    await until("the worker to leave", has_left)
    expect("it finished what it had in hand", strike.victim.is_idle, True)
    strike.arena.replace_the_dead()


async def _restart(strike, server):
    """After a clean stop, or a crash."""
    await asyncio.to_thread(server.stop if strike.heads() else lambda: server.daemon.stop(signal.SIGKILL))
    await strike.release()
    await asyncio.to_thread(server.start)


async def restart_rabbitmq(strike):
    await _restart(strike, strike.arena.stack.rabbitmq)


async def restart_postgres(strike):
    await _restart(strike, strike.arena.stack.postgres)


async def wipe_queues(strike):
    async with strike.arena.channel() as channel:
        if strike.heads():
            await channel.exchange_delete(EXCHANGE)
        for queue in (SCHEDULER, MAIL, TIDY, *STAGE_QUEUES.values()):
            await channel.queue_delete(queue.name)
    await strike.release()


async def repeat_and_reorder(strike):
    """The events of this run and the last come again, shuffled: ahead of a held one, during the run, and after."""

    async def replay():
        told = "select routing_key, body from events where run >= $1 order by id"
        events = await strike.arena.control.rows(told, strike.work.id - 1)
        strike.random.shuffle(events)
        await asyncio.gather(
            *(exchange.publish(aio_pika.Message(body.encode()), key, mandatory=False) for key, body in events)
        )

    async with strike.arena.channel() as channel:
        exchange = await channel.get_exchange(EXCHANGE)
        await replay()
        await strike.release()
        for _ in range(5):
            await replay()
        await strike.work.finish()
        await replay()


async def cut_connections(strike):
    """All of them to one server. The held message is lost, or it arrives and its answer is lost."""
    strike.arena.wires[strike.moment.wire].cut()
    await strike.release(strike.heads())


async def take_smtp_down(strike):
    async def both_have_bounced():
        tried = "select count(*) = 2 from mail where strpos(id, $1) > 0 and tries > 1 and sent_at is null"
        return await strike.arena.control.value(tried, strike.work.build)

    await asyncio.to_thread(strike.arena.stack.mail.stop)
    try:
        await strike.release()
        await strike.work.finish()
        await until("both letters to be tried again", both_have_bounced)
    finally:
        await asyncio.to_thread(strike.arena.stack.mail.start)


async def outlast_acknowledgement(strike):
    log, warehouse = strike.arena.stack.rabbitmq.daemon.log, strike.work.warehouse
    before, queries = log.stat().st_size, await warehouse.column(at.QUERYING.SESSIONS)

    async def has_timed_out():
        return log.read_bytes()[before:].count(b"precondition_failed: delivery acknowledgement") >= 2

    await until("RabbitMQ to close both workers' channels", has_timed_out)
    await strike.arena.await_consumers()
    if set(queries).isdisjoint(await warehouse.column(at.QUERYING.SESSIONS)):
        raise Broken("losing the channel ended the queries")
    await strike.release()


@dataclass(frozen=True)
class Fault:
    name: str
    strike: object
    moments: tuple
    share: int = 1
    """Of every twenty faults."""


_ANYWHERE = (at.QUERYING, at.ANNOUNCING_TASK, at.ANNOUNCING_END, at.COPYING_REPLICA, at.SWAPPING)
_PUBLISHING = (at.SWAPPING, at.ANNOUNCING_END, at.RECORDING, at.ANNOUNCING_TASK, at.PUBLISHED, at.PLANNING)
_CUTS = (*_PUBLISHING, at.COMMITTING, at.DELIVERING, at.COPYING_REPLICA, at.MOMENTS["reading-source"])
_RESTARTS = (*_ANYWHERE, at.COMMITTING, at.PUBLISHED, at.DELIVERING, *at.OF_A_SCHEDULER[:2])
FAULTS = {
    fault.name: fault
    for fault in (
        Fault("kill-worker", kill, at.OF_A_WORKER, share=4),
        Fault("freeze-worker", freeze, at.OF_A_WORKER, share=4),
        Fault("drain-worker", drain, at.OF_A_WORKER),
        Fault("kill-scheduler", kill, at.OF_A_SCHEDULER),
        Fault("freeze-scheduler", freeze, at.OF_A_SCHEDULER),
        Fault("restart-rabbitmq", restart_rabbitmq, _ANYWHERE),
        Fault("restart-postgres", restart_postgres, _RESTARTS, share=2),
        Fault("wipe-queues", wipe_queues, _ANYWHERE),
        Fault("repeat-and-reorder", repeat_and_reorder, _ANYWHERE),
        Fault("cut-connections", cut_connections, _CUTS, share=2),
        Fault("smtp-down", take_smtp_down, (at.QUERYING, at.SWAPPING, at.PUBLISHED)),
        Fault("outlast-acknowledgement", outlast_acknowledgement, (at.QUERYING,)),
    )
}
