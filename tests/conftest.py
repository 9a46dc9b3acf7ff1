"""One real stack serves the whole session. Each test has a pipeline of its own on it."""

import os
import secrets
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from nightrounds.stack import ANALYST, CONTROL_STORE, OWNER, Stack, private_environment
from shared.servers.daemons import free_port
from shared.servers.postgres import temporary_postgres
from tests.containers import ContainerStack
from tests.exports.studies import Studies, start_standby
from tests.harness import Database, Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

QUICK = {
    "NIGHTROUNDS_RETRY_SECONDS": "0.1",
    "NIGHTROUNDS_OUTAGE_SECONDS": "1",
    "NIGHTROUNDS_SWEEP_SECONDS": "2",
    "NIGHTROUNDS_PUBLISH_DEADLINE_SECONDS": "8",
}
# Tests restart servers, but never cut the machine's power. Autovacuum would visit hundreds of databases a minute.
UNSYNCED = {"fsync": "off", "full_page_writes": "off", "max_connections": "500", "autovacuum_naptime": "1h"}
# These take minutes, so they start first. Otherwise one worker would be left with them at the end.
LONGEST = ("chaos/test_faults.py", "exports/test_faults.py", "chaos/test_api.py", "test_two_users.py", "test_demo.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.as_posix().endswith(LONGEST))


def pytest_addoption(parser):
    parser.addoption(
        "--keep-servers",
        metavar="FOLDER",
        help="Leave PostgreSQL and RabbitMQ running there, so that the next session starts sooner."
        " NIGHTROUNDS_HOME=FOLDER nightrounds down stops them.",
    )
    parser.addoption(
        "--containers",
        action="store_true",
        help="Run PostgreSQL and RabbitMQ in Docker. Tests that control those servers are skipped.",
    )


@pytest.fixture(scope="session", autouse=True)
def _no_outside_deployment(tmp_path_factory):
    environment = private_environment()
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - environment.keys():
            patch.delenv(name)
        patch.setenv("NIGHTROUNDS_HOME", str(tmp_path_factory.mktemp("empty-home")))
        yield


@pytest.fixture(scope="session")
def servers(request, tmp_path_factory):
    """The stack, with its servers up and no service started."""
    kept = request.config.getoption("--keep-servers")
    kind = ContainerStack if request.config.getoption("--containers") else Stack
    if kept and kind is ContainerStack:
        pytest.exit("--keep-servers cannot keep containers.", pytest.ExitCode.USAGE_ERROR)
    stack = kind(Path(kept or tmp_path_factory.mktemp("home")), private_environment() | QUICK, UNSYNCED)
    try:
        if kept:
            _forget_earlier_sessions(stack)
        stack.start_servers()
        yield stack
    finally:
        if kept:
            stack.stop_services()
        else:
            stack.destroy()


def _forget_earlier_sessions(stack):
    stack.stop_services()
    stack.postgres.start()
    stack.postgres.sql(r"""
        select format('drop database %I with (force)', datname) from pg_database
        where not datistemplate and datname <> 'postgres' \gexec
    """)
    for path in [*stack.home.glob("logs/*.log"), *stack.home.glob("mail/*"), *stack.home.glob("connections.yml")]:
        path.unlink()


@pytest.fixture(scope="session")
def stack(servers):
    servers.start_services()
    return servers


@pytest.fixture
def project(stack, tmp_path):
    return Project(stack, tmp_path)


@pytest.fixture
def control(stack):
    """The control store, for what the API does not show."""
    return Database(stack.postgres.url(OWNER, CONTROL_STORE))


@pytest.fixture
def database(servers):
    """An empty database, as its superuser."""
    name = f"d{secrets.token_hex(4)}"
    Database(servers.postgres.url()).execute(f"create database {name}")
    return Database(servers.postgres.url(database=name))


@pytest.fixture
def own_stack(servers, tmp_path):
    """For a test that starts, stops or kills services: its own control store and virtual host, and none running.

    Scrape only such a scheduler, since the shared one would visit every other test's warehouse.
    Call `start_services()` for all of them, or `serve(daemon, arguments)` for one.
    """
    name = f"s{secrets.token_hex(4)}"
    servers.postgres.ensure_database(name, OWNER)
    servers.rabbitmq.add_virtual_host(name)
    given = {
        "NIGHTROUNDS_DATABASE_URL": servers.postgres.url(OWNER, name),
        "NIGHTROUNDS_AMQP_URL": servers.rabbitmq.url + name,
        "NIGHTROUNDS_WAREHOUSE_READER": ANALYST,
    }
    stack = Stack(tmp_path / "home", private_environment() | QUICK | given)
    stack.start_servers()
    own_postgres, stack.postgres = stack.postgres, servers.postgres
    yield stack
    stack.postgres = own_postgres
    stack.destroy()


@pytest.fixture
def newcomer(servers, tmp_path):
    """A stack that has never been started. It borrows the broker, which is slow to start."""
    servers.rabbitmq.add_virtual_host(host := f"t{secrets.token_hex(4)}")
    stack = Stack(tmp_path / "home", private_environment() | {"NIGHTROUNDS_AMQP_URL": servers.rabbitmq.url + host})
    yield stack
    stack.destroy()


@pytest.fixture(scope="session")
def primary():
    """A small server for exports to read, since a standby copies a whole one."""
    with temporary_postgres() as server:
        server.ensure_role("reader", "replication")
        server.ensure_database("ehr", "reader")
        yield server


@pytest.fixture(scope="session")
def standing_port(primary, tmp_path_factory):
    port = free_port()
    standby = start_standby(primary, tmp_path_factory.mktemp("standing"), port=port)
    yield port
    standby.destroy()


@pytest.fixture
def studies(stack, primary, standing_port, tmp_path):
    return Studies(stack, tmp_path, primary, standing_port)
