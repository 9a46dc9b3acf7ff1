"""Saving a pipeline's files. Every save checks the whole pipeline, and is all or nothing.

A save writes a revision, whose manifest maps each path to the SHA-256 of its content. Contents are
stored once, as blobs. The pipeline's current revision is its head, and each file that differs from
the head gets a new version. A draft is a revision that never becomes the head.
"""

from collections.abc import Mapping
from typing import Literal

from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert

from services.api.access.caller import Caller
from services.api.access.permissions import Role
from services.api.canaries.watched_edits import require_watchable
from services.api.files.connections import require_fitting_connections
from services.api.files.protection import protect_changes, record_apply
from services.api.files.shown import require_files_unmoved
from services.api.files.uploads import files_of
from shared.base.frozen import Frozen
from shared.base.preconditions import require_unmoved
from shared.base.problems import NotFound, Problem, Refused
from shared.clinical.official_measures import PACKAGE_SUFFIXES, OfficialMeasure, package_folder
from shared.control.revisions import current_revision, read_manifest
from shared.control.store import Transaction
from shared.control.tables import blobs, file_versions, pipelines, revisions
from shared.definitions.bundle import differing_paths
from shared.definitions.folder import Files, is_outside_pipeline
from shared.definitions.provenance import Submission
from shared.definitions.settings import settings_path
from shared.events.models import PipelineEvent
from shared.pipeline.loading import Pipeline
from shared.pipeline.validation import validate

Origin = Literal["apply", "edit", "draft"]


class Saved(Frozen):
    pipeline: str
    revision: int
    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []

    @classmethod
    def between(cls, pipeline: str, revision: int, before: Mapping[str, str], after: Mapping[str, str]) -> "Saved":
        touched = differing_paths(before, after)
        return cls(
            pipeline=pipeline,
            revision=revision,
            added=[path for path in touched if path not in before],
            changed=[path for path in touched if path in before and path in after],
            removed=[path for path in touched if path not in after],
        )


async def check(caller: Caller, files: Files, name: str | None = None, known_good: Files = {}) -> Pipeline:
    """Validates and loads the files. Those that equal their copies in `known_good` skip the slow checks."""
    caller.actor.require_trying()
    files = {path: content for path, content in files.items() if not is_outside_pipeline(path)}
    parser = await caller.store.connect()
    try:
        pipeline = await validate(files, parser, known_good)
    finally:
        parser.terminate()
    if name is not None and pipeline.name != name:
        raise Refused(Problem(f'this names the pipeline "{pipeline.name}", not "{name}"', settings_path(files)))
    return pipeline


