"""What users have attached to a published view, and how to put it back once the view is made anew."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import asyncpg
import networkx

from shared.runs.outcome import TaskFailed
from shared.runs.states import Reason
from shared.sql.quoting import ident

_DESCRIBE = """
    select c.oid, c.oid::regclass::text as relation, c.relowner::regrole::text as owner, c.relkind = 'v' as is_view,
        pg_has_role(c.relowner, 'usage') as is_ours_to_remake,
        exists (select from pg_depend where refobjid = c.oid and deptype = 'n') as has_dependents,
        format('create view %s %s as %s', c.oid::regclass,
            'with (' || array_to_string(c.reloptions, ', ') || ')', pg_get_viewdef(c.oid)) as definition,
        (select coalesce(jsonb_agg(jsonb_build_array(attname, statement)), '[]') from (
            select null::name, 0, c.relacl
            union all select attname, attnum, attacl from pg_attribute where attrelid = c.oid and attnum > 0
        ) as part(attname, attnum, acl), lateral (
            select format('grant %s %s on %s to %s %s', privilege_type, '(' || quote_ident(attname) || ')',
                c.oid::regclass, case grantee when 0 then 'public' else grantee::regrole::text end,
                case when is_grantable then 'with grant option' end)
            from aclexplode(acl) where grantee <> c.relowner
            union all
            select format('comment on %s %s%s is %L', case attnum when 0 then 'view' else 'column' end,
                c.oid::regclass, '.' || quote_ident(attname), description)
            from pg_description where objoid = c.oid and classoid = 'pg_class'::regclass and objsubid = attnum
        ) as trimming(statement)) as attached,
        exists (select from pg_trigger where tgrelid = c.oid)
            or exists (select from pg_rewrite where ev_class = c.oid and rulename <> '_RETURN') as has_behaviour
    from unnest($1::oid[]) with ordinality as given(oid, position)
    join pg_class c on c.oid = given.oid order by position
"""
_READERS = """
    with recursive reads as (
        select null::oid as source, null::name as attname, unnest($1::oid[]) as reader
        union
        select d.refobjid, a.attname, r.ev_class
        from reads
        join pg_depend d on d.refobjid = reads.reader and d.classid = 'pg_rewrite'::regclass
            and d.refclassid = 'pg_class'::regclass
        join pg_rewrite r on r.oid = d.objid and r.ev_class <> d.refobjid
        left join pg_attribute a on a.attrelid = d.refobjid and a.attnum = d.refobjsubid
    )
    select source, attname, reader, reader::regclass::text as name from reads where source is not null
"""


@dataclass(frozen=True)
class View:
    oid: int
    relation: str
    owner: str
    is_view: bool
    is_ours_to_remake: bool
    has_dependents: bool
    has_behaviour: bool
    definition: str
    attached: list[tuple[str | None, str]] = field(hash=False)
    """Each grant and comment, with its column if it has one."""

    def trimmings(self, columns: Collection[str] | None = None) -> list[str]:
        return [each for column, each in self.attached if columns is None or column is None or column in columns]

    def recreation(self) -> list[str]:
        return [f"set local role {self.owner}", self.definition.rstrip(";"), *self.trimmings(), "reset role"]


async def describe_views(connection: "asyncpg.Connection", relations: list[str]) -> list[View]:
    oids = await connection.fetchval("select $1::text[]::regclass[]::oid[]", relations)
    return [View(**row) for row in await connection.fetch(_DESCRIBE, oids)]


async def users_views(connection: "asyncpg.Connection", remade: Mapping[View, Collection[str] | None]) -> list[View]:
    """Every view that stands on `remade`, in an order in which they can be created.

    `remade` gives the columns that each will have, or None if it is being retired.
    """
    by_oid = {view.oid: view for view in remade}
    graph: networkx.DiGraph[int] = networkx.DiGraph()
    for source, column, reader, name in await connection.fetch(_READERS, list(by_oid)):
        graph.add_edge(source, reader)
        if (ours := by_oid.get(source)) is None:
            continue
        if (columns := remade[ours]) is None:
            raise _refusal(f"the view {name} reads {ours.relation}, which this release retires. Drop that view first.")
        if column and column not in columns:
            raise _refusal(
                f"the view {name} needs the column {ident(column)} of {ours.relation}, which this release drops. "
                "Change that view, or keep the column."
            )
    order = [oid for oid in networkx.topological_sort(graph) if oid not in by_oid]
    views = [View(**row) for row in await connection.fetch(_DESCRIBE, order)]
    for view in views:
        stands = f"{view.relation} stands on a published table whose columns change"
        if not view.is_view or view.has_behaviour:
            raise _refusal(f"{stands}, and only a plain view can be made again. Drop it, and create it afterwards.")
        if not view.is_ours_to_remake:
            owner = await connection.fetchval("select quote_ident(current_user)")
            raise _refusal(f"{stands}, so it must be made again. To allow that: grant {view.owner} to {owner}")
    return views


def _refusal(why: str) -> TaskFailed:
    return TaskFailed(Reason.REFUSED, f"Cannot publish: {why}")
