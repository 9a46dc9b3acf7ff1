"""A service as a process: its probes, its log, and how it ends."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import asyncpg
import pytest

from shared.base.problems import Refused
from shared.base.settings import Settings
from shared.servers.daemons import Daemon, free_port
from shared.worker.probes import open_probes
from tests.commands import command
from tests.harness import REPOSITORY, Project, eventually
from tests.operations.watching import answers, figure, get, log_of, probes_of, scrape


def test_every_service_is_live_ready_and_measured_on_a_loopback_port_of_its_own(own_stack):
    stack = own_stack
    stack.start_services()
    urls = {name: probes_of(stack.home, daemon) for name, daemon in stack.services.items()}
    assert len(set(urls.values())) == len(urls)
    for name, url in urls.items():
        assert url.startswith("http://127.0.0.1:")
        eventually(lambda url=url: answers(f"{url}/readyz"))
        assert get(f"{url}/livez").text == "ok\n"
        assert figure(scrape(url), "nightrounds_ready", service=name) == 1
    assert get(f"{stack.api_url}/metrics").status_code != 200


def test_the_local_stack_moves_a_long_log_aside_under_its_writer(stack, tmp_path):
    writer, go_on = Daemon("writer", stack.home / "chatty"), tmp_path / "go_on"
    script = f"head -c 20000001 /dev/zero; until [ -e {go_on} ]; do sleep 0.1; done; echo later"
    writer.start(["sh", "-c", script], os.environ)
    writer.wait_until(lambda: writer.log.stat().st_size > 20_000_000)
    stack.trimmer.stop()
    stack.up()
    eventually(lambda: writer.log.stat().st_size == 0)
    go_on.touch()
    eventually(lambda: writer.log.read_text() == "later\n")
    assert writer.log.with_suffix(".log.1").stat().st_size == 20_000_001


async def test_sigterm_finishes_the_task_in_hand_takes_no_other_and_logs_both(own_stack, tmp_path):
    own_stack.start_services(["api", "scheduler", "transform"])
    project, worker = Project(own_stack, tmp_path), own_stack.services["transform"]
    project.write({"transformers/first.sql": "select 1 as n"}).run().succeeded()
    project.write(
        {
            "transformers/slow.sql": "select 1 as n from pg_advisory_xact_lock(7)",
            "transformers/after.sql": "select n from slow",
        }
    )
    probes, process = probes_of(own_stack.home, worker), worker.process
    blocker = await asyncpg.connect(project.warehouse_as_superuser.url)
    await blocker.execute("select pg_advisory_lock(7)")
    run = project.start()
    eventually(lambda: project.report(run).states.get("transformers/slow") == "running")
    process.send_signal(signal.SIGTERM)
    eventually(lambda: get(f"{probes}/readyz").text == "draining\n")
    assert answers(f"{probes}/livez")
    await blocker.close()
    eventually(lambda: worker.process is None)

    ran = project.report(run)
    assert (ran["transformers/slow"].state, ran["transformers/slow"].attempts) == ("succeeded", 1)
    assert ran["transformers/after"].attempts == 0
    lines = log_of(worker)
    about_slow = [line for line in lines if line.get("task") == "transformers/slow"]
    assert [(line["event"], line["run"], line["attempt"], line["service"]) for line in about_slow] == [
        ("task started", run, 1, "transform"),
        ("task ended", run, 1, "transform"),
    ]
    assert lines[-1]["event"] == "stopped"
    assert not list(own_stack.home.glob("targets/transform-*"))

    own_stack.environment["NIGHTROUNDS_ONCE_IDLE_SECONDS"] = "0.2"
    assert command(own_stack, "serve", "acquisition", "--once", timeout=120).returncode == 0


@pytest.fixture
def closed_port():
    """Ours, and refusing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("variable", "url", "why"),
    [
        ("DATABASE_URL", "postgresql://nobody@127.0.0.1:{}/none", "starting\n"),
        ("AMQP_URL", "amqp://nobody:x@127.0.0.1:{}/", "not consuming nightrounds.stage.acquisition\n"),
    ],
)
def test_a_worker_without_a_server_is_live_and_not_ready(stack, tmp_path, closed_port, variable, url, why):
    daemon, address = Daemon("lonely", tmp_path), f"127.0.0.1:{free_port()}"
    given = {f"NIGHTROUNDS_{variable}": url.format(closed_port), "NIGHTROUNDS_PROBE_LISTEN": address}
    daemon.start([sys.executable, "-m", "nightrounds", "serve", "acquisition"], stack.environment | given)
    try:
        eventually(lambda: answers(f"http://{address}/livez"))
        eventually(lambda: get(f"http://{address}/readyz").text == why)
        assert get(f"http://{address}/readyz").status_code == 503
    finally:
        daemon.stop()


async def test_a_stuck_event_loop_is_not_live(monkeypatch):
    monkeypatch.setattr("shared.worker.probes._TIMEOUT_SECONDS", 0.1)
    with open_probes("stuck", Settings()) as probes:
        answer = get(f"{probes.url}/livez")  # which blocks this loop
    assert (answer.status_code, answer.text) == (503, "the event loop is stuck\n")


def test_a_crash_is_logged_as_json_without_its_text(stack):
    program = """if True:
        from shared.worker.process import ServeOptions, run_service
        async def serve(*_): int("Mrs Planted")
        run_service("fragile", serve, ServeOptions())
    """
    done = subprocess.run([sys.executable, "-c", program], env=stack.environment, capture_output=True, text=True)
    last = json.loads(done.stderr.splitlines()[-1])
    assert (done.returncode, last["event"], last["error"]) == (1, "crashed", "ValueError")
    assert "Planted" not in done.stderr


def test_a_stage_that_is_not_the_services_is_bad_input(stack):
    wrong = command(stack, "serve", "alerts", "--stage", "measures", timeout=120)
    assert (wrong.returncode, "Its stages are alerts" in wrong.stderr) == (2, True)
    assert "takes no tasks" in command(stack, "serve", "scheduler", "--once", timeout=120).stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [("KEEP_RUNS_DAYS", "-1"), ("LISTEN", "hunter2"), ("LEASE_SECONDS", "nan"), ("LOG_LEVEL", "hunter2")],
)
def test_a_bad_setting_is_named_and_not_quoted(monkeypatch, name, value):
    monkeypatch.setenv(f"NIGHTROUNDS_{name}", value)
    with pytest.raises(Refused, match=f"^NIGHTROUNDS_{name}: ") as refused:
        Settings.load()
    assert value not in str(refused.value)


def test_a_slash_at_the_end_of_the_address_does_not_reach_links():
    assert Settings(url="https://rounds.example/").url == "https://rounds.example"


def test_the_docs_give_every_setting_and_its_default():
    page = (REPOSITORY / "docs/operate/settings.md").read_text()
    documented = dict(re.findall(r"^\| `NIGHTROUNDS_(\w+)` \|(.*?)\|", page, re.MULTILINE))
    assert documented.keys() == {name.upper() for name in Settings.model_fields} | {"CACHE"}
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, str | int | float) and field.default != "":
            assert documented[name.upper()].strip() == f"`{field.default}`"
