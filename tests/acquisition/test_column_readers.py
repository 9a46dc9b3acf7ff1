"""Whether dropping `encounters.status` concerns a query."""

import pytest

from shared.lineage.readers import ColumnReaders
from shared.pipeline.loading import load_pipeline
from tests.harness import as_files

KNOWN = {"ehr.encounters": ["id", "status"], "ehr.conditions": ["encounter", "status"]}
JOIN = "from ehr.encounters e join ehr.conditions c on c.encounter = e.id"


def is_named(*queries, function=None):
    files = {"pipeline.yml": "name: clinic", "acquisition/ehr.yml": "connection: ehr"}
    files |= {"functions/f.sql": f"create function f() returns {function} language sql"} if function else {}
    files |= {f"transformers/q{number}.sql": query for number, query in enumerate(queries)}
    readers = ColumnReaders(load_pipeline(as_files(files)), lambda table: KNOWN.get(table, ()))
    return readers.of("ehr.encounters", "status")[0]


@pytest.mark.parametrize(
    "queries",
    [
        [f"select c.status {JOIN}"],
        [f"select e.id, 1 as status {JOIN} where c.status = 'active' order by status"],
        ["select id from ehr.encounters where exists (select from ehr.conditions where status = 'active')"],
        [f"with active as (select c.* {JOIN}) select status from active"],
        [f"select c.* {JOIN}", "select status from custom.q0"],
        ["select to_jsonb(e) ->> 'id' as id, 'no such key' as why from ehr.encounters e"],
        [f"select c.extra ->> 'status' {JOIN}"],
        [f"select to_jsonb(c) ->> 'status' {JOIN}"],
        ["select jsonb_build_object('status', 'final', 'ids', jsonb_agg(id)) from ehr.encounters"],
        ["select id, md5(to_jsonb(e)::text) from ehr.encounters e", "select id, 'status' from custom.q0"],
        ["select id, to_jsonb(e) from ehr.encounters e", "select (array[id])[1], 'Smoking status' from custom.q0"],
        ["select jsonb_build_object('status', 'final', 'id', to_jsonb(e.id)) from ehr.encounters e"],
    ],
)
def test_another_table_s_column_of_that_name_does_not_count(queries):
    assert not is_named(*queries)


@pytest.mark.parametrize(
    "queries",
    [
        [f"select e.status {JOIN}"],
        [f"select c.status {JOIN} where e.status = 'done'"],
        [f"with unused as (select status from ehr.encounters) select c.status {JOIN}"],
        ["select id from ehr.encounters join ehr.conditions using (status)"],
        ["select id from ehr.encounters natural join ehr.conditions"],
        ["select id from ehr.encounters where exists (select from ehr.other where status = 'done')"],
        [f"select (e).status, c.status as other {JOIN}"],
        [f"select c.status {JOIN} order by e.id using <"],  # sqlglot cannot parse it
        [f"create temp table t as table ehr.encounters; create index on t (status); select c.status {JOIN}"],
        [f"select e.* {JOIN}", "select status from custom.q0"],
        ["select all * from ehr.encounters", "select status from custom.q0"],
        ["table ehr.encounters", "select status from custom.q0"],
        ["create temp table t as table ehr.encounters; table t", "select status from custom.q0"],
        ["select to_jsonb(e) ->> 'status' from ehr.encounters e"],
        ["select (to_jsonb(e))['status'] from ehr.encounters e"],
        ["""select id from ehr.encounters e where to_jsonb(e) @@ '$.status == "done"'"""],
        ["select jsonb_build_object('v', e) #>> '{v, status}' from ehr.encounters e"],
        ["select array_to_json(array_agg(e)) -> 0 ->> 'status' from ehr.encounters e"],
        ["select to_jsonb(ehr.encounters.*) ->> 'status' from ehr.encounters"],
        ["select to_jsonb(e) j from ehr.encounters e", "select r.* from custom.q0, jsonb_to_record(j) r(status text)"],
        ["select jsonb_path_query(jsonb_agg(e.*), '$[*].status') from ehr.encounters e"],
        ["table ehr.encounters", "select row_to_json(q) #>> '{status}' from custom.q0 q"],
        ["select to_json(e) j from ehr.encounters e", "select j from custom.q0", "select j -> 'status' from custom.q1"],
    ],
)
def test_it_counts_if_it_is_read_or_lineage_cannot_tell(queries):
    assert is_named(*queries)


@pytest.mark.parametrize(
    ("function", "query", "counts"),
    [
        ("text as $$ select max(status) from ehr.encounters $$", "select f()", True),
        ("text as 'select max(status) from ehr.encounters'", "select f()", True),
        ("setof ehr.encounters as $$ select * from ehr.encounters $$", "select status from f()", True),
        ("setof jsonb as $$ select to_jsonb(e) from ehr.encounters e $$", "select f() ->> 'status'", True),
        ("bigint as $$ select count(*) from ehr.encounters $$", "select f(), status from ehr.conditions", False),
    ],
)
def test_a_function_s_body_counts_too(function, query, counts):
    assert is_named(query, function=function) is counts


def test_dropping_an_unused_column_does_not_fail_the_plan(plan, database):
    database.execute(
        "create table encounters (id int, status text); create table conditions (encounter int, status text)"
    )
    ehr = plan(database.url, files={"transformers/active.sql": f"select c.status {JOIN}"}).run()
    database.execute("alter table encounters drop status")

    assert ehr.run().outcome.warnings == (
        'the column "status" of ehr.encounters is gone from the source. No task reads it.',
    )
