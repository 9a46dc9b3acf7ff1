"""Order comes from reading the SQL, and the SQL runs as written on the run's own tables."""

import asyncpg
import pytest
import yaml

from shared.sql.script import parse_script
from tests.harness import PUBLIC, needs_public_files

# Each reads what PostgreSQL itself would, which running them confirms.
CASES = {
    "select ehr.id from ehr.visits ehr": ["ehr.visits"],
    "select custom.id from b custom": ["custom.b"],
    "select ehr.visits.id, custom.visits.note from ehr.visits, custom.visits": ["custom.visits", "ehr.visits"],
    "select id from (a join (b cross join lateral (select 1) z) using (id))": ["custom.a", "custom.b"],
    "select a.id from a join b on a.id = b.id and a.note is distinct from b.note, visits": [
        "custom.a",
        "custom.b",
        "custom.visits",
    ],
    "select id from (with b as (select 1 as id) table b) x join b using (id)": ["custom.b"],
    "with a (id) as materialized (values (1)), b as not materialized (table a) select * from b": [],
    "with recursive b(id) as (select 1 union all select id + 1 from b where id < 3)"
    " cycle id set seen using path, a as (select 1) select id from b, a": [],
    "select substring(note from 1 for 2) as s, 1 as from, id as table from a order by id, note": ["custom.a"],
    "select id, n from a, unnest(array[1, 2]) with ordinality as u(v, n) group by id, n": ["custom.a"],
    "select x from rows from (generate_series(1, 2)) as r(x), a tablesample system (100)": ["custom.a"],
    "select e'\\' from b' as s, array(select id from visits) as ids from a /*+ from b */": [
        "custom.a",
        "custom.visits",
    ],
    "select id from a where id in (1, (select 1 from b limit 1))": ["custom.a", "custom.b"],
    "create temp table a as select id from a; create index on a (id); analyze a; select id from a": ["custom.a"],
    "select count(*) filter (where id > 0) over (partition by id, note) as n from a window w as (), v as ()": [
        "custom.a"
    ],
}
TABLES = ["a", "b", "visits", "Mixed.Case"]


def public_cases():
    return {case["sql"]: case["reads"] for case in yaml.safe_load((PUBLIC / "cases/dependencies.yml").read_text())}


def reads(sql):
    script = parse_script("transformers/t.sql", sql, "custom")
    return sorted({script.name_of(reference) for reference in script.reads})


@pytest.mark.parametrize(("sql", "expected"), CASES.items())
def test_what_a_query_reads(sql, expected):
    assert reads(sql) == expected


def assert_each_runs_on_the_runs_own_tables(project, cases):
    project.source_files({"visits.csv": "id,note\n1,x\n"}, settings="tables: {visits: {columns: {id: int}}}")
    project.write({f"transformers/{table}.sql": "select 1 as id, 'x' as note" for table in TABLES})
    # Nothing is published yet, so a name that was missed would not resolve at all.
    run = project.write({f"transformers/q{n}.sql": sql for n, sql in enumerate(cases)}).run().succeeded()

    for number, tables in enumerate(cases.values()):
        owners = {name.replace("custom.", "transformers/").replace("ehr.visits", "acquisition/ehr") for name in tables}
        assert set(run[f"transformers/q{number}"].depends_on) == owners


def test_our_cases_run(project):
    assert_each_runs_on_the_runs_own_tables(project, CASES)


@needs_public_files
def test_the_public_cases_run(project):
    assert_each_runs_on_the_runs_own_tables(project, public_cases())


def test_only_names_and_parameters_are_replaced(project):
    query = "select ':as_of custom.a' as text, :as_of::text as day, (array[:as_of])[1:1]::text as list from custom.a"
    project.write({"transformers/a.sql": "select 1", "transformers/b.sql": query}).run(as_of="2025-06-30")

    assert project.rows("table custom.b") == [(":as_of custom.a", "2025-06-30", "{2025-06-30}")]


def test_reading_a_published_table_through_a_view_is_a_hidden_dependency(project):
    project.write({"transformers/a.sql": "select :as_of as day"}).run().succeeded()
    project.warehouse.execute("create view public.mine as table custom.a; grant select on public.mine to public")

    task = project.write({"transformers/b.sql": "select * from public.mine"}).run()["transformers/b"]

    assert task.reason == "hidden_dependency"
    assert "custom.a" in task.message


