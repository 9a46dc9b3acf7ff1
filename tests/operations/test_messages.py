"""Poison messages, and a subscriber of the user's own."""

import json
import secrets
import sys

import aio_pika
import pytest

from nightrounds.client import Client
from shared.base.problems import Refused
from shared.events.models import TaskEvent
from shared.events.topology import PARKED, STAGE_QUEUES
from shared.servers.daemons import Daemon
from tests.commands import command
from tests.harness import REPOSITORY, Project, client_with, eventually
from tests.operations.watching import answers, figure, probes_of, publish, scrape

QUEUE = "nightrounds.stage.transformers"


@pytest.fixture
def parked(stack):
    """Gives the list. Whatever is parked before or after the test is thrown away."""
    client = Client(stack.settings)

    def listed():
        return list(client.every("/parked"))

    client.post("/parked/discard", {"ids": [each["id"] for each in listed()]})
    yield listed
    client.post("/parked/discard", {"ids": [each["id"] for each in listed()]})


def test_parked_messages_are_counted_by_queue_and_show_no_text_of_the_senders(own_stack):
    own_stack.start_services(["scheduler", "transform"])
    for daemon in (own_stack.services["scheduler"], own_stack.services["transform"]):
        eventually(lambda daemon=daemon: answers(f"{probes_of(own_stack.home, daemon)}/readyz"))
    url, probes = own_stack.settings.require("amqp_url"), probes_of(own_stack.home, own_stack.services["scheduler"])
    publish(url, "private", b"{}", exchange=PARKED, headers={"x-death": [{"queue": "private", "reason": "private"}]})
    publish(url, "task.queued.stranger.transformers", b"private", b"private")

    eventually(lambda: figure(scrape(probes), "nightrounds_parked_messages", queue=QUEUE) == 2)

    samples = scrape(probes)
    assert figure(samples, "nightrounds_parked_messages", queue="unknown") == 1
    assert "private" not in str(samples)


def test_poison_is_parked_blocks_nothing_and_shows_its_bytes_only_to_phi(project, stack, parked):
    secret = f"Mrs {secrets.token_hex(4)}"
    poison, url = f"\x1b[2J{secret}".encode() + b"\xff", stack.settings.require("amqp_url")
    publish(url, "task.queued.stranger.transformers", *[poison] * 7)  # more than a worker has slots
    forged = {"x-death": [{"queue": secret, "reason": secret}]}
    publish(url, secret, b"{}", exchange=PARKED, headers=forged)
    project.write({"transformers/one.sql": "select 1 as n"}).run().succeeded()

    eventually(lambda: sum(each["copies"] for each in parked()) == 8)
    by_queue = {each["queue"]: each for each in parked()}
    ours, stray = by_queue[QUEUE], by_queue[None]
    assert (ours["reason"], ours["copies"], ours["size"]) == ("not_an_event", 7, len(poison))
    listing = command(stack, "parked", "list").stdout
    logs = [log.read_text() for log in stack.home.glob("logs/*.log")]
    assert ours["id"] in listing
    assert secret not in "".join([listing, json.dumps(parked()), *logs])

    with pytest.raises(Refused, match="role operator"):
        client_with(stack, "viewer", phi=True).get("/parked")
    with pytest.raises(Refused, match="phi"):
        client_with(stack, "admin").send("GET", f"/parked/{ours['id']}/body")
    reader = client_with(stack, "operator", phi=True)
    shown = command(stack, "parked", "show", ours["id"], token=reader.token).stdout
    assert shown == f"\N{REPLACEMENT CHARACTER}[2J{secret}\\xff\n"
    audited = project.client.get("/audit", actor=reader.user)["items"]
    assert [(each["action"], each["subject"]) for each in audited] == [("phi.read", f"parked/{ours['id']}")]

    replayed = command(stack, "parked", "replay", "--all", "--json")
    assert (replayed.returncode, json.loads(replayed.stdout)) == (1, {"done": [ours["id"]], "left": [stray["id"]]})
    eventually(lambda: [each["copies"] for each in parked()] == [1, 7])  # it is still poison
    project.client.post("/parked/discard", {"ids": [ours["id"]]})
    assert [each["id"] for each in parked()] == [stray["id"]]


async def test_a_parked_task_runs_when_it_is_replayed(own_stack, tmp_path):
    own_stack.environment["NIGHTROUNDS_SWEEP_SECONDS"] = "3600"  # or the sweep would send it again first
    own_stack.start_services(["api", "scheduler"])
    project = Project(own_stack, tmp_path).write({"transformers/one.sql": "select 1 as n"})
    run = project.start()
    eventually(lambda: project.report(run).housekeeping)
    async with await aio_pika.connect(own_stack.settings.require("amqp_url")) as connection:
        async for message in await (await connection.channel()).get_queue(STAGE_QUEUES["prepare"].name):
            await message.reject()
            break
    (found,) = eventually(lambda: project.client.get("/parked")["items"])
    assert (found["event"], found["run"], found["reason"]) == ("task.queued", run, "kept_failing")

    own_stack.start_services(["transform"])
    assert project.client.post("/parked/replay", {"ids": [found["id"]]})["done"] == [found["id"]]
    project.wait(run).succeeded()
    assert project.client.get("/parked")["items"] == []


def test_the_example_subscriber_reacts_once_to_each_failure(project, stack, tmp_path):
    url, subscriber = stack.settings.require("amqp_url"), Daemon("subscriber", tmp_path)
    project.write({"transformers/good.sql": "select 1 as n"}).run().succeeded()
    subscriber.start([sys.executable, REPOSITORY / "examples/on_task_failed.py"], {"NIGHTROUNDS_AMQP_URL": url})
    try:
        subscriber.wait_until(lambda: "Listening" in subscriber.log.read_text())
        failed = {"stage": "alerts", "state": "failed", "reason": "timeout", "message": "", "attempts": 1}
        twice = json.dumps(TaskEvent(pipeline=project.name, run=2**30, task="alerts/a", **failed).envelope())
        publish(url, f"task.failed.{project.name}.alerts", twice.encode(), twice.encode())
        ran = project.write({"transformers/bad.sql": "select 1 / 0 as n"}).run()
        eventually(lambda: "transformers/bad" in subscriber.log.read_text())
    finally:
        subscriber.stop()
    assert [line for line in subscriber.log.read_text().splitlines() if project.name in line] == [
        f"{project.name}, run {2**30}: alerts/a failed (timeout)",
        f"{project.name}, run {ran.id}: transformers/bad failed (sql_error)",
    ]


def test_the_example_subscriber_keeps_an_event_whose_reaction_fails(project, stack, tmp_path):
    url, example = stack.settings.require("amqp_url"), REPOSITORY / "examples/on_task_failed.py"
    broken = tmp_path / "broken.py"
    broken.write_text(example.read_text().replace("{task['reason']}", "{task['misspelt']}"))
    subscriber = Daemon("subscriber", tmp_path)
    try:
        subscriber.start([sys.executable, broken], {"NIGHTROUNDS_AMQP_URL": url})
        eventually(lambda: "Listening" in subscriber.log.read_text())
        project.write({"transformers/bad.sql": "select 1 / 0 as n"}).run()
        eventually(lambda: subscriber.process is None)

        subscriber.start([sys.executable, example], {"NIGHTROUNDS_AMQP_URL": url})
        eventually(lambda: project.name in subscriber.log.read_text())
    finally:
        subscriber.stop()
    assert "transformers/bad failed (sql_error)" in subscriber.log.read_text()
