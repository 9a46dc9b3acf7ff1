"""The points at which work is held still, so that a fault lands exactly there.

Each is entered before the work starts. `reached` waits for it, and gives the process that is in the middle of it.
"""

import re
import signal
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tests.chaos.arena import SLOTS, until
from tests.chaos.wire import Snag
from tests.chaos.work import LATCH, WARDS, Export, Night


@dataclass(frozen=True)
class Held:
    reached: object
    release: object
    """Takes whether a message that was held back still reaches its server. It may be called again."""


async def _latest_worker(work, stage="%"):
    worker = await work.control.value(
        "select worker from attempts where run = $1 and task like $2 and finished_at is null order by started_at desc",
        *(work.id, f"{stage}/%"),
    )
    pid = int(worker.rpartition(":")[2])
    return next(each for each in work.arena.replicas if each.daemon.process.pid == pid)


@dataclass(frozen=True)
class Sending:
    """A process has sent a message that fits the pattern, one of the first `among`, and it has not arrived."""

    name: str
    wire: str
    pattern: bytes
    among: int = 1
    work: type = Night
    takes_the_next: bool = False

    @asynccontextmanager
    async def hold(self, work, random):
        wire = work.arena.wires[self.wire]
        snag = wire.snag = Snag(re.compile(self.pattern, re.DOTALL), random.randrange(self.among), self.takes_the_next)

        async def is_caught():
            return snag.caught.is_set()

        async def reached():
            await until(f"the moment {self.name}", is_caught)
            port = snag.client.get_extra_info("peername")[1]
            sender = next((each for each in work.arena.replicas if each.uses_port(port)), None)
            return sender or await _latest_worker(work)  # whose child it was

        async def release(arrives=True):
            wire.snag = None
            if not snag.arrives.done():
                snag.arrives.set_result(arrives)

        try:
            yield Held(reached, release)
        finally:
            await release()


class Querying:
    """Every slot of both transform workers is running a query, and more tasks are in the queue."""

    name, wire, work = "querying", "postgres", Night
    SESSIONS = f"select pid from pg_locks where locktype = 'advisory' and objid = {LATCH} and not granted"

    @asynccontextmanager
    async def hold(self, work, _random):
        latch = await work.warehouse.connect()
        await latch.execute(f"select pg_advisory_lock({LATCH})")

        async def is_full():
            return len(await work.warehouse.column(self.SESSIONS)) >= 2 * SLOTS

        async def reached():
            await until(f"the moment {self.name}", is_full)
            return await _latest_worker(work, "transformers")

        async def release(_arrives=True):
            latch.terminate()

        try:
            yield Held(reached, release)
        finally:
            await release()


class Tidying:
    """A worker holds the lock on tidying, which comes round by itself while the run is kept querying."""

    name, wire, work = "tidying", "postgres", Night
    _DELETING = Sending(name, wire, rb"delete from nightrounds\.receipts")

    @asynccontextmanager
    async def hold(self, work, random):
        async with QUERYING.hold(work, random) as querying, self._DELETING.hold(work, random) as deleting:

            async def reached():
                await querying.reached()
                return await deleting.reached()

            async def release(arrives=True):
                await deleting.release(arrives)
                await querying.release()

            yield Held(reached, release)


class Mailing:
    """An alerts worker has claimed the run's alert, and is waiting for the mail server's greeting."""

    name, wire, work = "mailing", "postgres", Night

    @asynccontextmanager
    async def hold(self, work, _random):
        catcher, port = work.arena.stack.mail.daemon.process, work.arena.stack.mail.memory.port("port")
        catcher.send_signal(signal.SIGSTOP)

        async def sender():
            alerts = [each for each in work.arena.replicas if each.service == "alerts"]
            return next((each for each in alerts if each.uses_port(port)), None)

        async def release(_arrives=True):
            catcher.send_signal(signal.SIGCONT)

        try:
            yield Held(lambda: until(f"the moment {self.name}", sender), release)
        finally:
            await release()


QUERYING = Querying()
SWAPPING = Sending("swapping", "postgres", rb"alter view nr_views\.gate")
RECORDING = Sending("recording-release", "postgres", rb"insert into nightrounds\.release_tables")
PLANNING = Sending("planning-views", "postgres", rb"from nightrounds\.warehouse for update.", among=2)
PUBLISHED = Sending("reporting-publish", "postgres", rb"^(?=.*task\.succeeded\.)(?=.*publish/release)")
# Sealed and not committed. It has made the schema, so the other tasks wait for this transaction.
SEALED = Sending("sealing", "postgres", rb'_custom", "name"', takes_the_next=True)
COMMITTING = Sending("committing", "postgres", rb"^Q....commit\0", among=WARDS)
ANNOUNCING_END = Sending("announcing-end", "rabbitmq", rb"task\.succeeded\.", among=WARDS)
ANNOUNCING_TASK = Sending("announcing-task", "rabbitmq", rb"task\.queued\.\w+\.[a-z]", among=4)
COPYING_REPLICA = Sending("copying-replica", "source", rb"BASE_BACKUP", work=Export)
DELIVERING = Sending("delivering", "postgres", rb"export\.delivered\.", work=Export)

OF_A_WORKER = (
    QUERYING,
    SEALED,
    SWAPPING,
    COPYING_REPLICA,
    Sending("reporting", "postgres", rb"task\.succeeded\.", among=WARDS + 4),
    Sending("loading", "postgres", rb"PGCOPY", among=2),
    RECORDING,
    Sending("claiming", "postgres", rb"task\.started\.", among=WARDS + 4),
    Mailing(),
    Tidying(),
    DELIVERING,
    COMMITTING,
    PUBLISHED,
    ANNOUNCING_END,
    Sending("reading-source", "source", rb"COPY \(", among=2),
    Sending("beginning", "postgres", rb"nightrounds\.begin_build", among=WARDS),
    PLANNING,
    Sending("reporting-part", "postgres", rb"task\.succeeded\.", among=6, work=Export),
    Sending("claiming-part", "postgres", rb"task\.started\.", among=6, work=Export),
    Sending("preparing-seal", "postgres", rb"nightrounds\.seal_build", among=WARDS),
)
OF_A_SCHEDULER = (
    Sending("queueing", "postgres", rb"task\.queued\.", among=6),
    Sending("starting", "postgres", rb"run\.started\."),
    Sending("concluding", "postgres", rb"run\.partial\."),
    ANNOUNCING_TASK,
    Sending("queueing-part", "postgres", rb"task\.queued\.", among=6, work=Export),
)
MOMENTS = {moment.name: moment for moment in (*OF_A_WORKER, *OF_A_SCHEDULER)}