# No row matches, so a condition that is left to the join would never be tried.
READ_A = "execute 'select count(a.n) from generate_series(2, 2) n left join custom.a using (n)' into found_n;"
UNLOCKED_READS = {
    "in a block that ends in a caught exception": (
        f"begin {READ_A} perform 1 / 0; exception when others then return found_n; end",
        "select last_n() as n",
    ),
    "in a parallel worker": (
        f"begin {READ_A} return found_n; end",
        "create temp table forced as select set_config('debug_parallel_query', 'on', true); select last_n() as n",
    ),
}


@pytest.mark.parametrize(("body", "query"), UNLOCKED_READS.values(), ids=UNLOCKED_READS)
def test_a_read_of_a_published_table_that_leaves_no_lock_is_a_hidden_dependency(project, body, query):
    project.write({"transformers/a.sql": "select 1 as n"}).run().succeeded()
    function = (
        f"create function last_n() returns int language plpgsql parallel safe as $$ declare found_n int; {body} $$"
    )
    project.write(
        {"functions/last_n.sql": function, "transformers/a.sql": "select 2 as n", "transformers/b.sql": query}
    )

    task = project.run()["transformers/b"]

    assert task.reason == "hidden_dependency"
    assert "custom.a" in task.message
    assert project.rows("table custom.a") == [(1,)]


def test_a_view_that_an_older_version_published_is_guarded_by_the_next_release(project):
    project.write({"transformers/a.sql": "select 1 as n"}).run().succeeded()
    server = project.warehouse_as_superuser
    inner, query = server.rows("select viewname, definition from pg_views where viewname like 'custom.a%'")[0]
    server.execute(f'create or replace view nr_views."{inner}" as {query.partition("WHERE")[0]}')
    assert project.run()["transformers/a"].reason == "reused"

    with pytest.raises(asyncpg.AssertError):
        project.warehouse.execute("set nightrounds.given = '[]'; table custom.a")


def test_the_guard_leaves_no_trace_in_an_analysts_plan(project):
    project.write({"transformers/a.sql": "select 1 as n"}).run().succeeded()

    plan = project.rows("explain select * from generate_series(1, 9) n left join custom.a using (n)")

    assert "Filter" not in str(plan)


def test_a_task_may_read_its_own_history_through_a_view(project):
    keeping = "/*---\nkey: [n]\nhistory: true\n*/ "
    project.write({"transformers/a.sql": keeping + "select 1 as n"}).run().succeeded()
    project.warehouse.execute(
        "create view public.past as table custom.a_history; grant select on public.past to public"
    )

    project.write({"transformers/a.sql": keeping + "select max(n) + 1 as n from public.past"}).run().succeeded()

    assert project.rows("table custom.a") == [(2,)]


def test_a_view_may_be_read_where_the_published_table_is_the_one_that_the_run_gives(project):
    project.write({"transformers/a.sql": "select 1 as n"}).run().succeeded()
    project.warehouse.execute("create view public.mine as table custom.a; grant select on public.mine to public")
    project.write({"transformers/b.sql": "/*---\ndepends_on: [a]\n*/ table public.mine"})

    project.run(select=["transformers/b"]).succeeded()

    assert project.rows("table custom.b") == [(1,)]


def test_an_error_that_poses_as_a_refused_read_is_not_repeated(project):
    query = "select nightrounds.require_given(name, '') from (values ('Zebulon')) patients (name)"

    task = project.write({"transformers/a.sql": query}).run()["transformers/a"]

    assert task.state == "failed"
    assert "Zebulon" not in task.message


def test_a_task_may_read_the_status(project):
    project.write({"transformers/a.sql": "select 1 as n"}).run().succeeded()

    project.write({"transformers/b.sql": "select table_name from nightrounds.status"}).run().succeeded()

    assert project.rows("table custom.b") == [("custom.a",)]


def test_an_error_is_placed_in_the_users_file_after_names_have_grown(project):
    project.write({"transformers/a.sql": "select 1 as id, 2 as start"})
    project.write({"transformers/b.sql": "-- é\nselect :as_of as day\nfrom custom.a, a b where started_on > 1"})

    assert project.run()["transformers/b"].message == (
        'transformers/b.sql:3:26: column "started_on" does not exist in custom.a. Did you mean "start"?'
    )
