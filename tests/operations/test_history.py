"""What the scheduler reports of the past, and what it lets go of."""

import pytest

from services.scheduler.metrics import read_metrics
from services.scheduler.retention import prune
from shared.base.problems import NotFound
from shared.worker.deployment import open_deployment
from tests.canaries.ward import attempt
from tests.harness import REPOSITORY, Database, Project, eventually, run_async
from tests.operations.watching import figure

AGE = "now() - interval '500 days'"


def as_scheduler(stack, action):
    async def act():
        async with open_deployment(stack.settings, "test") as deployment:
            return await action(deployment)

    return run_async(act())


def figures(stack):
    return [sample for family in as_scheduler(stack, read_metrics) for sample in family.samples]


def test_a_night_is_missed_until_its_data_is_published_and_a_rollback_ages_the_data(own_stack, tmp_path):
    stack = own_stack
    stack.start_services(["api", "scheduler", "acquisition", "transform"])
    project, control = Project(stack, tmp_path), Database(stack.settings.require("database_url"))

    def gauge(name):
        return figure(figures(stack), f"nightrounds_{name}_seconds", pipeline=project.name)

    project.source_files({"people.csv": "id\n1\n"}, settings='schedule: "0 2 29 2 *"')
    project.write({"transformers/ids.sql": "select id::int from ehr.people", "transformers/one.sql": "select 1"})
    first = project.run().succeeded()
    eventually(lambda: gauge("overdue") == 0)

    (project.scratch / "ehr/people.csv").write_text("id\nx\n")
    control.execute(f"update ticks set due_at = now() where pipeline = '{project.name}'")
    night = eventually(
        lambda: control.value("select id from runs where pipeline = $1 and id > $2", project.name, first.id)
    )
    assert project.wait(night).state == "failed"
    control.execute(f"update runs set requested_at = now() - interval '7 hours' where id = {night}")
    project.run(select=["transformers/one"]).succeeded()  # it publishes, but no new data
    assert gauge("overdue") > 7 * 3600

    (project.scratch / "ehr/people.csv").write_text("id\n2\n")
    project.run().succeeded()
    assert gauge("overdue") == 0
    project.rollback().succeeded()
    now = control.value("select now()")
    assert gauge("data_age") > (now - first.finished_at).total_seconds()
    failed = figure(figures(stack), "nightrounds_failed_tasks_last_day", pipeline=project.name, stage="transformers")
    assert failed == 1


def test_the_docs_give_every_gauge(own_stack):
    page = (REPOSITORY / "docs/operate/operations.md").read_text()
    names = [family.name.removeprefix("nightrounds_") for family in as_scheduler(own_stack, read_metrics)]
    assert {"overdue_seconds", "stale_tables", "parked_messages"} <= set(names)  # one from each source
    assert [name for name in names if f"`{name}`" not in page] == []


def test_old_history_is_pruned_but_for_what_is_still_needed(own_stack, tmp_path):
    own_stack.environment["NIGHTROUNDS_KEEP_RELEASES"] = "2"
    own_stack.start_services(["api", "scheduler", "transform"])
    control = Database(own_stack.settings.require("database_url"))
    project = Project(own_stack, tmp_path).write({"transformers/a.sql": "select 1", "transformers/b.sql": "select 2"})
    replaced, carried = project.run(), project.run()
    earlier, current = project.run(select=["a"]), project.run(select=["a"])
    project.write({"transformers/b.sql": "select 1 / 0 as only_in_a_draft"})
    failed, held, export, unreported, young = (attempt(project, "dev") for _ in range(5))
    baseline, pinned = attempt(project, "dev"), attempt(project, "dev")
    project.write({"transformers/b.sql": "select 1 / 0 as only_in_a_lost_draft"})
    lost, newest = attempt(project, "dev"), attempt(project.write({"transformers/b.sql": "select 3"}), "dev")
    releases = project.warehouse_as_superuser
    eventually(lambda: releases.value("select count(*) from nightrounds.releases") == 2)
    own_stack.stop_services()
    releases.execute(f"""
        insert into nightrounds.generations values ('few', 1, 1, '', false, null, 'admin');
        insert into nightrounds.snapshots (subsample, generation, build, state, content) values
            ('few', 1, '', 'baseline', '{{"run": {baseline.id}, "revision": {pinned.revision}, "tables": {{}}}}')
    """)
    audited = control.value("select count(*) from audit")
    control.execute(f"""
        update runs set finished_at = {AGE}, reported = id <> {unreported.id} where id <> {young.id};
        update runs set reported = true where id = {young.id};
        update runs set state = 'held' where id = {held.id};
        update runs set request = request || '{{"kind": "export"}}' where id = {export.id};
        update revisions set created_at = {AGE};
        update events set created_at = {AGE} where run is distinct from {young.id};
        delete from outbox;
        insert into outbox (event) select min(id) from events where run = {failed.id};
        insert into mail (id, topic, recipients, subject, body, created_at, sent_at) values
            ('old', 't', '{{}}', '', '', {AGE}, {AGE}),
            ('unsent', 't', '{{}}', '', '', {AGE}, null),
            ('starts a pause', 't', '{{}}', '', '', {AGE} + interval '1 day', {AGE})
    """)

    as_scheduler(own_stack, prune)

    kept = (carried, earlier, current, held, export, unreported, young, baseline, newest)
    assert control.rows("select id from runs order by 1") == [(run.id,) for run in kept]
    assert control.rows("select distinct run from events order by 1") == [(failed.id,), (young.id,)]
    assert control.rows("select id from mail order by 1") == [("starts a pause",), ("unsent",)]
    assert control.value("select count(*) from audit") == audited
    assert control.value("select count(*) from revisions where id = any($1)", [lost.revision, failed.revision]) == 0
    assert control.value("select count(*) from revisions where id = $1", pinned.revision) == 1
    contents = b" ".join(content for (content,) in control.rows("select content from blobs"))
    assert (b"only_in_a_draft" in contents, b"only_in_a_lost_draft" in contents) == (True, False)

    own_stack.start_services(["api", "scheduler", "transform"])
    with pytest.raises(NotFound):
        project.report(replaced.id)
    assert list(project.client.events(current.id)) == []
    project.rollback().succeeded()
    project.run(select=["a"]).succeeded()
