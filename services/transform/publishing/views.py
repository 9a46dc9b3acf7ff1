"""Works out the statements that point the published views at a release.

A public view such as `ehr.patients` selects from the gate (see `swap`) and from an inner view,
which selects from a physical table. Usually only the inner view is replaced, so whatever users have
attached to the public one is not disturbed. The public one changes only with its columns.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import asyncpg

from services.transform.publishing.comments import plan_comments
from services.transform.publishing.dependents import View, dependent_views, describe_views
from shared.base.identifiers import MAX_NAME_BYTES
from shared.base.queries import read_query
from shared.runs.outcome import Tables, TaskFailed
from shared.runs.states import Reason
from shared.sql.quoting import ident, idents, literal, split_name
from shared.sql.synonyms import SYNONYMS

GATE = "nr_views.gate"
STATUS = "nightrounds.status"
Columns = dict[str, str]
"""Each column's type and collation, in order."""

_COLUMNS = read_query(__file__, "view_columns")
_UNGUARDED = read_query(__file__, "unguarded_views")
_STATUS_COLUMNS = [
    "table_name",
    "task",
    "run",
    "as_of",
    "built_at",
    "rows",
    "stale",
    "release_run",
    "stale_reason",
    "missed_run",
    "built_by_run",
    "refreshed_at",
    "absent_tables",
    "computed",
]


@dataclass
class ViewChanges:
    locks: list[tuple[str, str]] = field(default_factory=list)
    """Each view to lock before the gate, with its owner, in the order in which readers reach them."""
    statements: list[str] = field(default_factory=list)


async def plan_views(
    connection: "asyncpg.Connection", release: int, before: Tables, after: Tables, reader: str
) -> ViewChanges:
    """Plans the swap from the catalogue, and changes nothing. Refuses to break a user's own view."""
    before = _with_synonyms(before)
    after = _with_synonyms(after)
    tables = {name: table.relation for name, table in after.items() if table.is_public}
    published = {name for name, table in before.items() if table.is_public}
    names = tables.keys() | published
    columns = await _read_columns(connection, [*tables.values(), *map(_public, names), *map(_inner, SYNONYMS), STATUS])
    # A release that an older Nightrounds published has no synonyms, and a view of such a name is somebody's own.
    unmade = {name for name in SYNONYMS if _inner(name) not in columns}
    published -= unmade
    old = {name: columns[_public(name)] for name in names if _public(name) in columns}
    new = {name: columns[relation] for name, relation in tables.items()}
    if taken := sorted(old.keys() - published):
        message = f"Cannot publish {taken[0]}: the warehouse has a table or view of that name. Rename it."
        raise TaskFailed(Reason.REFUSED, message)

    # A public view changes if it is retired, or if its columns or their order differ.
    changed_names = [name for name in old if name not in new or list(old[name].items()) != list(new[name].items())]
    described = await describe_views(connection, [_public(name) for name in changed_names])
    changed = dict(zip(changed_names, described, strict=True))
    for name, view in changed.items():
        if name in new and _should_append(old[name], new[name], view):
            new[name] = old[name] | new[name]

    # A view that only gains columns at its end is replaced in place. The others are dropped first.
    dropped = {name: view for name, view in changed.items() if not _starts_with(new.get(name), old[name])}
    dependents = await dependent_views(connection, {view: new.get(name) for name, view in dropped.items()})

    kept = [name for name in old.keys() & tables.keys() if tables[name] == before[name].relation]
    unguarded = {view for (view,) in await connection.fetch(_UNGUARDED, list(map(_inner, kept)))}

    statements = [f"drop view {view.relation}" for view in reversed(dependents)]
    statements += [f"drop view {_public(name)}, {_inner(name)}" for name in dropped]
    for schema in sorted({split_name(name)[0] for name in new.keys() - old.keys()}):
        statements.append(_schema(schema, reader))
    for name, relation in tables.items():
        has_new_columns = name in changed or name not in old
        if has_new_columns or relation != before[name].relation or _inner(name) in unguarded:
            is_given = f"nightrounds.require_given({literal(after[name].name)}, {literal(relation)})"
            statements.append(_inner_view(name, f"select {idents(list(new[name]))} from {relation} where {is_given}"))
        if has_new_columns:
            statements.append(_public_view(name, list(new[name]), reader))
        if name in dropped:
            statements += dropped[name].grants_and_comments(new[name])
    statements += await plan_comments(connection, before, after, new)
    status = f"select {idents(_STATUS_COLUMNS)} from nr_views.table_status where release = {release}"
    statements.append(_inner_view(STATUS, status))
    if STATUS not in columns:
        statements.append(_public_view(STATUS, _STATUS_COLUMNS, reader))
    for view in dependents:
        statements += view.recreation()

    to_lock = [*reversed(dependents), *changed.values()]
    return ViewChanges([(view.relation, view.owner) for view in to_lock], statements)


def _with_synonyms(tables: Tables) -> Tables:
    return {**tables, **{synonym: tables[name] for synonym, name in SYNONYMS.items() if name in tables}}


def _should_append(old: Columns, new: Columns, view: View) -> bool:
    """Says whether to put new columns last, so that users' views on the old ones need not be dropped."""
    return view.has_dependents and old.items() <= new.items()


def _starts_with(new: Columns | None, old: Columns) -> bool:
    return new is not None and list(new.items())[: len(old)] == list(old.items())


def _schema(name: str, reader: str) -> str:
    return f"create schema if not exists {ident(name)}; grant usage on schema {ident(name)} to {ident(reader)}"


def _inner_view(name: str, query: str) -> str:
    return f"create or replace view {_inner(name)} as {query}"


def _public_view(name: str, columns: list[str], reader: str) -> str:
    selected = ", ".join(ident("t", column) for column in columns)
    return (
        f"create or replace view {_public(name)} as select {selected} from {GATE}, {_inner(name)} t; "
        f"grant select on {_public(name)} to {ident(reader)}"
    )


async def _read_columns(connection: "asyncpg.Connection", relations: list[str]) -> Mapping[str, Columns]:
    found: dict[str, Columns] = {}
    for relation, name, kind in await connection.fetch(_COLUMNS, relations):
        columns = found.setdefault(relation, {})
        if name:
            columns[name] = kind
    return found


def _public(name: str) -> str:
    return ident(*split_name(name))


def _inner(name: str) -> str:
    """Names the inner view. The name is cut to fit, and the hash keeps it unique."""
    ending = "_" + hashlib.sha256(name.encode()).hexdigest()[:12]
    start = name.encode()[: MAX_NAME_BYTES - len(ending)].decode(errors="ignore")
    return ident("nr_views", start + ending)
