"""Follows each difference from the first table that has it, back to its cause and on to what it reaches."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from services.transform.canaries.compare import Difference, Lens
from services.transform.canaries.proof import Proof, prove
from services.transform.canaries.sides import lens_for, made_from, names_read
from services.transform.canaries.worlds import Change, Earlier, Factor, Origins, Worlds
from shared.canaries.cutting import people_of
from shared.canaries.sources import is_clinical, is_input, rule_of
from shared.definitions.subsamples import Cause, Subsample
from shared.definitions.task import digest_of
from shared.runs.outcome import Table
from shared.runs.selection import downstream, upstream
from shared.sql.quoting import split_name

_PATIENT_COLUMNS = {"patient_id", "person_id", "patient_key", "patient"}
_LEAVES_ROWS_ALONE = {"key", "checks", "freshness", "max_shrink", "incremental", "optional"}


@dataclass
class Charge:
    """A finding in the making."""

    table: str
    cause: Cause
    changes: frozenset[Change]
    difference: Difference
    effect: str
    """A digest of the rows before and after."""
    failure: str | None = None
    follows: list[str] = field(default_factory=list)

    @property
    def signature(self) -> str:
        """The same whenever this change is seen, whatever else has changed beside it."""
        marks = sorted(f"{change.subject} {change.mark or self.effect}" for change in self.changes)
        return digest_of(self.table, self.cause, *marks)


class Inquiry:
    def __init__(self, worlds: Worlds, unwatched: Collection[str], *, thorough: bool) -> None:
        """`unwatched` are tasks. Unless `thorough`, a table with one changed input is taken to follow from it."""
        self._worlds, self._comparer, self._thorough = worlds, worlds.comparer, thorough
        self._old, self._new = old, new = worlds.old, worlds.new
        self._tables = {**old.snapshot.tables, **new.snapshot.tables}
        never_built = [id for id in (*old.snapshot.failed, *old.snapshot.skipped) if not self._logic_mark(id)]
        self._unwatched = {*unwatched, *never_built}
        left_out = {*self._unwatched, *new.snapshot.failed, *new.snapshot.skipped}
        about_patients = {*old.patient_tables(), *new.patient_tables()}
        self.compared = {name for name in about_patients if self._tables[name].task not in left_out}
        self._origins: dict[str, Origins] = {}
        self._charges: dict[Earlier, Charge] = {}

    async def charges(self, subsample: Subsample) -> list[Charge]:
        """In the order in which their tables are built."""
        await self._worlds.separate_identity(subsample)
        differing = {self._tables[name].task for name in sorted(self.compared) if await self._differs(name)}
        old, new = self._old.pipeline, self._new.pipeline
        involved = {id for each in (old, new) for id in upstream(each, differing & each.tasks.keys())}
        for id in [*(id for id in old.tasks if id not in new.tasks), *new.tasks]:
            if id in self._new.snapshot.failed and id not in self._unwatched:
                await self._charge_failure(id)
            elif id in involved and id not in self._unwatched and not id.startswith("acquisition/"):
                await self._examine(id)
        if not any(charge.cause is Cause.IDENTITY for charge in self._charges.values()):
            await self._charge_identity(subsample)
        return list(self._charges.values())

    def _lens(self, name: str) -> Lens:
        return lens_for(name, self._old, self._new)

    async def _differs(self, name: str) -> bool:
        return not await self._comparer.same(self._old.table(name), self._new.table(name), self._lens(name))

    def _logic_mark(self, id: str) -> str | None:
        before, after = (side.pipeline.fingerprints.get(id) for side in (self._old, self._new))
        return None if before == after else f"{before} {after}"

    def _is_on_one_side(self, id: str) -> bool:
        """The task is new or gone, or the baseline could not build it."""
        old = self._old
        return id not in self._new.pipeline.tasks or not any(
            each.task == id for each in old.snapshot.tables.values()
        )

    async def _examine(self, id: str) -> None:
        names = [
            name for name, table in self._tables.items() if table.task == id and await self._differs(name)
        ]
        factors = await self._factors(id) if names else frozenset()
        task = self._new.pipeline.tasks.get(id) or self._old.pipeline.tasks[id]
        for name in sorted(names, key=lambda name: bool(made_from(task, name))):
            proof = await self._prove(id, name, factors)
            origins = {origin for factor in proof.moved for origin in await self._passed_on(factor, name)}
            if proof.unexplained:
                origins.add(Change(Cause.UNEXPLAINED, id, self._new.pipeline.fingerprints[id]))
            origins = self._less_charged(origins, made_from(task, name))
            if name in self.compared:
                origins = await self._charge(id, name, origins, factors, proof)
            self._origins[name] = frozenset(origins)

    def _less_charged(self, origins: set[Change | Earlier], tables: Collection[str]) -> set[Change | Earlier]:
        """A change that one of `tables` has been charged with gives way to that finding."""
        charged = {key: each.changes for key, each in self._charges.items() if key.table in tables}
        return origins.difference(*charged.values()) | {key for key in charged if charged[key] & origins}

    async def _factors(self, id: str) -> frozenset[Factor]:
        """All that could have changed the task's rows."""
        old, new = self._old.pipeline, self._new.pipeline
        if self._is_on_one_side(id):
            return frozenset({Factor("logic", frozenset({Change(Cause.LOGIC, id, self._logic_mark(id))}))})
        factors = await self._input_factors(id)
        if self._logic_mark(id) and new.tasks[id].housekeeping:
            # It has no file. It changes because a task whose pieces it assembles has come or gone.
            come_or_gone = set(old.needs(id)) ^ set(new.needs(id))
            theirs = (self._origins.get(name, ()) for name, each in self._tables.items() if each.task in come_or_gone)
            factors.add(Factor("logic", frozenset(origin for origins in theirs for origin in origins)))
        elif self._logic_mark(id):
            remapped = (await self._worlds.pipeline(logic=False, mappings=True)).fingerprints[id]
            if remapped != old.fingerprints[id]:
                change = Change(Cause.VOCABULARY, id, f"{old.fingerprints[id]} {remapped}")
                factors.add(Factor("mappings", frozenset({change})))
            if remapped != new.fingerprints[id]:
                rewritten = (await self._worlds.pipeline(logic=True, mappings=False)).fingerprints[id]
                mark = f"{old.fingerprints[id]} {rewritten}"
                factors.add(Factor("logic", frozenset({Change(Cause.LOGIC, id, mark)})))
        return frozenset(factors)

    async def _input_factors(self, id: str) -> set[Factor]:
        worlds, same = self._worlds, self._comparer.same
        by_origins: dict[Origins, set[str]] = defaultdict(set)
        by_identity: dict[str, set[str]] = defaultdict(set)
        for name in self._inputs(id):
            before, after = self._old.table(name), self._new.table(name)
            if not is_input(self._tables[name]):
                if name in self._origins or not await same(before, after):
                    by_origins[self._origins.get(name, frozenset())].add(name)
                continue
            if before is None or after is None:
                continue  # only one side's logic can have read it
            if not await same(before, worlds.identity_only.get(name, before)):
                by_identity[split_name(name)[0]].add(name)
            if not await same(before, worlds.data_only.get(name, after)):
                by_origins[frozenset({self._change_in(before, after)})].add(name)
        return {Factor("inputs", origins, frozenset(names)) for origins, names in by_origins.items()} | {
            Factor("identity", frozenset({Change(Cause.IDENTITY, source)}), frozenset(names))
            for source, names in by_identity.items()
        }

    def _inputs(self, id: str) -> list[str]:
        """Of a plan, the tables that the task names. Of any other task that it needs, all."""
        sides = (self._old.pipeline, self._new.pipeline)
        needs = {other for pipeline in sides for other in pipeline.needs(id)}
        named = {name for pipeline in sides for name in names_read(pipeline.tasks[id])}
        reads_unseen = bool(self._new.pipeline.tasks[id].settings.depends_on)
        return [
            name
            for name, table in self._tables.items()
            if table.task in needs
            and (name in named or reads_unseen or not rule_of(self._new.pipeline, name))
        ]

    def _change_in(self, before: Table, after: Table) -> Change:
        rules = [rule_of(side.pipeline, after.name) for side in (self._old, self._new)]
        if rules[1] is None:
            is_lookup = split_name(after.name)[0] == "lookups"
            return Change(Cause.VOCABULARY, after.task, self._logic_mark(after.task) if is_lookup else None)
        if rules[0] and rules[0].model_dump(exclude=_LEAVES_ROWS_ALONE) != rules[1].model_dump(
            exclude=_LEAVES_ROWS_ALONE
        ):
            return Change(Cause.LOGIC, after.task, self._logic_mark(after.task))
        return Change(Cause.SOURCE_DATA, after.name)

    async def _prove(self, id: str, name: str, factors: frozenset[Factor]) -> Proof[Factor]:
        suspects = frozenset(factor for factor in factors if factor.kind == "logic" or _only_follows(factor))
        before, after, lens = self._old.table(name), self._new.table(name), self._lens(name)
        if self._is_on_one_side(id):
            return Proof(factors, unexplained=False)
        if not self._thorough and len(factors) == 1 and all(map(_only_follows, factors)):
            return Proof(factors, unexplained=False)

        async def replay(made: frozenset[Factor], again: int) -> str | None:
            tables = await self._worlds.replay(id, factors, made, again)
            return None if tables is None else await self._comparer.digest(tables.get(name), lens)

        digests = [await self._comparer.digest(table, lens) for table in (before, after)]
        return await prove(factors, suspects, digests[0], digests[1], replay)

    async def _passed_on(self, factor: Factor, name: str) -> Origins:
        """New rows of a reference table, which reach a table that lists such things, are no difference."""
        pipeline, comparer = self._new.pipeline, self._comparer
        if name not in self.compared or not all(
            rule_of(pipeline, each) and not is_clinical(pipeline, each) for each in factor.tables or [name]
        ):
            return factor.origins
        if _PATIENT_COLUMNS.intersection(await comparer.columns(self._tables[name])):
            return factor.origins
        for each in (*factor.tables, name):
            if (await comparer.difference(self._old.table(each), self._new.table(each))).removed:
                return factor.origins
        return frozenset()

    async def _charge(
        self,
        id: str,
        name: str,
        origins: set[Change | Earlier],
        factors: frozenset[Factor],
        proof: Proof[Factor],
    ) -> set[Change | Earlier]:
        """Opens a charge for each cause that first shows here, and gives all that the table answers to."""
        earlier: set[Change | Earlier] = set()
        by_cause: dict[Cause, set[Change]] = defaultdict(set)
        for origin in origins:
            if isinstance(origin, Earlier):
                self._charges[origin].follows.append(name)
                earlier.add(origin)
            else:
                by_cause[origin.cause].add(origin)
        for cause in filter(by_cause.__contains__, Cause):
            own = frozenset(factor for factor in proof.moved if factor.origins & by_cause[cause])
            is_alone = own == proof.moved or not own
            before, after = (None, None) if is_alone else await self._effect_of(id, name, factors, own)
            if not (before and after):
                before, after = self._old.table(name), self._new.table(name)
            await self._open(name, cause, by_cause[cause], before, after, self._lens(name))
        return earlier | {Earlier(name, cause) for cause in by_cause}

    async def _effect_of(
        self, id: str, name: str, factors: frozenset[Factor], own: frozenset[Factor]
    ) -> tuple[Table | None, Table | None]:
        """The table without and with these factors: alone if they move rows alone, else beside the others."""
        for without in (frozenset[Factor](), factors - own):
            builds = [await self._worlds.replay(id, factors, made) for made in (without, without | own)]
            before, after = ((tables or {}).get(name) for tables in builds)
            if before and after and not await self._comparer.same(before, after, self._lens(name)):
                return before, after
        return None, None

    async def _open(
        self,
        name: str,
        cause: Cause,
        changes: set[Change],
        before: Table | None,
        after: Table | None,
        lens: Lens,
    ) -> Charge:
        effect = " ".join([await self._comparer.digest(table, lens) for table in (before, after)])
        difference = await self._comparer.difference(before, after, lens)
        charge = self._charges[Earlier(name, cause)] = Charge(
            name, cause, frozenset(changes), difference, effect
        )
        return charge

    async def _charge_failure(self, id: str) -> None:
        """The task can be built for everyone but not for the subsample, so its tables would go unwatched."""
        pipeline, mark = self._new.pipeline, self._logic_mark(id)
        name = next((each for each in pipeline.tasks[id].produces if not each.startswith("_")), id)
        cause = Cause.LOGIC if mark else Cause.UNEXPLAINED
        change = Change(cause, id, f"fails {mark}")
        charge = await self._open(name, cause, {change}, self._old.table(name), None, Lens())
        charge.failure, stopped = self._new.snapshot.failed[id], downstream(pipeline, [id]) - {id}
        charge.follows = [
            name for name, table in self._tables.items() if table.task in stopped and table.is_public
        ]

    async def _charge_identity(self, subsample: Subsample) -> None:
        """People changed keys, and no table shows it yet. Every later comparison depends on who they are."""
        for source, change in self._worlds.reshuffles.items():
            if change.moved_keys:
                script, people = subsample.identities[source], people_of(source)
                name = next((script.name_of(each) for each in script.reads), source)
                before, after = self._old.table(people), self._new.table(people)
                lens = Lens(("patient_key",), frozenset({"found"}))
                await self._open(name, Cause.IDENTITY, {Change(Cause.IDENTITY, source)}, before, after, lens)


def _only_follows(factor: Factor) -> bool:
    return bool(factor.origins) and all(isinstance(origin, Earlier) for origin in factor.origins)
