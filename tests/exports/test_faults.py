"""However an export ends, there is one right package or none, and no replica."""

import signal
import sys
from http import HTTPStatus

import psutil
import pytest

from shared.servers.daemons import Daemon
from tests.buckets import bucket  # noqa: F401
from tests.exports.cloud_sql import PRIMARY, PROJECT, CloudSqlDouble
from tests.exports.studies import APPENDED, MERGED, Package, Studies
from tests.exports.uploads import break_uploads
from tests.harness import Database, eventually

# So that a first attempt is still running when its worker is killed, however quick its work is.
_FIRST_ATTEMPTS_NEVER_END = """
    create function skip() returns trigger language plpgsql as 'begin return null; end';
    create trigger skip before update on tasks for each row
    when (new.state = 'succeeded' and new.attempts = 1) execute function skip()
"""


@pytest.fixture
def alone(own_stack, primary, standing_port, tmp_path):
    """Studies on a stack with short leases, whose export worker the test starts."""
    quick = {"LEASE_SECONDS": "1.5", "SWEEP_SECONDS": "0.2", "MAX_ATTEMPTS": "20"}
    own_stack.environment |= {f"NIGHTROUNDS_{name}": value for name, value in quick.items()}
    own_stack.start_services(["api", "scheduler"])
    studies = Studies(own_stack, tmp_path, primary, standing_port)
    studies.control = Database(own_stack.environment["NIGHTROUNDS_DATABASE_URL"])
    return studies


@pytest.fixture
def cloud(alone, primary, tmp_path):
    with CloudSqlDouble(primary, tmp_path / "cloud") as double:
        alone.connect(alone.source_url, "ehr", **double.options)
        alone.extract(replica={"provider": "cloud_sql", "project": PROJECT, "instance": PRIMARY})
        yield double
        alone.stack.stop_services()


