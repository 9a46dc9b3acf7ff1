"""Builders for the tasks whose one table is their query's result."""

from shared.definitions.queries import Model
from shared.runs.outcome import Outcome
from shared.runs.reports import Report
from shared.sql.quoting import idents
from shared.warehouse.build import Build


async def build_model(build: Build) -> Outcome:
    task = build.job.task
    rows = await build.run_script(task.query, build.draft(task.produces[0]))
    return await finish(build, rows)


async def finish(build: Build, rows: int, report: Report | None = None) -> Outcome:
    """Indexes and analyses the draft of the task's first table, and adds it."""
    name = build.job.task.produces[0]
    settings = build.job.task.settings_as(Model)
    table = build.draft(name)
    indexes = [columns for columns in (settings.key, *settings.indexes) if columns]
    for columns in dict.fromkeys(indexes):  # each once, in order
        await build.require_columns(table, columns, "key" if columns == settings.key else "indexes")
        await build.execute(f"create index on {table} ({idents(columns)})")
    await build.analyze(table)
    build.add(name, rows)
    return Outcome(rows=rows, details=report.details if report else {})
