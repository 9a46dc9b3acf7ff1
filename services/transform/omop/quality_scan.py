"""Writes the queries that count many quality checks at once: one over a table's rows, and one over its codes.

Each concept in use is looked up once, by index, so the cost does not grow with the vocabulary.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from shared.omop.checks import DEATH, Check, Level, coded_fields, refers_to_vocabulary
from shared.omop.spec import CdmTable
from shared.sql.quoting import ident, idents
from shared.warehouse.build import Build

_BORN = """coalesce(birth_datetime::date, case when year_of_birth between 1 and 9999 then (
    make_date(year_of_birth, 1, 1) + make_interval(months => least(greatest(month_of_birth, 1), 12) - 1,
        days => least(greatest(day_of_birth, 1), 31) - 1)
)::date end)"""
_JOINED_COLUMNS = {
    "person": "id, born",
    "visit_occurrence": "visit_occurrence_id as id, visit_start_date as first, visit_end_date as last",
    DEATH: "person_id as id, death_date as day",
}
_NO_ROW = "select null::bigint as id, null::date as born, null::date as first, null::date as last, null::date as day"
"""Stands in for a join that can match nothing. The planner folds it into the conditions, and joins nothing."""
_CONCEPT_TRAITS = dict.fromkeys(["domain_id", "concept_class_id", "standard_concept", "invalid_reason"], "varchar")


async def work_out_births(build: Build) -> None:
    """Makes the table that scans join in the place of `person`, so that a birth date is worked out only once.

    A subquery behind OFFSET 0 would do that too, but would keep the scans from running in parallel.
    """
    births = f"select person_id as id, {_BORN} as born from {build.relations['cdm.person']}"
    await build.execute(f"create table {_births(build)} as {births}")
    await build.analyze(_births(build))


def _births(build: Build) -> str:
    return ident(build.job.scratch, "births")


def joined_table(table: CdmTable, join: str) -> str:
    """The name of the table that a check's `joins` leads to."""
    return DEATH if join == DEATH else table.fields[join].refers_to or ""


@dataclass(frozen=True)
class Tally:
    """One number that a pass counts: the rows, or a field's values, that meet a condition."""

    level: Level
    field: str | None
    condition: str
    joins: str | None


def tallies_of(check: Check) -> tuple[Tally, Tally]:
    """A check's violations, and what it checks."""
    violations = Tally(check.level, check.field, check.violation, check.joins)
    if check.among_joined:
        return violations, replace(violations, condition=f"{check.joins}.id is not null and {check.among}")
    return violations, replace(violations, condition=check.among, joins=None)


@dataclass(frozen=True)
class TableScan:
    build: Build
    table: CdmTable
    filled: Collection[str]
    """The fields that may hold a value. The others are known to be NULL, and cost nothing to check."""

    def count_rows(self, tallies: Sequence[Tally]) -> str:
        """A query whose one row has a number for each tally of the level ROWS."""
        counts = ", ".join(f"count(*) filter (where {tally.condition})" for tally in tallies)
        return f"select {counts} from {self._rows({tally.joins for tally in tallies})}"

    def count_codes(self, tallies: Sequence[Tally]) -> str:
        """The same for CODES and VALUES. It groups the rows by their codes, and checks the groups."""
        totals = []
        for tally in tallies:
            # Quoting makes NULL count as one more value.
            values = f'count(distinct quote_nullable(t.{tally.field}) collate "C")'
            totals.append(f"{values if tally.level is Level.VALUES else 'sum(rows)'} filter (where {tally.condition})")
        coded = coded_fields(self.table)
        grouped = [ident(name) for name in coded if name in self.filled]
        return f"""
            with codes as materialized (
                select {", ".join([*grouped, "count(*) as rows"])} from {self._relation} group by ({", ".join(grouped)})
            )
            select {", ".join(totals)}
            from (select {", ".join(map(self._field, coded))}, rows from codes t) t {" ".join(self._lookups("codes"))}
        """

    def violating_rows(self, check: Check) -> str:
        lookups = "" if check.level is Level.ROWS else " ".join(self._lookups(self._relation))
        return f"select t.* from {self._rows({check.joins})} {lookups} where {check.violation}"

    @property
    def _relation(self) -> str:
        return self.build.relations[f"cdm.{self.table.name}"]

    def _field(self, name: str) -> str:
        if name in self.filled:
            return ident("t", name)
        return f"null::{self.table.fields[name].type} as {ident(name)}"

    def _rows(self, joins: Collection[str | None]) -> str:
        """The table as `t`, joined to what the checks read."""
        fields = ", ".join(map(self._field, self.table.fields))
        parts = [
            f"(select {fields} from {self._relation} t) t",
            f"cross join (select date '{self.build.job.as_of}' as day) run",
        ]
        for join in sorted(filter(None, joins)):
            other = joined_table(self.table, join)
            field = "person_id" if join == DEATH else join
            if field not in self.filled or not self.build.tables[f"cdm.{other}"].rows:
                parts.append(f"cross join ({_NO_ROW}) {join}")
                continue
            columns = _JOINED_COLUMNS.get(other, f"{other}_id as id")
            relation = _births(self.build) if other == "person" else self.build.relations[f"cdm.{other}"]
            parts.append(f"left join (select {columns} from {relation}) {join} on {join}.id = t.{field}")
        return " ".join(parts)

    def _lookups(self, source: str) -> Iterator[str]:
        """Joins `t` to the rows of the vocabulary that its fields refer to. `source` has the values that occur."""
        for field in filter(refers_to_vocabulary, self.table.fields.values()):
            key = f"{field.refers_to}_id"
            types = {key: field.type} | (_CONCEPT_TRAITS if field.refers_to == "concept" else {})
            if field.name not in self.filled:
                nulls = ", ".join(f"null::{kind} as {name}" for name, kind in types.items())
                yield f"cross join (select {nulls}) {field.name}"
                continue
            vocabulary = self.build.relations[f"vocab.{field.refers_to}"]
            # With OFFSET 0 the planner cannot turn the lookups into a join that reads every concept.
            yield f"""
                left join (
                    select found.*
                    from (select distinct {field.name} as id from {source}) used,
                        lateral (select {idents(list(types))} from {vocabulary} where {key} = used.id offset 0) found
                ) {field.name} on {field.name}.{key} = t.{field.name}
            """
