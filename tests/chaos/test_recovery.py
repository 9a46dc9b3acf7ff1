"""Recoveries that turn on a race too narrow, or an outage too long, for the fault suite."""

import asyncio
from types import SimpleNamespace

import asyncpg
import pytest
from sqlalchemy import text

from services.scheduler.sweep import expire_leases
from services.transform.publishing.steps import publish
from shared.base.faults import Transient, cause_of
from shared.base.locks import EVICT_SILENT_HOLDERS, long_lock
from shared.control.runs import get_run
from shared.control.store import Store
from shared.events.broker import Broker, BrokerUnavailable
from shared.runs.plan import PUBLISH
from shared.servers.daemons import LOOPBACK
from shared.worker.deployment import open_deployment, persist
from shared.worker.runtime import Assignment
from tests.chaos.arena import until
from tests.harness import Database, Project, eventually, run_async


async def test_a_publisher_that_wakes_after_a_rollback_does_not_publish_again(project):
    project.write({"transformers/a.sql": "select 1"}).run().succeeded()
    undone = project.write({"transformers/a.sql": "select 2"}).run().succeeded()
    project.rollback().succeeded()

    async with open_deployment(project.stack.settings, "zombie") as deployment:
        late = Assignment(deployment, await get_run(deployment.store, undone.id), PUBLISH, 1, ())
        with pytest.raises(Transient, match="taken from its worker"):
            await publish(late)

    assert project.rows("table custom.a") == [(1,)]


async def test_only_a_silent_session_of_ours_that_blocks_another_of_ours_is_ended(database):
    async def session(name="nightrounds"):
        sessions.append(await asyncpg.connect(database.url, server_settings={"application_name": name}))
        return sessions[-1]

    def lock(connection, name):
        return asyncio.ensure_future(connection.execute(f"select pg_advisory_lock(hashtext('{name}'))"))

    async def evicted():
        return await sweeper.fetch(EVICT_SILENT_HOLDERS.format(seconds=2))

    sessions = []
    sweeper, frozen, alive = await session(), await session(), await session()
    spared = {"held by a user": await session("psql"), "wanted by a user": await session(), "unwanted": await session()}
    async with long_lock(alive, "alive"):
        for name, holder in (*spared.items(), ("frozen", frozen)):
            await lock(holder, name)
        # As asyncpg leaves a session between two steps of one query. No idle time-out runs in this state.
        await frozen.prepare("select 1")
        others = [
            ("alive", await session()),
            ("held by a user", await session()),
            ("wanted by a user", await session("psql")),
        ]
        waiting = [lock(connection, name) for name, connection in others]
        freed = lock(await session(), "frozen")

        await until("an eviction", evicted)
        await freed

        assert [await each.fetchval("select true") for each in spared.values()] == [True] * 3
        assert not any(each.done() for each in waiting)
    await waiting[0]
    for each in waiting:
        each.cancel()
    for each in sessions:
        each.terminate()


def test_a_lease_that_ran_out_while_the_control_store_was_away_can_still_be_renewed(own_stack, tmp_path):
    own_stack.start_services(["api", "scheduler"])
    run = Project(own_stack, tmp_path).write({"transformers/a.sql": "select 1"}).start()
    url = own_stack.environment["NIGHTROUNDS_DATABASE_URL"]
    control, state = Database(url), "select state from tasks where stage = 'prepare' and run = $1"
    eventually(lambda: control.value(state, run) == "queued")
    own_stack.stop_services()
    control.execute("update tasks set state = 'running', lease_until = now() where stage = 'prepare'")

    async def sweep(lease):
        store = Store(url)
        await expire_leases(SimpleNamespace(store=store, settings=SimpleNamespace(lease_seconds=lease)))
        await store.close()
        return control.value(state, run)

    assert run_async(sweep(lease=3600)) == "running"
    assert run_async(sweep(lease=0)) == "interrupted"


async def test_a_pooled_connection_that_the_server_has_closed_is_not_used(database):
    store = Store(database.url)
    async with store.engine.connect() as connection:
        pooled = (await connection.get_raw_connection()).driver_connection
    closed = asyncio.Event()
    pooled.add_termination_listener(lambda _: closed.set())
    database.execute(f"select pg_terminate_backend({pooled.get_server_pid()})")
    await closed.wait()

    assert (await store.execute(text("select 1"))).scalar() == 1
    await store.close()


async def test_the_statements_of_tasks_keep_the_sessions_settings_and_get_past_a_closed_connection(database):
    store = Store(database.url)
    ask = text("select pg_backend_pid(), current_setting(:name)")
    first, _ = await store.fetch_one(ask, {"name": "jit"})
    assert await store.fetch_one(ask, {"name": "enable_seqscan"}) == (first, "off")

    database.execute(f"select pg_terminate_backend({first}, 5000)")

    second, setting = await persist(lambda: store.fetch_one(ask, {"name": "enable_seqscan"}))
    assert second != first
    assert setting == "off"
    await store.close()


async def test_a_task_gives_up_waiting_for_a_connection_while_all_are_stuck(database, monkeypatch):
    monkeypatch.setattr("shared.control.store._POOL_WAIT_SECONDS", 2)
    store, blocker = Store(database.url), await asyncpg.connect(database.url)
    await blocker.execute("select pg_advisory_lock(7)")
    ask = text("select 1 from pg_advisory_xact_lock_shared(7)")
    await store.fetch_one(text("select 1"), {})
    asking = [asyncio.create_task(store.fetch_one(ask, {})) for _ in range(9)]

    with pytest.raises(TimeoutError) as raised:
        await next(asyncio.as_completed(asking))

    assert cause_of(raised.value) == "There was no answer in time from the control store."
    await blocker.close()
    assert (await asyncio.gather(*asking, return_exceptions=True)).count((1,)) == 8
    await store.close()


async def test_a_broker_that_hangs_up_during_the_handshake_is_only_unavailable():
    async def hang_up(reader, writer):
        await reader.read(8)
        writer.close()

    async with await asyncio.start_server(hang_up, LOOPBACK, 0) as server:
        broker = Broker(f"amqp://{LOOPBACK}:{server.sockets[0].getsockname()[1]}/", "test")
        with pytest.raises(BrokerUnavailable):
            await broker.open()
        await broker.close()
