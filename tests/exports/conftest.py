"""A small primary of the exports' own, since a standby copies a whole server, and one standing standby of it."""

import pytest

from shared.servers.daemons import free_port
from shared.servers.postgres import temporary_postgres
from tests.exports.studies import Studies, start_standby


@pytest.fixture(scope="session")
def primary():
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
