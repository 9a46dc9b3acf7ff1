"""The HTTP API, the events and the command line, as other programs use them."""

import asyncio
import json
import subprocess
import sys

import aio_pika
import httpx
import jsonschema
import pytest

from services.api.web.body_limit import MAX_ANONYMOUS_BYTES
from shared.base.problems import Conflict
from shared.events.models import EXCHANGE
from tests.harness import run_async

TWO_TASKS = {"transformers/a.sql": "select 1 as n", "transformers/b.sql": "select n / 0 from a"}


def test_errors_are_problem_documents_and_a_token_is_always_needed(project, stack):
    anonymous = httpx.get(f"{stack.api_url}/api/v1/runs", trust_env=False)
    unknown = project.client.http.get("/runs/999999")
    invalid = project.client.http.post(f"{project.path}/runs", json={"as_of": "a patient's name"})

    for response, status in ((anonymous, 401), (unknown, 404), (invalid, 422)):
        assert (response.status_code, response.json()["status"]) == (status, status)
        assert response.headers["content-type"] == "application/problem+json"
    assert "patient's name" not in invalid.text


def test_a_large_body_is_not_parsed_until_its_sender_is_known(project, stack):
    unparsable = {"content": b"{" * (MAX_ANONYMOUS_BYTES + 1), "headers": {"content-type": "application/json"}}

    assert httpx.post(f"{stack.api_url}/api/v1/check", trust_env=False, **unparsable).status_code == 401
    assert project.client.http.post("/check", **unparsable).status_code == 422


def test_an_idempotency_key_starts_one_run_and_lists_are_paged(project):
    project.write({"transformers/a.sql": "select 1"}).apply()

    def start(key, **options):
        return project.client.send("POST", f"{project.path}/runs", options, headers={"Idempotency-Key": key})

    first, again, other = start("monday"), start("monday"), start("tuesday")
    assert (first.status_code, first.json()["id"]) == (202, again.json()["id"])
    with pytest.raises(Conflict, match="asked for something else"):
        start("monday", as_of="2020-01-01")

    page = project.client.get("/runs", pipeline=project.name, limit=1)
    last = project.client.get("/runs", pipeline=project.name, limit=1, offset=page["next_offset"])
    assert [each["items"][0]["id"] for each in (page, last)] == [other.json()["id"], first.json()["id"]]
    assert last["next_offset"] is None


def test_a_subscriber_and_the_stream_get_the_same_cloud_events_and_they_fit_the_asyncapi_document(project, stack):
    async def run_and_listen():
        async with await aio_pika.connect(stack.settings.require("amqp_url")) as connection:
            queue = await (await connection.channel()).declare_queue(exclusive=True)
            await queue.bind(EXCHANGE, f"task.failed.{project.name}.#")
            run = await asyncio.to_thread(project.write(TWO_TASKS).run)
            async with queue.iterator(timeout=30) as messages:
                return run, await anext(messages)

    run, message = run_async(run_and_listen())
    streamed = list(project.client.events(run.id))

    assert message.content_type == "application/cloudevents+json"
    assert json.loads(message.body) in streamed
    assert [streamed[0]["type"], streamed[-1]["type"]] == ["run.requested", "run.failed"]
    about_b = [event["type"] for event in streamed if event["data"].get("task") == "transformers/b"]
    # The sweep queues a task again if its worker is slow to claim it.
    assert list(dict.fromkeys(about_b)) == ["task.queued", "task.started", "task.failed"]
    document = project.client.get("/asyncapi.json")
    for event in streamed:
        payload = document["channels"][event["type"]]["messages"][event["type"]]["payload"]
        jsonschema.validate(event, payload | {"components": document["components"]})


def test_the_command_line_from_an_empty_folder_to_a_repaired_run(project):
    def call(*arguments, status=0):
        done = project.cli(*arguments, "--json")
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    folder = project.scratch / "new" / project.name
    call("init", folder)
    assert "already exists" in call("init", folder, status=2)["error"]
    (folder / "transformers/b.sql").write_text("select day,\nfrom calendar")
    problem = call("check", folder, status=2)["problems"][0]
    assert (problem["path"], problem["line"], problem["column"]) == ("transformers/b.sql", 2, 1)

    (folder / "transformers/b.sql").write_text("select 1 / (day - day) from calendar")
    assert len(call("run", folder, "--dry-run")["tasks"]) == 2
    assert "There is no pipeline" in call("run", project.name, status=2)["error"]
    failed = call("run", folder, "--as-of", "2025-06-30", status=1)
    assert {"id", "state", "published", "started_at", "finished_at"} <= failed.keys()
    keys = ("id", "stage", "state", "reason", "rows", "attempts", "depends_on")
    assert [[task[key] for key in keys] for task in failed["tasks"]] == [
        ["transformers/calendar", "transformers", "succeeded", "done", 365, 1, []],
        ["transformers/b", "transformers", "failed", "sql_error", None, 1, ["transformers/calendar"]],
    ]
    assert f"nightrounds resume {failed['id']}" in project.cli("show", failed["id"]).stdout

    (folder / "transformers/b.sql").write_text("select max(day) from calendar")
    assert call("apply", folder)["changed"] == ["transformers/b.sql"]
    assert call("resume", failed["id"])["published"]
    assert [run["state"] for run in call("runs", project.name)] == ["succeeded", "failed"]
    status = call("status")
    assert status["warehouses"][project.name] == project.warehouse.url
    assert {"api", "scheduler", "acquisition", "transform", "alerts"} <= status["services"].keys()


def test_help_imports_no_service_and_nothing_heavy():
    probe = "import sys, nightrounds.cli; print(*{name.partition('.')[0] for name in sys.modules})"
    imported = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()

    assert "typer" in imported
    assert {"services", "sqlalchemy", "sqlglot", "pydantic", "httpx", "asyncpg"}.isdisjoint(imported)
