"""`serve --once`: a job that runs one task, and leaves the rest as it found it."""

import secrets
import signal
from contextlib import contextmanager

import aio_pika
import pytest

from shared.events.topology import STAGE_QUEUES
from shared.servers.daemons import Daemon
from tests.harness import Database, Project, eventually, run_async
from tests.operations.watching import answers, log_of, probes_of, publish


def runs_served_by(job):
    eventually(lambda: job.process is None)
    return [line["run"] for line in log_of(job) if line["event"] == "task ended"]


class Jobs:
    """A stack with no workers but the jobs that a test starts."""

    def __init__(self, stack, folder):
        stack.start_services(["api", "scheduler"])
        self.stack, self.folder = stack, folder
        self.control = Database(stack.environment["NIGHTROUNDS_DATABASE_URL"])
        self.amqp_url = stack.environment["NIGHTROUNDS_AMQP_URL"]

    def start_run(self):
        run = Project(self.stack, self.folder).write({"transformers/a.sql": "select 1 as n"}).start()
        eventually(lambda: self.control.rows("select id from tasks where run = $1 and state = 'queued'", run))
        return run

    def start(self, *arguments):
        job = Daemon(secrets.token_hex(4), self.stack.home / "logs")
        self.stack.serve(job, [*arguments, "--once"])
        return job

    def runs_served(self, *arguments):
        return runs_served_by(self.start(*arguments))

    @contextmanager
    def claims_failing(self):
        """As they do while the control store restarts."""
        self.control.execute("""
            create function away() returns trigger language plpgsql as $$ begin raise sqlstate '57P03'; end $$;
            create trigger away before update on tasks for each row when (new.state = 'running') execute function away()
        """)
        yield
        self.control.execute("drop trigger away on tasks")

    def failed_deliveries(self, stage):
        """What the broker counts against each waiting message. It parks one at 20."""

        async def count():
            async with await aio_pika.connect(self.amqp_url) as connection:
                queue = await (await connection.channel()).get_queue(STAGE_QUEUES[stage].name)
                counts = []
                while message := await queue.get(fail=False):
                    counts.append(message.headers.get("x-delivery-count", 0))
                return counts

        return run_async(count())


@pytest.fixture
def jobs(own_stack, tmp_path):
    return Jobs(own_stack, tmp_path)


def test_a_repeated_message_does_not_use_up_a_job(jobs):
    first = jobs.start_run()
    assert jobs.runs_served("transform") == [first]
    key, body = jobs.control.rows("select routing_key, body from events where routing_key ~ 'queued.*prepare$'")[0]
    publish(jobs.amqp_url, key, *[body.encode()] * 3)

    second = jobs.start_run()

    assert jobs.runs_served("transform", "--stage=prepare") == [second]


def test_a_job_between_two_stages_runs_one_task_and_brings_the_other_no_nearer_to_being_parked(jobs):
    jobs.start_run()
    jobs.runs_served("transform")
    jobs.start_run()
    queued = "select distinct stage from tasks where state = 'queued'"
    eventually(lambda: len(jobs.control.rows(queued)) == 2)

    with jobs.claims_failing():  # until the job has a message from each
        job = jobs.start("transform")
        eventually(lambda: answers(f"{probes_of(jobs.stack.home, job)}/readyz"))

    assert len(runs_served_by(job)) == 1
    assert jobs.control.value("select sum(attempts) from tasks") == 2
    assert set(jobs.failed_deliveries("prepare") + jobs.failed_deliveries("transformers")) == {0}


def test_a_job_that_cannot_claim_its_task_still_stops_when_asked(jobs):
    jobs.start_run()
    with jobs.claims_failing():
        job = jobs.start("transform")
        eventually(lambda: "control store unavailable" in job.log.read_text())

        job.process.send_signal(signal.SIGTERM)

        assert runs_served_by(job) == []
    assert log_of(job)[-1]["event"] == "stopped"
    assert len(jobs.runs_served("transform")) == 1


def test_a_job_sends_the_alert_that_it_runs(jobs):
    jobs.stack.start_services(["transform"])
    project = Project(jobs.stack, jobs.folder)
    run = project.write({"alerts/overdue.sql": "/*--- recipients: [nurse@example.org] */ select 1 as n"}).start()

    assert jobs.runs_served("alerts") == [run]

    assert project.wait(run)["alerts/overdue"].details["mail"] == "sent"
    assert [message["To"] for message in project.mail()] == ["nurse@example.org"]