async def apply(
    caller: Caller,
    name: str,
    submission: Submission,
    *,
    based_on: int | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Saved:
    """Makes the submitted files the whole pipeline.

    `based_on` is the revision against which the user was shown the changes, and holds even with
    `force`. A dry run is refused as the apply would be, and otherwise says what it would change.
    """
    caller.actor.require(Role.EDITOR)
    files = await files_of(caller, name, submission)
    pipeline = await check(caller, files, name, await _current_files(caller, name))
    await require_watchable(caller, pipeline)
    author = caller.actor.name
    async with caller.store.transaction() as transaction:
        head = await _lock_head(transaction, name)
        await require_files_unmoved(transaction, name, based_on, head or 0)
        before = await read_manifest(transaction, head) if head else {}
        after = pipeline.manifest
        if head and not force:
            await protect_changes(transaction, name, author, submission, differing_paths(before, after))
        if dry_run:
            return Saved.between(name, head or 0, before, after)
        saved = await _save(transaction, caller, pipeline, head, "apply")
        await record_apply(transaction, name, author, saved.revision, submission.provenance)
        return saved


def _left_behind(pipeline: Pipeline, changes: Mapping[str, bytes | None]) -> list[str]:
    """Lists the files of the official measures that are being removed. Neither half can be saved alone."""
    removed = {path for path, content in changes.items() if content is None}
    measures = [task for task in pipeline.tasks.values() if isinstance(task.settings, OfficialMeasure)]
    folders = tuple(f"{package_folder(task.path)}/" for task in measures if task.path in removed)
    return [path for path in pipeline.files if path.startswith(folders) and path.lower().endswith(PACKAGE_SUFFIXES)]


async def edit(
    caller: Caller,
    name: str,
    changes: Mapping[str, bytes | None],
    seen: Mapping[str, int] = {},
    *,
    based_on: int | None = None,
) -> Saved:
    """Writes some files, and removes those given as None.

    The save is refused if one of them has changed since the user saw it. `seen` gives the version of
    each that they started from, or 0 for a new file. Or `based_on` gives the revision, for them all.
    """
    caller.actor.require(Role.EDITOR)
    if hidden := [path for path in changes if is_outside_pipeline(path)]:
        raise Refused(
            Problem("a README, a hidden file or a file beside the task folders is not part of a pipeline", hidden[0])
        )
    while True:
        head, current = await caller.deployment.pipelines.current(name)
        changes = {**dict.fromkeys(_left_behind(current, changes)), **changes}
        files = {path: each for path, each in {**current.files, **changes}.items() if each is not None}
        pipeline = await check(caller, files, name, current.files)
        require_fitting_connections(caller, current, pipeline)
        await require_watchable(caller, pipeline)
        async with caller.store.transaction() as transaction:
            if await _lock_head(transaction, name) != head:
                continue  # someone saved meanwhile, so the whole must be checked again
            versions = await _latest_versions(transaction, name, list(seen))
            for path, seen_version in seen.items():
                current_version = versions.get(path, 0) if path in current.files else 0
                problem = Problem("someone has saved this file since you opened it", path)
                require_unmoved(seen_version, current_version, problem)
            await require_files_unmoved(transaction, name, based_on, head, changes.keys())
            return await _save(transaction, caller, pipeline, head, "edit")


async def save_draft(caller: Caller, name: str, files: Files) -> tuple[int, Pipeline]:
    """Saves a revision for one run to use, without making it the pipeline's current one."""
    pipeline = await check(caller, files, name, await _current_files(caller, name))
    async with caller.store.transaction() as transaction:
        await _lock_head(transaction, name)
        revision = await _write_revision(transaction, caller, pipeline, "draft")
    return revision, pipeline


async def _current_files(caller: Caller, name: str) -> Files:
    try:
        return await caller.deployment.pipelines.files_at(await current_revision(caller.store, name))
    except NotFound:
        return {}


async def _lock_head(transaction: Transaction, name: str) -> int | None:
    """Locks the pipeline against other saves, and returns its current revision, or None if it is new."""
    await transaction.execute(insert(pipelines).values(name=name).on_conflict_do_nothing())
    head = select(pipelines.c.revision).where(pipelines.c.name == name).with_for_update(key_share=True)
    return (await transaction.execute(head)).scalar()


async def _save(
    transaction: Transaction, caller: Caller, pipeline: Pipeline, head: int | None, origin: Origin
) -> Saved:
    """Makes the pipeline's files its new head. The caller holds the lock on `head`."""
    name = pipeline.name
    after = pipeline.manifest
    before = await read_manifest(transaction, head) if head else {}
    if head and before == after:
        return Saved(pipeline=name, revision=head)
    revision = await _write_revision(transaction, caller, pipeline, origin)
    touched = differing_paths(before, after)
    if pipeline.studies.any_identified(touched):
        caller.actor.require(Role.ADMIN)
    await _write_versions(transaction, pipeline, revision, touched, after)
    await transaction.execute(update(pipelines).where(pipelines.c.name == name).values(revision=revision))
    await transaction.audit(
        caller.actor.name, f"pipeline.{origin}", f"pipelines/{name}", revision=revision, files=[*touched[:100]]
    )
    transaction.emit(PipelineEvent(pipeline=name, revision=revision))
    return Saved.between(name, revision, before, after)


async def _write_versions(
    transaction: Transaction, pipeline: Pipeline, revision: int, paths: list[str], manifest: Mapping[str, str]
) -> None:
    """Gives each path its next version. A removed file's version has no SHA-256."""
    versions = await _latest_versions(transaction, pipeline.name, paths)
    rows = [
        {
            "path": path,
            "version": versions.get(path, 0) + 1,
            "sha256": manifest.get(path),
            "size": len(pipeline.files.get(path, b"")),
        }
        for path in paths
    ]
    if rows:
        await transaction.execute(insert(file_versions).values(pipeline=pipeline.name, revision=revision), rows)


async def _write_revision(transaction: Transaction, caller: Caller, pipeline: Pipeline, origin: Origin) -> int:
    manifest = pipeline.manifest
    present = select(blobs.c.sha256).where(blobs.c.sha256 == func.any(list(manifest.values())))
    # The lock keeps these blobs from being deleted before this revision is committed.
    locked = await transaction.execute(present.with_for_update(read=True, key_share=True))
    stored = set(locked.scalars())
    new = {sha256: pipeline.files[path] for path, sha256 in manifest.items() if sha256 not in stored}
    if new:
        rows = [{"sha256": sha256, "content": new[sha256]} for sha256 in sorted(new)]
        await transaction.execute(insert(blobs).on_conflict_do_nothing(), rows)
    values = {"pipeline": pipeline.name, "manifest": manifest, "origin": origin, "author": caller.actor.name}
    inserted = await transaction.execute(insert(revisions).values(values).returning(revisions.c.id))
    revision: int = inserted.scalar_one()
    return revision


async def _latest_versions(transaction: Transaction, name: str, paths: list[str]) -> dict[str, int]:
    found = await transaction.execute(
        select(file_versions.c.path, func.max(file_versions.c.version))
        .where(file_versions.c.pipeline == name, file_versions.c.path == func.any(paths))
        .group_by(file_versions.c.path)
    )
    return {path: version for path, version in found}
