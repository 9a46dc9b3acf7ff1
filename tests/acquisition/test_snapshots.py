"""One moment of a source, whatever its other users do meanwhile."""

import threading
from contextlib import contextmanager
from itertools import count

import asyncpg
import pytest

from tests.harness import eventually

GATED = "pg_advisory_xact_lock_shared(1)::text = ''"
OURS = "from pg_stat_activity where datname = current_database() and application_name = 'nightrounds'"


@contextmanager
def session(inline, database, statement):
    """Another user of the source, who has run `statement`. Gives a function that runs more."""
    connection = inline.call(asyncpg.connect(database.url))
    inline.call(connection.execute(statement))
    try:
        yield lambda more: inline.submit(connection.execute(more))
    finally:
        inline.call(connection.close())


def closed_gate(inline, database):
    return session(inline, database, "select pg_advisory_lock(1)")


def waiting(database, event="advisory"):
    return database.value(
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = $1", event
    )


@pytest.mark.parametrize("kind", ["database", "mysql", "mariadb", "sqlite"])
def test_a_writer_never_produces_a_child_without_its_parent(plan, request, kind):
    source, stop, sizes = request.getfixturevalue(kind), threading.Event(), set()
    source.execute(
        "pragma journal_mode = wal; " * (kind == "sqlite") + "create table a (id int); create table b (id int)"
    )

    def write():
        for n in count():
            source.execute(f"begin; insert into a values ({n}); insert into b values ({n}); commit")
            if stop.is_set():
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        while len(sizes) < 8 and writer.is_alive():
            ehr = plan(source.url).run()
            assert ehr.rows("a") == ehr.rows("b")
            sizes.add(ehr.outcome.rows)
    finally:
        stop.set()
        writer.join()
    assert len(sizes) == 8


@pytest.mark.parametrize(("setting", "at_once"), [("", 5), ("max_connections: 2", 2), ("max_connections: 1", 1)])
def test_tables_are_copied_five_at_a_time_from_one_snapshot(plan, inline, database, setting, at_once):
    tables = [f"t{n}" for n in range(7)]
    database.execute("; ".join(f"create table {each} as select 1 as id" for each in tables))
    ehr = plan(database.url, f'{setting}\ntables: {{"*": {{where: "{GATED}"}}}}')
    with closed_gate(inline, database):
        started = ehr.start()
        eventually(lambda: waiting(database) == at_once)
        database.execute("; ".join(f"insert into {each} values (2)" for each in tables))
        assert database.value(f"select count(*) {OURS}") == at_once
    ehr.finish(started)

    assert [(ehr.rows(each), ehr.result(each)["rows"]) for each in tables] == [([(1,)], 1)] * 7


def test_a_mysql_table_that_is_read_late_is_still_read_from_the_snapshot(plan, mysql):
    mysql.execute("create table a as select 1 as id; create table b as select 1 as id")
    ehr = plan(mysql.url, 'tables: {"*": {where: "get_lock(database(), 100)"}}')
    with mysql.connect() as holder:
        holder.query("do get_lock(database(), 1)")
        started = ehr.start()
        eventually(lambda: mysql.rows("select 1 from information_schema.processlist where state = 'User lock'"))
        mysql.execute("insert into a values (2); insert into b values (2)")
    ehr.finish(started)

    assert ehr.rows("a") == ehr.rows("b") == [(1,)]


def test_a_reload_that_is_under_way_is_waited_for_and_not_read_as_empty(plan, inline, database):
    database.execute("create table a as select 1 as id; create table b as select 1 as id")
    ehr = plan(database.url)
    with session(inline, database, "begin; truncate b; insert into b values (2); update a set id = 2") as run:
        started = ehr.start()
        eventually(lambda: waiting(database, "relation"))
        run("commit").result()
    ehr.finish(started)

    assert ehr.rows("a") == ehr.rows("b") == [(2,)]


def test_a_truncate_that_comes_later_waits_and_blocks_nothing(plan, inline, database):
    database.execute("; ".join(f"create table {each} as select 1 as id" for each in "abc"))
    second = GATED.replace("(1)", "(2)")
    tables = f'{{a: {{where: "{GATED}"}}, b: {{where: "{second}"}}, c: {{}}}}'
    ehr = plan(database.url, f"max_connections: 2\ntables: {tables}")
    with session(inline, database, "select") as run:
        with session(inline, database, "select pg_advisory_lock(1), pg_advisory_lock(2)") as gates:
            started = ehr.start()
            eventually(lambda: waiting(database) == 2)
            truncated = run("truncate c")
            eventually(lambda: waiting(database, "relation"))
            # The session that has no lock on c goes on. It cannot get one, and leaves c to the other.
            gates(f"""
                select pg_advisory_unlock(objid::bigint) from pg_locks
                where locktype = 'advisory' and not granted and pid in (select pid {OURS})
                    and pid not in (select pid from pg_locks where relation = 'c'::regclass)
            """).result()
            eventually(lambda: database.value(f"select count(*) {OURS}") == 1)
        ehr.finish(started)
        truncated.result()

    assert (ehr.rows("c"), database.rows("table c")) == ([(1,)], [])


def test_a_source_that_dies_mid_copy_changes_nothing_and_is_retried(project, inline):
    source = project.source_database(
        "create table visits as select n as id from generate_series(1, 50000) n",
        settings=f'tables: {{visits: {{where: "case when id < 40000 then true else {GATED} end"}}}}',
    )
    project.run().succeeded()
    source.execute("update visits set id = id + 1")
    with closed_gate(inline, source):
        run = project.start()
        eventually(lambda: waiting(source))
        source.execute(f"select pg_terminate_backend(pid, 5000) {OURS}")
        eventually(lambda: project.report(run)["acquisition/ehr"].attempts == 2 and waiting(source))
        assert project.rows("select count(*), min(id) from ehr.visits") == [(50000, 1)]

    assert project.wait(run).succeeded()["acquisition/ehr"].attempts == 2
    assert project.rows("select count(*), min(id) from ehr.visits") == [(50000, 2)]
