"""A comparison, a decision or a publish that breaks off half-way, or is carried on by a worker that has lost it."""

from contextlib import contextmanager, suppress

import pytest

from nightrounds.output import Unavailable
from services.transform.canaries.step import watch
from shared.base.faults import Transient
from shared.control.runs import get_run
from shared.worker.deployment import open_deployment
from shared.worker.runtime import Assignment
from tests.canaries.ward import Ward
from tests.harness import Project, eventually


@pytest.fixture(scope="module")
def ward(stack, tmp_path_factory):
    ward = Ward(Project(stack, tmp_path_factory.mktemp("interrupted"))).frozen()
    corrected(ward).succeeded()
    return ward


def corrected(ward):
    """A night that opens a finding, and closes that of the night before."""
    ward.source.execute("update encounters set cost = cost + 1 where id = 'e11'")
    return ward.run()


@contextmanager
def failing_once(database, error, write, condition="true"):
    database.execute(f"""
        create schema failing;
        create sequence failing.tries;
        create function failing.once() returns trigger language plpgsql security definer as
            'begin if nextval(''failing.tries'') = 1 then raise {error}; end if; return coalesce(new, old); end';
        create trigger once before {write} for each row when ({condition}) execute function failing.once()
    """)
    try:
        yield
        assert database.value("select is_called from failing.tries"), "the write was never tried"
    finally:
        database.execute("drop schema failing cascade")


def test_each_finding_that_opens_or_closes_is_announced_once_whichever_attempt_did_it(ward, control):
    (earlier,) = ward.findings()
    since = control.value("select max(id) from events")
    is_ours = f"routing_key like 'canary.%.{ward.name}.few'"

    with (
        failing_once(control, "serialization_failure", "insert on events", f"new.{is_ours}"),
        failing_once(ward.warehouse_as_superuser, "serialization_failure", "insert on nightrounds.snapshots"),
    ):
        run = corrected(ward).succeeded()

    (opened,) = ward.findings()
    told = "select body::jsonb ->> 'type', (body::jsonb #>> '{data,finding}')::int from events"
    assert run["canaries/few"].attempts == 3
    assert control.rows(f"{told} where id > $1 and {is_ours} order by id", since) == [
        ("canary.variance", opened["id"]),
        ("canary.closed", earlier["id"]),
    ]


def test_what_a_failed_run_found_is_announced_though_it_is_never_resumed(ward, control):
    with failing_once(control, "disk_full", "insert on events", f"new.routing_key like 'canary.%.{ward.name}.few'"):
        failed = corrected(ward)
    assert failed["canaries/few"].reason == "disk_full"

    eventually(lambda: control.value("select true from mail where id = $1", f"canaries.{failed.build}.few"))

    told = "select split_part(routing_key, '.', 2) from events where run = $1 and routing_key like $2 order by id"
    assert control.rows(told, failed.id, f"canary.%.{ward.name}.few") == [("variance",), ("closed",)]


def test_what_a_failed_run_found_is_announced_though_its_warehouse_cannot_be_tidied(ward, control):
    with (
        failing_once(control, "disk_full", "insert on events", f"new.routing_key like 'canary.%.{ward.name}.few'"),
        failing_once(ward.warehouse_as_superuser, "disk_full", "delete on nightrounds.receipts"),
    ):
        failed = corrected(ward)
        eventually(lambda: control.value("select true from mail where id = $1", f"canaries.{failed.build}.few"))

    assert failed["canaries/few"].reason == "disk_full"


def test_each_decision_that_took_effect_is_audited_and_announced_once(project, control):
    ward = Ward(project)
    ward.run().succeeded()
    ours = f"pipelines/{ward.name}/%"

    def post_in_vain(failing, path, **body):
        with failing, suppress(Unavailable):
            ward.client.post(f"{ward.path}/{path}", body)

    def at_the_audit():
        return failing_once(control, "disk_full", "insert on audit", f"new.subject like '{ours}'")

    def after_the_audit():
        return failing_once(ward.warehouse_as_superuser, "disk_full", "delete on nightrounds.outbox")

    def new_findings():
        corrected(ward).succeeded()
        return [finding["id"] for finding in ward.findings()]

    post_in_vain(at_the_audit(), "subsamples/few/freeze")
    post_in_vain(at_the_audit(), "findings/dismiss", findings=new_findings(), reason="noise")
    post_in_vain(at_the_audit(), "findings/accept", findings=new_findings(), reason="right")
    new_findings()
    post_in_vain(after_the_audit(), "subsamples/few/regenerate", reason="afresh")
    ward.run().succeeded()

    audited = "select action, detail ->> 'reason' from audit where subject like $1 and action ~ '^canary' order by id"
    assert control.rows(audited, ours) == [
        ("canary.freeze", None),
        ("canary.dismiss", "noise"),
        ("canary.accept", "right"),
        ("canary.regenerate", "afresh"),
    ]
    told = "select split_part(routing_key, '.', 2) from events where routing_key like $1 order by id"
    events = [name for (name,) in control.rows(told, f"canary.%.{ward.name}.few")]
    assert events == ["frozen", "variance", "dismissed", "variance", "accepted", "variance", "closed", "regenerated"]


async def test_a_comparison_that_wakes_after_a_later_night_opens_no_finding(ward):
    earlier = corrected(ward).succeeded()
    corrected(ward).succeeded()
    before = ward.findings()
    untidied = "select true from nightrounds.receipts where outcome -> 'recipes' = '[]'"
    eventually(lambda: not ward.warehouse_as_superuser.value(untidied))

    async with open_deployment(ward.stack.settings, "zombie") as deployment:
        late = Assignment(deployment, await get_run(deployment.store, earlier.id), "canaries/few", 1, ())
        with pytest.raises(Transient, match="taken from its worker"):
            await watch(late)

    assert ward.findings() == before


def test_a_publish_that_fails_at_the_baseline_has_published_nothing(ward):
    before = ward.rows("select sum(cost) from custom.visits")

    with failing_once(ward.warehouse_as_superuser, "disk_full", "update on nightrounds.snapshots"):
        run = corrected(ward)

    assert (run["publish/release"].reason, run.published) == ("disk_full", False)
    assert ward.rows("select sum(cost) from custom.visits") == before


def test_a_rollback_that_has_happened_waits_for_room_to_say_so(ward, control):
    goes = corrected(ward).succeeded()

    with failing_once(control, "disk_full", "update of rolled_back_by on runs", f"new.id = {goes.id}"):
        rollback = ward.rollback().succeeded()

    assert control.value("select rolled_back_by from runs where id = $1", goes.id) == rollback.id
