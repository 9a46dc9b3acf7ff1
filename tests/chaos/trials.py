"""One trial: work is started and held, a fault lands on it, and the promises are checked."""

import asyncio
import signal
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from random import Random

from tests.chaos.arena import Broken, open_arena, until
from tests.chaos.faults import FAULTS, Fault, Strike
from tests.chaos.moments import QUERYING
from tests.chaos.work import Export, Night, write_project

RESTART_SECONDS = 30
# The first of a round are one of each kind.
_ROUND = [(fault, nth) for nth in range(4) for fault in FAULTS.values() if nth < fault.share]


@dataclass(frozen=True)
class Trial:
    seed: int
    fault: Fault
    moment: object

    @classmethod
    def of(cls, seed):
        """Consecutive seeds go through the kinds of fault, and each kind through its moments."""
        rounds, place = divmod(seed, len(_ROUND))
        fault, nth = _ROUND[place]
        return cls(seed, fault, fault.moments[(rounds * fault.share + nth) % len(fault.moments)])

    def __str__(self):
        return f"seed {self.seed}: {self.fault.name} while {self.moment.name}"


class Suite:
    def __init__(self, arena, works):
        self._arena, self._works = arena, works

    async def run(self, trial):
        """Gives how many attempts were lost to the fault."""
        arena, work, random = self._arena, self._works[trial.moment.work], Random(trial.seed)
        async with self._held(trial.moment, work, random) as (victim, release):
            await trial.fault.strike(Strike(arena, work, trial.moment, victim, release, random))
        await self._judge(work)
        lost = "select count(*) from attempts where run = $1 and state = 'interrupted'"
        return await arena.control.value(lost, work.id)

    async def time_restart(self):
        """With default settings: the seconds from a worker's death until its task is running again."""
        arena, work = self._arena, self._works[Night]
        await arena.restart_services(quick=False)
        async with self._held(QUERYING, work, Random(0)) as (victim, release):
            await victim.signal(signal.SIGKILL)
            died = time.monotonic()
            await release()
            arena.replace_the_dead()
            again = "select true from attempts where run = $1 and number = 2"
            await until("a second attempt", lambda: arena.control.value(again, work.id))
            seconds = time.monotonic() - died
        await self._judge(work)
        return seconds

    async def recover(self):
        """After a failure, so that the next trial is judged by itself."""
        await asyncio.to_thread(self._arena.stack.postgres.start)
        await asyncio.to_thread(self._arena.stack.rabbitmq.start)
        await self._arena.restart_services(quick=True)
        for work in self._works.values():
            await work.finish()

    @asynccontextmanager
    async def _held(self, moment, work, random):
        async with moment.hold(work, random) as held:
            await work.start()
            victim = await held.reached()
            if not await work.is_under_way():
                raise Broken("the work had ended before the fault could land")
            yield victim, held.release

    async def _judge(self, work):
        await work.finish()
        await work.check_nothing_is_left()
        await work.check()


@asynccontextmanager
async def open_suite(home, trials):
    """With only the services that these trials need, and what undisturbed work gives."""
    kinds = {Night, *(trial.moment.work for trial in trials)}
    services = ["scheduler", "acquisition", "transform", "alerts", *(["export"] if Export in kinds else [])]
    async with open_arena(home, services) as arena:
        project = await asyncio.to_thread(write_project, arena)
        works = {kind: kind(arena, project) for kind in kinds}
        for work in works.values():
            await work.set_up()
        yield Suite(arena, works)
