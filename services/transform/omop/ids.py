"""Gives rows their OMOP ids, and keeps those ids the same from night to night.

The CDM is rebuilt by every run, so its tables remember nothing. The memory is the index map: pairs
of a source key and an id, in `nightrounds.index_maps`, to which pairs are only ever added. A field
whose rule is StoreIndexMap goes through three stages:

1. `open_index_map` copies the remembered pairs to a scratch table, and finds the last id given out.
2. The arrow's query joins each row's key to that copy. A known key gets its old id back. New keys
   are numbered from above the last id, in key order, unless the rule gives the id itself.
3. `record` checks the pairs that were written, and adds the new ones to the index map.

A key that leaves the source stays in the map. So it has the same id if it comes back, and no other
key can be given that id meanwhile.

Only prod adds to an index map. Other targets read it, and number new keys from above
SCRATCH_IDS_FROM, far from prod's ids. A bare StoreSequence remembers nothing: it counts the rows
of this run, so its ids shift when rows come and go.
"""

from dataclasses import dataclass

from services.transform.omop.pieces import Pieces, attempt, failures_at, tables_with_notes, union
from shared.base.queries import read_query
from shared.omop.arrows import Rule
from shared.omop.identity import SCRATCH_IDS_FROM, UNMAPPED_IDS_FROM, writes_index_maps
from shared.omop.notes import CodesNotes, IndexMapNotes
from shared.runs.outcome import TaskFailed
from shared.runs.states import Reason

_IDS_PER_BATCH = 200_000
_REUSED_IDS = read_query(__file__, "reused_ids")


@dataclass(frozen=True)
class IndexMapField:
    """A field whose rule is StoreIndexMap."""

    rule: Rule
    index_map: str
    sequence: str | None
    """The sequence that numbers new keys, or None if the rule gives the id itself."""
    remembered: str
    """A scratch table that holds the index map as it stood before this arrow."""
    last_id: int
    """New keys are numbered from above this."""


