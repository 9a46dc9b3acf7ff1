"""Runs one arrow: writes its rows once, accounts for each, and sets the rejected ones aside.

The arrow's query fills one scratch table, the rejected rows included. One pass groups that table
into a small tally, from which all the counts come. Then the rejects are moved out, and what is left
becomes a piece of a CDM table.
"""

import json
from collections import Counter
from dataclasses import dataclass, field

from services.transform.omop.arrow_query import ArrowQuery, compile_arrow
from services.transform.omop.ids import IndexMapField
from services.transform.omop.pieces import attempt, failures_at
from services.transform.omop.workspace import Workspace
from shared.base.queries import read_query
from shared.omop.arrows import Arrow
from shared.omop.notes import PieceNotes
from shared.omop.reports import ArrowCount
from shared.omop.rules import Function
from shared.omop.spec import EVENTS, STEM, stem_names, target_tables
from shared.runs.outcome import TaskFailed
from shared.runs.states import Reason
from shared.sql.quoting import ident, idents, literal

_DELETE_COPIES = read_query(__file__, "delete_copies")


async def run_arrow(workspace: Workspace, arrow: Arrow, source_rows: int) -> ArrowCount:
    return await _ArrowRun(workspace, arrow, source_rows).run()


@dataclass
class _RowTotals:
    rejected_by_reason: Counter[str] = field(default_factory=Counter)
    written_by_table: Counter[str] = field(default_factory=Counter)
    unmapped: int = 0