def test_a_worker_killed_in_each_part_leaves_one_right_package_and_no_replica(alone):
    stack, record = alone.stack, {"imaging": True, "forms": [MERGED, APPENDED]}
    stack.start_services(["export"])
    undisturbed = alone.delivered(**record)
    received, files = alone.received(), stack.home / "exports"
    alone.extract(replica={"provider": "local"})
    alone.control.execute(_FIRST_ATTEMPTS_NEVER_END)
    under_way = {
        "replica": lambda: any(files.glob("replicas/*/pg_basebackup.log")),
        "extract": lambda: any(files.glob("staging/*/extract-*/*")),
        "transform": lambda: any(files.glob("staging/*/transform-*/*")),
        "check": lambda: True,
        "deliver": lambda: alone.received() != received,
        "teardown": lambda: True,
    }

    id, standbys = alone.begin(**record), set()
    for part, has_begun in under_way.items():
        attempts = "select attempts from tasks where run = $1 and stage = $2"
        eventually(lambda: alone.control.value(attempts, id, f"export_{part}") and has_begun())  # noqa: B023
        stack.services["export"].process.kill()  # and not its children, which a real death also leaves
        standbys |= {Daemon("postgres", folder).process for folder in files.glob("replicas/*")} - {None}
        eventually(lambda: stack.services["export"].process is None)
        stack.start_services(["export"])
    package = Package.of(alone.finish(id))

    assert all(task.attempts >= 2 for task in package.export.tasks)
    assert package.data == undisturbed.data
    assert len(alone.received()) == 2 * len(received)
    assert alone.left_behind(id) == []
    assert standbys and not [each for each in standbys if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert alone.control.value("select count(*) from events where run = $1 and routing_key like 'export.%'", id) == 1


def test_cloud_sql_is_waited_for_and_its_replica_never_outlives_the_export(alone, cloud):
    stack = alone.stack
    stack.start_services(["export"])

    # Another operation is in progress, and then the worker dies while the replica is being created.
    cloud.busy_for = 2
    id = alone.begin()
    eventually(lambda: cloud.inserted)
    stack.services["export"].stop(signal.SIGKILL)
    stack.start_services(["export"])
    eventually(lambda: alone.show(id).tasks[0].attempts > 1)
    cloud.may_finish.set()
    assert len(Package.of(alone.finish(id)).rows("person")) == 2
    [asked] = cloud.inserted
    settings = asked["settings"]
    assert (asked["masterInstanceName"], asked["region"], settings["tier"]) == (PRIMARY, "us-east1", "db-custom-2-8192")
    assert {"max_connections", "max_standby_streaming_delay"} <= {flag["name"] for flag in settings["databaseFlags"]}
    assert list(cloud.instances) == [PRIMARY]

    # It is failed by hand while the replica is being created, which cannot be deleted until that ends.
    cloud.may_finish.clear()
    id = alone.begin()
    eventually(lambda: len(cloud.inserted) == 2)
    conflicts = cloud.conflicts
    assert alone.cli("export", "fail", id, "--no-wait").returncode == 0
    eventually(lambda: cloud.conflicts > conflicts)
    assert alone.control.value("select count(*) from replicas where deleted_at is null") == 1
    cloud.may_finish.set()
    failed = alone.finish(id)
    assert (failed.state, failed.reason, failed.key) == ("failed", "failed_by_hand", None)
    assert list(cloud.instances) == [PRIMARY]

    # The operation is done, with an error.
    cloud.failure = "INTERNAL_ERROR"
    assert "Cloud SQL's operation failed: INTERNAL_ERROR" in alone.refused()
    assert list(cloud.instances) == [PRIMARY]
    assert alone.control.value("select count(*) from replicas where deleted_at is null") == 0

    # The sweep takes orphans of ours, and nothing else.
    label = settings["userLabels"]["nightrounds"]
    ours, theirs = (f"nightrounds-{each}-00000000000" for each in (label, "ffffffff"))
    replica_of = {"masterInstanceName": f"{PROJECT}:{PRIMARY}"}
    cloud.add(f"{theirs}1", settings={"userLabels": {"nightrounds": "ffffffff"}}, **replica_of)
    cloud.add(f"{ours}1", **replica_of)  # unlabelled
    cloud.add(f"{ours}2", settings={"userLabels": {"nightrounds": label}})  # promoted
    kept = set(cloud.instances)
    for number in (3, 4):
        cloud.add(f"{ours}{number}", settings={"userLabels": {"nightrounds": label}}, **replica_of)
    for folder in ("staging/{}1", "scratch/{}1.check-1", "replicas/{}1.aaaaaa"):
        for prefix in (theirs, ours):
            (stack.home / "exports" / folder.format(prefix)).mkdir()
            (stack.home / "exports" / folder.format(prefix) / "file").touch()
    alone.control.execute(f"insert into export_keys values ('{ours}1', '00'), ('{theirs}1', '00')")
    keys = "select array_agg(subject) from export_keys where subject like 'nightrounds-%'"
    eventually(lambda: alone.control.value(keys) == [f"{theirs}1"])
    eventually(lambda: set(cloud.instances) == kept and not any(stack.home.glob(f"exports/*/{ours}*")))
    assert len(list(stack.home.glob(f"exports/*/{theirs}*"))) == 3


def test_jobs_of_one_task_each_share_a_bucket_and_a_frozen_one_leaves_nothing(alone, bucket, tmp_path):  # noqa: F811
    stack = alone.stack
    alone.extract(staging=alone.connect(bucket.url, "staging", **bucket.options))

    def job(name, *arguments):
        """On a machine of its own, as far as files go."""
        daemon = Daemon(name, stack.home / "logs")
        environment = stack.environment | {
            "NIGHTROUNDS_HOME": str(tmp_path / name),
            "NIGHTROUNDS_CONNECTIONS": str(stack.settings.connections_file),
        }
        daemon.start([sys.executable, "-m", "nightrounds", "serve", "export", *arguments], environment)
        return daemon

    others = job("others", *(f"--stage=export_{part}" for part in ("replica", "check", "teardown")))
    job("last", "--stage=export_deliver")
    id = alone.begin()
    for part in ("extract", "transform"):
        while alone.report(id).states.get(f"export_{part}/pilot") != "succeeded":
            once = job(part, "--once", f"--stage=export_{part}")
            eventually(lambda: once.process is None)  # noqa: B023
    assert len(Package.of(alone.finish(id)).rows("condition")) == 3
    assert bucket.storage.list() == []

    # A worker is frozen in the extract, and wakes when the cancelled export has been torn down.
    alone.control.execute(_FIRST_ATTEMPTS_NEVER_END.replace("new.attempts = 1", "new.stage = 'export_extract'"))
    frozen, id = job("frozen", "--stage=export_extract"), alone.begin()
    eventually(lambda: alone.report(id).states.get("export_extract/pilot") == "running")
    frozen.process.suspend()
    alone.client.post(f"/runs/{id}/cancel")
    assert alone.finish(id).state == "cancelled"
    others.stop()
    frozen.process.resume()
    frozen.stop()
    assert bucket.storage.list() == []
    assert list(tmp_path.glob("*/exports/*/*")) == []


def test_a_standby_that_lags_is_waited_for(studies, primary, standing_port):
    standby = Database(primary.url().replace(f":{primary.port}/", f":{standing_port}/"))
    standby.execute("select pg_wal_replay_pause()")
    try:
        eventually(lambda: standby.value("select pg_get_wal_replay_pause_state()") == "paused")
        studies.ehr.execute("update patients set gender = 'late'")
        id = studies.begin(privacy="identified")
        studies.extract(timeout="1s")
        assert "still lagged, after 0:00:01" in studies.refused()
    finally:
        standby.execute("select pg_wal_replay_resume()")

    assert Package.of(studies.finish(id)).values("person", "gender") == [("late",)] * 2


def test_a_fault_in_mid_upload_is_retried_and_the_manifest_comes_last(studies, bucket, monkeypatch):  # noqa: F811
    stored = break_uploads(monkeypatch, "condition.csv", HTTPStatus.SERVICE_UNAVAILABLE)

    export = studies.export(recipient=studies.connect(bucket.url, "bucket", **bucket.options))

    assert f"gs://{export.bucket}/{export.key}".startswith(f"{bucket.url}/pilot/")
    assert len(Package.in_bucket(export, bucket).rows("condition")) == 3
    assert stored[-2:] == ["pilot.zip", "manifest.json"]


def test_a_delivery_that_is_refused_half_way_is_withdrawn(studies, bucket, monkeypatch):  # noqa: F811
    stored = break_uploads(monkeypatch, ".zip", HTTPStatus.FORBIDDEN, times=100)

    message = studies.refused(recipient=studies.connect(bucket.url, "bucket", **bucket.options))

    assert "Cloud Storage refused (Forbidden)" in message
    assert "person.csv" in stored and "manifest.json" not in stored
    assert bucket.storage.list() == []