class IdAllocator:
    """The sequences and index maps of one step in one run."""

    def __init__(self, pieces: Pieces, mapped_sequences: frozenset[str]) -> None:
        self._pieces = pieces
        self._build = pieces.build
        self._mapped_sequences = mapped_sequences
        self._secret = self._build.job.warehouse.roles.secret
        self._writes_index_maps = writes_index_maps(self._build.job.request)
        self.positions: dict[str, int] = {}
        """How far this run has counted the ids that no index map keeps. Later steps go on from here."""
        for table in self._build.job.inputs.values():
            if notes := CodesNotes.on(table):
                for counter, position in notes.positions.items():
                    self.advance(counter, position)

    def advance(self, counter: str, position: int) -> None:
        self.positions[counter] = max(position, self.positions.get(counter, 0))

    def position(self, sequence: str) -> int:
        """The number above which a bare StoreSequence numbers its next rows."""
        # Remembered ids grow upwards from 0 night after night, so bare ones start well clear of them.
        start = UNMAPPED_IDS_FROM if sequence in self._mapped_sequences else 0
        return self.positions.get(sequence, start)

    def pairs_of_this_run(self, index_map: str) -> str:
        """A subquery of the keys and ids of the rows written so far, which GetCDMTableId reads."""
        tables = tables_with_notes(self._build, IndexMapNotes, index_map=index_map)
        return union(self._build, tables, {"key": "text", "id": "bigint"})

    async def open_index_map(self, rule: Rule, index_map: str, sequence: str | None) -> IndexMapField:
        """Copies what the map remembers. In a build of a few patients, `recall` fills the copy later."""
        build = self._build
        remembered = self._pieces.scratch()
        await build.execute(f"create table {remembered} (key text, id bigint)")
        if build.job.request.is_full_build:
            await self._copy(index_map, remembered)
        if self._writes_index_maps:
            # One sequence can feed several maps, and one map can hold ids from elsewhere.
            highest = f"select greatest(nightrounds.last_id($1, $2), max(id), 0) from {remembered}"
            last_id = (await build.fetch(highest, self._secret, sequence))[0][0]
        else:
            build.unrepeatable = "gives out ids that are not production's"
            counters = _scratch_counters(index_map, sequence)
            last_id = max(self.positions.get(counter, SCRATCH_IDS_FROM) for counter in counters)
        return IndexMapField(rule, index_map, sequence, remembered, last_id)

    async def recall(self, field: IndexMapField, keys_query: str) -> None:
        """In a build of a few patients, copies only the keys that the query gives, and not millions."""
        build = self._build
        wanted = self._pieces.scratch()
        if build.job.request.is_full_build:
            return
        with failures_at(field.rule.place):
            found = await attempt(build, f"create table {wanted} (key) as {keys_query}")
        await build.execute(f"truncate {field.remembered}")
        # If a bad value made the query fail, the keys are unknown and the whole map is copied.
        keys_table = None if found is None else wanted
        await self._copy(field.index_map, field.remembered, keys_table)

    async def _copy(self, index_map: str, into: str, keys_table: str | None = None) -> None:
        # This statement holds the secret, so no user's rule may run in it. Hence a table of keys.
        only = f", array(select key from {keys_table})" if keys_table else ""
        copy = f"insert into {into} select * from nightrounds.read_index_map($1, $2{only})"
        await self._build.execute(copy, self._secret, index_map)
        await self._build.analyze(into)

    async def record(self, field: IndexMapField, pairs_query: str) -> None:
        """Checks the keys and ids of the rows that an arrow wrote. In prod, remembers the new ones."""
        build = self._build
        written = self._pieces.scratch()
        rows = await build.execute(f"create table {written} (key, id) as {pairs_query}")
        await build.analyze(written)
        self._pieces.add(written, "ids", rows, IndexMapNotes(index_map=field.index_map))

        this_run = self.pairs_of_this_run(field.index_map)
        repeated = f"select key from {this_run} ids group by key having count(*) > 1"
        await self._require_none(field, repeated, "repeated keys", "are repeated, and each may have only one row")
        is_remembered = f"exists (select from {field.remembered} where key = ids.key)"
        new = f"select * from {written} ids where not {is_remembered}"
        if field.sequence is None:
            reused = _REUSED_IDS.format(new=new, remembered=field.remembered)
            await self._require_none(field, reused, "reused ids", "are given an id that another key has, or had")

        if self._writes_index_maps:
            await self._remember(field, new)
        elif field.sequence:
            highest = f"select greatest(max(id), {field.last_id}) from {written}"
            last_id = (await build.fetch(highest))[0][0]
            for counter in _scratch_counters(field.index_map, field.sequence):
                self.advance(counter, last_id)

    async def _remember(self, field: IndexMapField, new_pairs: str) -> None:
        """Adds pairs to the index map for good, and moves its sequence past their ids."""
        statement = (
            "select nightrounds.remember_ids($1, $2, $3, array_agg(key), array_agg(id))"
            f" from (select *, row_number() over () / {_IDS_PER_BATCH} as batch from ({new_pairs}) new) numbered"
            " group by batch"
        )
        await self._build.execute(statement, self._secret, field.index_map, field.sequence)

    async def _require_none(self, field: IndexMapField, keys_query: str, label: str, fault: str) -> None:
        """Fails the step if the query finds any key, and keeps those keys as evidence."""
        found = (await self._build.fetch(f"select count(*) from ({keys_query}) found"))[0][0]
        if found:
            await self._build.keep_rows(label, keys_query)
            message = f'{found:,} of the keys of the index map "{field.index_map}" {fault}'
            raise TaskFailed(Reason.CONTRACT, field.rule.place.problem(message))


def _scratch_counters(index_map: str, sequence: str | None) -> tuple[str, str]:
    """Outside prod, these two counters stand in for the map's highest id and the sequence's last."""
    return f"scratch ids of @{index_map}", f"scratch ids of {sequence}"
