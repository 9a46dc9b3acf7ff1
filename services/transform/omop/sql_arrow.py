"""Runs an arrow that is a SQL file: its query fills a scratch table, which is then mapped as any source is."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import networkx

from services.transform.omop.arrow import run_arrow
from services.transform.omop.pieces import lacking_sources, rows_of, tables_with_notes
from services.transform.omop.workspace import Workspace
from shared.base.problems import did_you_mean, some_of
from shared.definitions.task import Read
from shared.omop.arrows import Arrow, Query, Rule
from shared.omop.identity import QUERY_IDS_FROM, unstable_ids
from shared.omop.notes import PieceNotes
from shared.omop.reports import ArrowCount
from shared.omop.row_numbers import numbered_columns
from shared.omop.rules import Function, parse_rule
from shared.omop.spec import CDM, STEM, clinical_tables
from shared.runs.outcome import TaskFailed
from shared.runs.states import Reason
from shared.sql.quoting import ident, split_name
from shared.warehouse.build import Build

_IN_SETTINGS = "under `fields` in the file's settings"


async def run_sql_arrow(workspace: Workspace, arrow: Arrow, query: Query) -> ArrowCount:
    build = workspace.build
    if await _cannot_compile(build, arrow, query):
        return ArrowCount(source=arrow.source, target=arrow.target)
    await name_cdm_tables(workspace, query.cdm_reads)
    result = workspace.pieces.scratch()
    rows = await _run_query(build, arrow, query, result)
    await build.execute("discard temp")  # the step's next file may use the same names
    await build.analyze(result)

    fields = _with_copies(arrow, query, await build.columns(result))
    counted_ids = _counted_ids(build, query, fields)
    for key in _keys_to_number(query, fields):
        # Other steps may give this table ids of their own, or from a sequence of another name.
        workspace.ids.advance(key, QUERY_IDS_FROM)
        fields[key] = Rule(parse_rule(f"{Function.STORE_SEQUENCE}({key})"), arrow.place)
    in_order = {name: fields[name] for name in query.table.fields if name in fields}

    build.relations[arrow.place.label] = result
    count = await run_arrow(workspace, replace(arrow, fields=in_order, counted_ids=counted_ids), rows)
    await build.execute(f"drop table {result}")
    return count


async def name_cdm_tables(workspace: Workspace, names: Collection[str]) -> None:
    """Makes `cdm.TABLE` mean the rows that the steps have written to it so far."""
    build = workspace.build
    version = workspace.step.omop.version
    for name in names:
        # The view has the table's own name, since the query may qualify columns by it.
        view = ident(build.job.scratch, name)
        await build.execute(f"create or replace view {view} as {await rows_of(build, clinical_tables(version)[name])}")
        build.relations[f"{CDM}.{name}"] = view


async def _cannot_compile(build: Build, arrow: Arrow, query: Query) -> bool:
    """Whether the query reads only tables that the source lacks, of which one has no declared column."""
    lacking = lacking_sources(build.job, arrow)
    sources = {read.table for read in Read.all_in(query.script) if split_name(read.table)[0] != "vocab"}
    return sources <= set(lacking) and not all([await build.columns(build.relations[name]) for name in lacking])


async def _run_query(build: Build, arrow: Arrow, query: Query, into: str) -> int:
    try:
        return await build.run_script(query.script, into)
    except TaskFailed as failed:
        lacking = lacking_sources(build.job, arrow)
        if not lacking or not re.match(r"column .* does not exist", failed.problem.message):
            raise
        cause = f"The source has no {' or '.join(lacking)}, so it has only the `columns` that its plan declares."
        problem = replace(failed.problem, message=f"{failed.problem.message} {cause}")
        raise TaskFailed(failed.reason, problem, private=failed.private) from None


def _with_copies(arrow: Arrow, query: Query, columns: Collection[str]) -> dict[str, Rule]:
    """The arrow's rules, and a copy of each column that is named after a field. No column may go unused."""
    table = query.table
    used = {name.lower() for rule in arrow.rules for name in rule.expression.names} | query.left_out
    copied: dict[str, str] = {}
    faults, strays = [], []
    for number, column in enumerate(columns, 1):
        name = column.lower()
        if name in copied:
            faults.append(f'Both "{copied[name]}" and "{column}" would fill {name}.')
        elif name in table.fields and name not in arrow.fields and name not in query.left_out:
            copied[name] = column
        elif name in used:
            continue
        elif name in table.fields:
            faults.append(
                f'The column "{column}" would be lost, since {name} has a rule that does not read it.'
                f" To copy the column, put `{name}: {name}` {_IN_SETTINGS}."
            )
        elif column == "?column?":
            faults.append(f"Column {number} has no name. Give it its field's, with `as`.")
        else:
            strays.append(column)
    fields = {**arrow.fields, **{name: Rule(parse_rule(ident(each)), arrow.place) for name, each in copied.items()}}

    if strays:
        # A column is also stray when it is the rule that has the slip.
        unknown = used - query.left_out - {column.lower() for column in columns}
        faults += [
            f'A rule reads "{name}", which the query does not give.{hint}'
            for name in sorted(unknown)
            if (hint := did_you_mean(name, strays))
        ]
        faults.append(_about_strays(strays, table.name, unfilled=table.fields.keys() - fields.keys()))
    optional = {*query.keys, "id"}
    missing = [name for name, field in table.fields.items() if field.required and name not in {*fields, *optional}]
    if missing:
        faults.append(f"The query must also give {', '.join(missing)}, which the CDM requires.")
    if faults:
        raise TaskFailed(Reason.CONTRACT, arrow.place.problem(" ".join(faults)))
    return fields


def _about_strays(columns: list[str], table: str, unfilled: Collection[str]) -> str:
    remedy = f"put `{columns[0]}: null` {_IN_SETTINGS}."
    if len(columns) == 1:
        hint = did_you_mean(columns[0], unfilled)
        return (
            f'The column "{columns[0]}" is no field of {table}, and no rule reads it.{hint} To leave it out, {remedy}'
        )
    listed = some_of([f'"{column}"' for column in columns])
    return f"The columns {listed} are no fields of {table}, and no rule reads them. To leave one out, {remedy}"


def _counted_ids(build: Build, query: Query, fields: Mapping[str, Rule]) -> frozenset[str]:
    """The table's own ids that come from a row number: in the query, upstream of its step, or in the CDM."""
    job = build.job
    upstream = (job.pipeline.tasks[id] for id in networkx.ancestors(job.pipeline.graph, job.task.id))
    scripts = [query.script, *(task.script for task in upstream if task.script)]
    pieces = (piece for name in query.cdm_reads for piece in tables_with_notes(build, PieceNotes, table=name))
    shifting = {name for piece in pieces for name in unstable_ids(piece)}
    numbered = numbered_columns((script.text for script in scripts), shifting)
    ids = {name: fields[name].expression for name in (*query.keys, "id") if name in fields}
    return frozenset(
        name for name, rule in ids.items() if not rule.call and any(each.lower() in numbered for each in rule.names)
    )


def _keys_to_number(query: Query, given: Collection[str]) -> list[str]:
    if query.table.name == STEM and "id" in given:
        return []
    return [key for key in query.keys if key not in given]
