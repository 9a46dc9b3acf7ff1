"""Cuts source tables down to a subsample's patients and dates.

Each source's identity query gives the members' keys. A table with a `patient_key` keeps the rows with
those keys, and a table with a `parent` keeps the rows whose parent row is kept. Each cut is labelled
with its recipe, a digest of all that decided its rows, so that an unchanged cut is not made again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shared.base.problems import Refused, did_you_mean
from shared.base.queries import read_query
from shared.canaries.records import Generation
from shared.canaries.subsamples import Subsample
from shared.definitions.dates import Dates
from shared.definitions.task import digest_of
from shared.runs.notes import Notes
from shared.runs.outcome import Table, Tables, TaskFailed
from shared.runs.states import Reason
from shared.sources.plans import TablePlan
from shared.sql.quoting import ident, split_name
from shared.sql.script import Script
from shared.warehouse.build import Build
from shared.warehouse.canaries.patient_tables import belongs, is_clinical, parents_of, require_rules, rule_of
from shared.warehouse.canaries.snapshots import Snapshot

_PEOPLE = read_query(__file__, "people")


class CutNotes(Notes):
    cut: str
    """A digest of all that decided which rows the table has. Two cuts with one digest are equal."""


def people_of(source: str) -> str:
    """Names the table that says which of a source's keys are the subsample's."""
    return f"_people.{source}"


def readable(*groups: Tables) -> Tables:
    """Merges groups of tables into a job's inputs, so that the job may read them all.

    Names in SQL resolve to the first group. The others get a prefix, so that no name clashes.
    """
    inputs = {}
    for number, group in enumerate(groups):
        prefix = f"{number} " if number else ""
        for name, table in group.items():
            inputs[prefix + name] = table.model_copy(update={"stale": False})
    return inputs


async def run_people_query(build: Build, script: Script, into: str, columns: Sequence[str]) -> None:
    """Runs an identity or cohort query into a table, and refuses it if it lacks one of `columns`."""
    for reference in script.reads:
        name = script.name_of(reference)
        if name not in build.relations and split_name(name)[0] in {"", *build.job.pipeline.owners.schemas}:
            published = [each for each in build.job.inputs if not each.startswith("_") and " " not in each]
            message = f"there is no published table {name.lstrip('.')}.{did_you_mean(name, published)}"
            raise Refused(script.problem(message, reference.start))
    await build.run_script(script, into)
    found = await build.columns(into)
    if missing := [column for column in columns if column not in found]:
        message = f'this query must return a column "{missing[0]}".{did_you_mean(missing[0], found)}'
        raise Refused(script.problem(message, script.statements[-1].start))


@dataclass(frozen=True)
class UnfrozenList:
    """A list of people that is being tried before it is frozen."""

    relation: str
    size: int


@dataclass(frozen=True)
class Cutter:
    subsample: Subsample
    generation: Generation | UnfrozenList
    dates: Dates
    baseline: Snapshot | None
    earlier: Sequence[Snapshot]
    """Where one of these has cut the same table in the same way, its copy is used."""

    @property
    def own_tables(self) -> list[Tables]:
        """The tables that the job must be allowed to read, besides the sources and what the identity queries name."""
        return [each.tables for each in (self.baseline, *self.earlier) if each]

    async def cut(self, build: Build, full_relations: Mapping[str, str]) -> list[str]:
        """Adds to the build a cut of each clinical table in `full_relations`. Returns warnings."""
        pipeline = build.job.pipeline
        require_rules(pipeline, self.subsample, full_relations)
        clinical = [name for name in full_relations if is_clinical(pipeline, name)]
        warnings = []
        recipes = {}

        # Everyone is found first, because an identity query may read a table that is about to be cut.
        for source in sorted({split_name(name)[0] for name in clinical}):
            keys_digest, found = await self._find_people(build, source)
            recipes[source] = keys_digest
            if found < self.generation.size and self.subsample.settings.min_domains:
                absent = f"{self.generation.size - found:,} of the {self.generation.size:,} people"
                warnings.append(f"The identity query of {source} does not find {absent}.")

        # Parents go first, because a table's recipe includes its parent's, or else its source's keys.
        earlier_cuts = self._earlier_cuts()
        for name in sorted(clinical, key=lambda name: len(parents_of(pipeline, name))):
            rule = rule_of(pipeline, name) or TablePlan()
            parents = parents_of(pipeline, name)
            selected_by = parents[0] if parents else split_name(name)[0]
            recipe = digest_of(
                recipes[selected_by],
                full_relations[name],
                rule.model_dump_json(include={"patient_key", "parent", "date_column"}),
                self.dates.model_dump_json(),
                pipeline.settings.timezone,
            )
            recipes[name] = recipe
            if earlier_cut := earlier_cuts.get((name, recipe)):
                build.keep(earlier_cut)
            else:
                rows = await self._copy(build, name, full_relations[name], rule)
                build.add(name, rows, notes=CutNotes(cut=recipe))
        return warnings

    def _earlier_cuts(self) -> dict[tuple[str, str], Table]:
        """Indexes the earlier snapshots' cut tables by name and recipe."""
        copies = {}
        for snapshot in self.earlier:
            for table in snapshot.tables.values():
                if notes := CutNotes.on(table):
                    copies[table.name, notes.cut] = table
        return copies

    async def _find_people(self, build: Build, source: str) -> tuple[str, int]:
        """Builds the source's table of people. Returns a digest of the members' keys, and how many were found."""
        name = people_of(source)
        everyone = build.draft(f"{name} all")
        people = build.draft(name)
        await run_people_query(build, self.subsample.identities[source], everyone, ["person_id", "patient_key"])
        earlier = "select '' as person_id, '' as patient_key where false"
        if self.baseline and name in self.baseline.tables:
            earlier = f"select person_id, patient_key from {self.baseline.tables[name].relation} where member"
        query = _PEOPLE.format(everyone=everyone, members=self.generation.relation, earlier=earlier)
        rows = await build.execute(f"create table {people} as {query}")
        build.add(name, rows)
        await build.analyze(people)
        ((keys, found),) = await build.fetch(
            "select md5(coalesce(string_agg(md5(patient_key), '' order by patient_key), '')),"
            f" count(distinct person_id) filter (where found) from {people} where member"
        )
        return keys, found

    async def _copy(self, build: Build, name: str, relation: str, rule: TablePlan) -> int:
        """Copies the members' rows within the dates, and returns how many there are."""
        pipeline = build.job.pipeline
        columns = await build.columns(relation)
        plan = pipeline.tasks[f"acquisition/{split_name(name)[0]}"]
        named = [rule.patient_key, rule.date_column]
        if rule.parent:
            named += rule.parent.on
        for column in named:
            if column and column not in columns:
                raise Refused(plan.problem(f'{name} has no column "{column}".{did_you_mean(column, columns)}'))
        keys = f"select patient_key from {build.draft(people_of(plan.name))} where member"
        # `offset 0` stops PostgreSQL from casting the dates of other patients' rows, which might fail.
        theirs = f"select * from {relation} where {belongs(pipeline, name, keys, build.relations)} offset 0"
        # One order, however the source gave its rows, so that a sum of floats comes out the same.
        order = "order by (theirs.*)::text" if self.subsample.settings.watch else ""
        try:
            rows = await build.execute(
                f"create table {build.draft(name)} as select * from ({theirs}) theirs"
                f" where {self._in_range(rule.date_column, columns)} {order}"
            )
        except TaskFailed as failed:
            message = f"{name} cannot be cut to the subsample's patients and dates: {failed.problem.message}"
            raise TaskFailed(Reason.BAD_SOURCE, plan.problem(message), private=failed.private) from None
        await build.analyze(build.draft(name))
        return rows

    def _in_range(self, column: str | None, types: Mapping[str, str]) -> str:
        """Gives the condition that a row is within the dates. A row with no date is kept."""
        start = self.dates.start
        end = self.dates.end
        if column is None or not (start or end):
            return "true"
        day = f"{ident(column)}::date"
        if not types[column].startswith(("date", "timestamp")):
            day = f"nullif(btrim({ident(column)}::text), '')::timestamptz::date"
        return f"({day} between '{start or '-infinity'}' and '{end or 'infinity'}') is not false"