class _ArrowRun:
    def __init__(self, workspace: Workspace, arrow: Arrow, source_rows: int) -> None:
        self._workspace = workspace
        self._build = workspace.build
        self._arrow = arrow
        self._source_rows = source_rows
        self._rows = workspace.pieces.scratch()
        self._tally = workspace.pieces.scratch()

    async def run(self) -> ArrowCount:
        ids = self._workspace.ids
        index_maps = await self._open_index_maps()
        query, row_count = await self._write_rows(index_maps)
        for sequence in set(query.sequences.values()):
            ids.advance(sequence, ids.position(sequence) + row_count)

        await self._make_tally(query)
        added = await self._settle_several_targets(query, has_index_map=bool(index_maps))
        totals = await self._read_totals(query)
        if totals.rejected_by_reason:
            await self._set_rejects_aside()
        await self._record_codes(query)
        for name, key in query.keys.items():
            await ids.record(index_maps[name], f"select {key}, {ident(name)} from {self._rows}")

        if self._arrow.target == STEM:
            await self._split_stem(query, totals.written_by_table)
        else:
            await self._keep_as_piece(query, totals.written_by_table.total())
        return self._account(totals, added)

    def _account(self, totals: _RowTotals, added: int) -> ArrowCount:
        arrow = self._arrow
        read = self._source_rows
        rejected = totals.rejected_by_reason.total()
        written = totals.written_by_table.total()
        return ArrowCount(
            source=arrow.source,
            target=arrow.target,
            read=read,
            filtered=read + added - rejected - written,
            rejected=rejected,
            written=written,
            added=added,
            unmapped=totals.unmapped,
            reasons=dict(totals.rejected_by_reason.most_common()),
            tables=dict(sorted(totals.written_by_table.items())),
        )

    async def _open_index_maps(self) -> dict[str, IndexMapField]:
        ids = self._workspace.ids
        by_field = {}
        for name, rule in self._arrow.fields.items():
            for call in rule.expression.calls(Function.STORE_INDEX_MAP):
                sequence_call = next(rule.expression.calls(Function.STORE_SEQUENCE), None)
                sequence = sequence_call.name().lower() if sequence_call else None
                by_field[name] = await ids.open_index_map(rule, call.name().lower(), sequence)
        return by_field

    async def _write_rows(self, index_maps: dict[str, IndexMapField]) -> tuple[ArrowQuery, int]:
        """Runs the arrow's query, with guards only if it needs them. Returns it and its row count."""
        workspace, arrow = self._workspace, self._arrow
        create = f"create table {self._rows} as "
        if arrow.place.label not in workspace.guarded_last_time:
            query = await compile_arrow(workspace, arrow, index_maps, use_guards=False)
            with failures_at(arrow.place):
                row_count = await attempt(self._build, create + query.sql)
            if row_count is not None:
                return query, row_count
        query = await compile_arrow(workspace, arrow, index_maps, use_guards=True)
        if query.is_guarded:
            workspace.guarded_arrows.append(arrow.place.label)
        with failures_at(arrow.place):
            return query, await self._build.execute(create + query.sql)

    async def _make_tally(self, query: ArrowQuery) -> None:
        """Counts the rows by fault, table and code, in one pass."""
        groups = ["_fault", f"{query.table} as _table", "_several"]
        for number, each in enumerate(query.codes):
            unmapped = f"{each.code} is not null and coalesce({ident(each.field)}, 0) = 0"
            groups += [
                f"{each.lookup} as _lookup{number}",
                f"{each.code} as _code{number}",
                f"{unmapped} as _unmapped{number}",
            ]
        # The planner expects about as many groups as rows, and would sort them all.
        await self._build.execute("set local enable_sort = off")
        await self._build.execute(
            f"create table {self._tally} as"
            f" select {', '.join(groups)}, min(_description) as _description, count(*) as _rows from {self._rows}"
            f" group by {', '.join(str(number + 1) for number in range(len(groups)))}"
        )
        await self._build.execute("set local enable_sort = on")

    async def _read_totals(self, query: ArrowQuery) -> _RowTotals:
        flags = [f"_unmapped{number}" for number in range(len(query.codes))]
        any_unmapped = " or ".join(flags) or "false"
        groups = await self._build.fetch(
            f"select _fault, _table, {any_unmapped}, sum(_rows)::bigint from {self._tally} group by 1, 2, 3"
        )
        totals = _RowTotals()
        for fault, table, is_unmapped, rows in groups:
            if fault:
                totals.rejected_by_reason[fault] += rows
                continue
            totals.written_by_table[table] += rows
            if is_unmapped:
                totals.unmapped += rows
        return totals

    async def _settle_several_targets(self, query: ArrowQuery, has_index_map: bool) -> int:
        """Counts the rows added by codes with several targets, and fails where none may be added."""
        build, arrow = self._build, self._arrow
        has_several = (await build.fetch(f"select bool_or(_several) from {self._tally}"))[0][0]
        if not has_several:
            return 0
        await self._delete_copies(query)
        further = f"select count(*) - 1 as n from {self._rows} where _several group by _row"
        added: int = (await build.fetch(f"select coalesce(sum(n), 0)::bigint from ({further}) each"))[0][0]
        if added and (has_index_map or arrow.target not in (STEM, *EVENTS)):
            doubled = f"select _row from {self._rows} where _several group by _row having count(*) > 1"
            await build.keep_rows("several targets", f"select * from {self._rows} where _row in ({doubled})")
            where = "whose rows have an index map" if has_index_map else "that holds no events"
            message = f"a code has several targets, which would repeat a row ({added:,} in all) in a table {where}"
            raise TaskFailed(Reason.CONTRACT, arrow.place.problem(message))
        return added

    async def _delete_copies(self, query: ArrowQuery) -> None:
        """A lookup is a join, so it multiplies a row even where the rule does not use its result."""
        values = [name for name in self._arrow.fields if name not in query.sequences]
        statement = _DELETE_COPIES.format(
            rows=self._rows,
            same=idents(["_row", "_fault", *values]),
            lowest_id=idents([*query.sequences, "_row"]),
        )
        deleted = await self._build.execute(statement)
        if deleted:
            await self._build.execute(f"drop table {self._tally}")
            await self._make_tally(query)

    async def _set_rejects_aside(self) -> None:
        build, arrow = self._build, self._arrow
        source_row = "null"
        if arrow.source:
            source = build.relations[arrow.source]
            source_row = f"(select to_jsonb(_source.*) from {source} _source where ctid = gone._row)"
        move = (
            f"with gone as (delete from {self._rows} where _fault is not null returning _row, _fault)"
            f" insert into {self._workspace.rejects} select $1, $2, $3, _fault, {source_row} from gone"
        )
        await build.execute(move, build.job.task.name, arrow.source, arrow.target)

    async def _record_codes(self, query: ArrowQuery) -> None:
        """Records the unmapped codes, and all that VocabMap looked up, which a new vocabulary may move."""
        for number, each in enumerate(query.codes):
            listed = f"_unmapped{number} and {each.is_first}"
            # `code_description` describes the code of the first field that has one.
            description = "min(_description)" if each.field == query.codes[0].field else "null"
            insert = (
                f"insert into {self._workspace.codes}"
                f" select $1, _table, coalesce($2::text::jsonb ->> _table, $3), $4,"
                f" _lookup{number}, _code{number}, {description}, {listed}, sum(_rows)"
                f" from {self._tally} where _fault is null and _code{number} is not null"
                f" and ({listed} or {each.function is Function.VOCAB_MAP})"
                f" group by _table, _lookup{number}, _code{number}, _unmapped{number}"
            )
            own_names = json.dumps(self._own_names(each.field))
            await self._build.execute(insert, self._build.job.task.name, own_names, each.field, each.function.value)

    def _own_names(self, stem_field: str) -> dict[str, str]:
        """What each event table calls a field of the stem table. It is empty for any other arrow."""
        if self._arrow.target != STEM:
            return {}
        tables = target_tables(self._workspace.step.omop.version)
        return {
            table: own
            for table in EVENTS
            for own, stem in stem_names(tables[table], self._arrow.fields).items()
            if stem == stem_field
        }

    async def _keep_as_piece(self, query: ArrowQuery, rows: int) -> None:
        columns = await self._build.columns(self._rows)
        drop_working_columns = ", ".join(f"drop {name}" for name in columns if name not in self._arrow.fields)
        await self._build.execute(f"alter table {self._rows} {drop_working_columns}")
        await self._add_piece(self._rows, self._arrow.target, rows, [*query.sequences, *self._arrow.counted_ids])

    async def _split_stem(self, query: ArrowQuery, rows_by_table: Counter[str]) -> None:
        """Makes a piece for each event table that got rows, with that table's own field names."""
        tables = target_tables(self._workspace.step.omop.version)
        given = self._arrow.fields
        for name, rows in sorted(rows_by_table.items()):
            table = tables[name]
            piece = self._workspace.pieces.scratch()
            names = {own: stem for own, stem in stem_names(table, given).items() if stem in given}
            columns = ", ".join(
                f"{ident(stem)}::{table.fields[own].type} as {ident(own)}" for own, stem in names.items()
            )
            with failures_at(self._arrow.place):
                await self._build.execute(
                    f"create table {piece} as select {columns} from {self._rows} where _table = {literal(name)}"
                )
            unstable_ids = [own for own, stem in names.items() if stem in {*query.sequences, *self._arrow.counted_ids}]
            await self._add_piece(piece, name, rows, unstable_ids)
        await self._build.execute(f"drop table {self._rows}")

    async def _add_piece(self, relation: str, table: str, rows: int, unstable_ids: list[str]) -> None:
        if table in self._workspace.step.plan.queried_tables:
            await self._build.analyze(relation)
        notes = PieceNotes(table=table, unstable_ids=tuple(unstable_ids))
        self._workspace.pieces.add(relation, table, rows, notes)
