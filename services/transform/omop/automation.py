"""The two built-in steps: pre-automation creates the CDM's tables, and post-automation fills and checks them."""

from services.transform.omop.derived import DERIVED, derive, with_preceding_ids
from services.transform.omop.indexes import create_indexes
from services.transform.omop.pieces import (
    REJECT_COLUMNS,
    column_definitions,
    rows_of,
    tables_with_notes,
    union,
    vocabulary_version,
)
from services.transform.omop.quality import check_quality
from services.transform.omop.workspace import CODE_COLUMNS
from shared.definitions.omop_settings import OmopSettings
from shared.omop.identity import unstable_ids
from shared.omop.notes import CdmNotes, CodesNotes, PieceNotes, RejectsNotes
from shared.omop.reports import QualityReport
from shared.omop.spec import CdmTable, clinical_tables
from shared.omop.tasks import REJECTS, UNMAPPED, PostAutomation, PreAutomation
from shared.omop.unmapped import unmapped_query
from shared.runs.outcome import Outcome, TaskFailed
from shared.runs.states import Reason
from shared.warehouse.build import Build

_MAX_LISTED = 8


async def build_pre_automation(build: Build) -> Outcome:
    job = build.job
    version = job.task.settings_as(PreAutomation).omop.version
    for table in clinical_tables(version).values():
        name = f"_cdm.{table.name}"
        earlier = None if job.request.full_refresh else job.base.get(name)
        if earlier and earlier.fingerprint == job.pipeline.fingerprints[job.task.id]:
            build.keep(earlier)
        else:
            await build.execute(f"create table {build.draft(name)} ({column_definitions(table.types)})")
            build.add(name, 0)
    vocabulary = vocabulary_version(build) or "of no named release"
    return Outcome(message=f"CDM {version}, with the vocabulary {vocabulary}.")


async def build_post_automation(build: Build) -> Outcome:
    omop = build.job.task.settings_as(PostAutomation).omop
    tables = clinical_tables(omop.version)
    await build.execute("set local jit = off")
    # What is derived reads the other tables, so it comes last.
    filled = {}
    for table in sorted(tables.values(), key=lambda table: table.name in DERIVED):
        filled[table.name] = await _assemble(build, table, omop)
    rows = sum(table.rows for table in build.tables.values())
    await _gather_audit(build)
    if build.job.request.inline:  # only the rows are wanted, to be compared
        return Outcome(rows=rows)
    report = await check_quality(build, omop, filled)
    _refuse_if_blocked(build, report)
    await create_indexes(build, tables.values())
    found = [str(each) for each in report.findings if each.warns]
    return Outcome(
        message=f"{sum(report.ran.values()):,} quality checks ran, and {len(found):,} raised a warning.",
        rows=rows,
        warnings=(f"Quality checks found: {_listed(found)}.",) if found else (),
        details=report.details,
    )


async def _assemble(build: Build, table: CdmTable, omop: OmopSettings) -> set[str]:
    """Fills the draft of one CDM table with the steps' pieces and any derived rows. Gives the fields that it filled."""
    name = f"cdm.{table.name}"
    pieces = tables_with_notes(build, PieceNotes, table=table.name)
    draft = build.draft(name)
    unstable = {column for piece in pieces for column in unstable_ids(piece)}
    filled = {column for piece in pieces for column in await build.columns(piece.relation)}
    query = await rows_of(build, table)
    preceding = f"preceding_{table.key}"
    if pieces and omop.preceding_visit_ids and preceding in table.fields:
        query = with_preceding_ids(table, query)
        filled.add(preceding)
        if table.key in unstable:
            unstable.add(preceding)
    # CREATE TABLE AS writes in bulk and may sort in parallel, and INSERT does neither.
    empty_table = build.relations[f"_cdm.{table.name}"]
    rows = await build.execute(f"create table {draft} as table {empty_table} union all {query}")
    if derived_rows := await derive(build, table, draft, omop):
        rows += derived_rows
        filled.update(table.fields)
        if table.key:
            unstable.add(table.key)
    await build.analyze(draft)  # an empty one too, or the planner takes it for hundreds of rows
    build.add(name, rows, notes=CdmNotes(unstable_ids=tuple(sorted(unstable))))
    return filled


def _refuse_if_blocked(build: Build, report: QualityReport) -> None:
    if blocking := [str(finding) for finding in report.findings if finding.blocking]:
        message = f"cdm stays as it was, because these checks failed: {_listed(blocking)}"
        raise TaskFailed(Reason.CHECK_FAILED, message, details=report.details)


def _listed(findings: list[str]) -> str:
    text = "; ".join(findings[:_MAX_LISTED])
    if len(findings) > _MAX_LISTED:
        text += f"; and {len(findings) - _MAX_LISTED} more"
    return text


async def _gather_audit(build: Build) -> None:
    """Builds `cdm_audit` from every step's rejects and counts of codes."""
    codes = union(build, tables_with_notes(build, CodesNotes), CODE_COLUMNS)
    rejects = union(build, tables_with_notes(build, RejectsNotes), REJECT_COLUMNS)
    queries = {REJECTS: f"select * from {rejects} every", UNMAPPED: unmapped_query(codes)}
    for name, query in queries.items():
        build.add(name, await build.execute(f"create table {build.draft(name)} as {query}"))
