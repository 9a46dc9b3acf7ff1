"""The console on a run of 3,000 tasks, and on a pipeline with 1,000 runs. Each page is opened in Chromium.

One run of each is real. The others are copies of its rows in the control store.
"""

from collections.abc import Iterator

from playwright.sync_api import sync_playwright

from benchmarks.bench import Figure, main, seconds
from nightrounds.stack import CONTROL_STORE, OWNER
from tests.harness import Database, Project
from tests.visitors import Visitor, find_chromium

_STAGES = {"transformers": "custom", "data_elements": "rdm", "populations": "populations", "care_gaps": "care_gaps"}
_COPY = """
    with copied as (
        insert into runs (build, pipeline, revision, request, lane, as_of, state, reason, message, published,
            requested_by, requested_at, started_at, finished_at, reported)
        select left(md5(id || ' ' || n), 12), pipeline, revision, request, lane, as_of, state, reason, message,
            published, requested_by, requested_at, started_at, finished_at, true
        from runs, generate_series(1, {copies}) n where id = {run} returning id
    )
    insert into tasks
    select (jsonb_populate_record(tasks, jsonb_build_object('run', copied.id))).* from tasks, copied where run = {run};
    analyze
"""


def with_history(project: Project, tasks: int, runs: int) -> int:
    """Each task reads one of the stage before. Gives the last run."""
    source = "(select 1 as patient_id) one"
    for stage, schema in _STAGES.items():
        names = range(max(1, tasks // len(_STAGES)))
        project.write({f"{stage}/t{n}.sql": f"select patient_id from {source.format(n)}" for n in names})
        source = f"{schema}.t{{}}"
    control = Database(project.stack.postgres.url(OWNER, CONTROL_STORE))
    control.execute(_COPY.format(run=project.run().succeeded().id, copies=runs - 1))
    return control.value("select max(id) from runs")


def measure(project: Project, scale: float) -> Iterator[Figure]:
    tasks, runs, old = round(3000 * scale), round(1000 * scale), Project(project.stack, project.scratch)
    large, last = with_history(project, tasks, 11), with_history(old, 100, runs)
    pages = {
        f"a run of {tasks:,} tasks": f"/runs/{large}",
        "its graph": f"/runs/{large}?view=graph",
        "its timeline": f"/runs/{large}?view=timeline",
        "one of its tasks": f"/runs/{large}/tasks/care_gaps/t0",
        "that task's editor": f"{project.path}/tasks/care_gaps/t0",
        f"a pipeline with {runs:,} runs": old.path,
        "its last run": f"/runs/{last}",
        "its tasks": f"{old.path}/tasks",
        "Home": "/",
    }
    visitor = Visitor.with_role(project.stack, "editor")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        tab = visitor.context_in(browser).new_page()
        for work, address in pages.items():
            visitor.get(address).response.raise_for_status()
            yield Figure(f"open {work}", seconds(lambda address=address: tab.goto(address), repeats=5), at_most=1)


if __name__ == "__main__":
    main(measure)
