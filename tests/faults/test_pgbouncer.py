"""The control store and a warehouse behind a real PgBouncer, set up as the manual says."""

import configparser
import os
import re
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from nightrounds.stack import OWNER
from shared.base.postgres import SESSION_SETTINGS
from shared.base.problems import Refused
from shared.base.settings import Settings
from shared.control.store import Store
from shared.definitions.settings import PipelineSettings
from shared.servers.daemons import LOOPBACK, Daemon, free_port, is_listening, unprivileged
from shared.warehouse.database import Warehouses
from shared.worker.endings import move_for_error
from tests.harness import REPOSITORY, Project

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
pytestmark = pytest.mark.skipif(not PGBOUNCER and not os.environ.get("CI"), reason="needs PgBouncer")


@contextmanager
def pgbouncer(postgres, more=""):
    """Gives a function that turns a URL of the server into one that goes through PgBouncer."""
    postgres.ensure_role("pgbouncer", "superuser")
    manual = (REPOSITORY / "docs/operate/deploy.md").read_text()
    settings = configparser.ConfigParser()
    settings.read_string(re.search(r"```ini\n(.*?)```", manual, re.DOTALL)[1])
    port = free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        settings["databases"]["*"] = f"host={LOOPBACK} port={postgres.port} {more}"
        settings["pgbouncer"].update(
            listen_addr=LOOPBACK,
            listen_port=str(port),
            unix_socket_dir="",
            auth_type="scram-sha-256",
            auth_file=f"{folder}/users",
        )
        (folder / "users").write_text(f'"pgbouncer" "{urlsplit(postgres.url("pgbouncer")).password}"\n')
        with (folder / "pgbouncer.ini").open("w") as file:
            settings.write(file)
        os.chown(folder, unprivileged().get("user", -1), -1)
        daemon = Daemon("pgbouncer", folder)
        daemon.start([PGBOUNCER, folder / "pgbouncer.ini"], {}, **unprivileged())
        try:
            daemon.wait_until(lambda: is_listening(port))
            yield lambda url: url.replace(f":{postgres.port}/", f":{port}/")
        finally:
            daemon.stop(signal.SIGKILL)


def test_a_pipeline_runs_behind_pgbouncer_with_every_setting_and_the_weak_role(own_stack, tmp_path):
    names = sorted(SESSION_SETTINGS.keys() - {"application_name"})
    seen = f"select name, current_setting(name) as value from unnest(array{names}) name"
    with pgbouncer(own_stack.postgres) as through:
        own_stack.environment["NIGHTROUNDS_DATABASE_URL"] = through(own_stack.environment["NIGHTROUNDS_DATABASE_URL"])
        own_stack.start_services(["api", "scheduler", "acquisition", "transform"])
        project = Project(own_stack, tmp_path)
        project.configure(max_parallel=1)
        project.source_files({"patients.csv": "id\n1\n"})
        # The later tasks get the session of the first, after it has been reset.
        files = {
            "transformers/first.sql": seen,
            "data_elements/second.sql": seen,
            "data_elements/who.sql": "select session_user::text, id from ehr.patients",
        }
        project.write(files).run().succeeded()
        overreach = project.write({"transformers/secret.sql": "select secret from nightrounds.warehouse"}).run()

        for table in ("custom.first", "rdm.second"):
            assert dict(project.rows(f"table {table}")) == {name: SESSION_SETTINGS[name] for name in names}
        assert project.rows("table rdm.who")[0][0].endswith("_builder")
        assert "insufficient privilege" in overreach["transformers/secret"].message
        own_stack.stop_services()


async def test_the_control_store_has_its_settings_and_a_wrong_password_fails_at_once(servers, database):
    with pgbouncer(servers.postgres) as through:
        store = Store(through(database.url))
        shown = "select current_setting('idle_in_transaction_session_timeout'), current_setting('application_name')"
        assert (await store.execute(text(shown))).one() == ("20s", "nightrounds")
        await store.close()

        with pytest.raises(Exception) as raised:
            await Store(through(database.url).replace(urlsplit(database.url).password, "wrong")).connect()

    ending = move_for_error(raised.value, Settings())
    assert (ending.to, ending.reason) == ("failed", "refused")
    assert "the password" in ending.message


@pytest.mark.parametrize(("query", "is_named"), [("sslmod=disable", True), ("password=ab&sslmod=cd", False)])
async def test_a_misspelt_parameter_is_no_outage_and_is_named_unless_it_may_be_part_of_a_password(
    servers, database, query, is_named
):
    with pgbouncer(servers.postgres) as through, pytest.raises(Exception) as raised:
        await Store(f"{through(database.url)}?{query}").connect()

    ending = move_for_error(raised.value, Settings())
    assert (ending.to, "sslmod" in ending.message) == ("failed", is_named)


async def test_users_sql_is_not_run_where_pgbouncer_logs_everyone_in_as_the_owner(servers, own_stack):
    url = own_stack.environment["NIGHTROUNDS_DATABASE_URL"]
    with pgbouncer(servers.postgres, f"user={OWNER} password={urlsplit(url).password}") as through:
        warehouses = Warehouses(Settings(database_url=through(url)))
        warehouse = await warehouses.of(PipelineSettings(name="forced"))
        with pytest.raises(Refused, match=f"_builder in as {OWNER}, so no SQL was run"):
            async with warehouse.builder():
                pass
        await warehouses.close()
