"""Part 5: the package, as a tree and as a zip, in the recipient's bucket or folder."""

import asyncio
import zipfile
from functools import partial
from pathlib import Path

from sqlalchemy import update

from services.export import package
from services.export.engine import explaining, open_engine
from services.export.handover import Built
from services.export.job import ExportJob
from services.export.package import CHECKS, DICTIONARY, MANIFEST, Listed, Manifest
from services.export.privacy import APPLIED
from services.export.waiting import blocking
from shared.control.exports import exports, get_summary
from shared.definitions.studies import Format
from shared.events.models import ExportEvent
from shared.exports.report import Check
from shared.runs.outcome import Outcome, Transient
from shared.storage.base import Storage


def folder_of(job: ExportJob) -> str:
    """All that the export writes at its recipient is in here. The build keeps it from ever being another's."""
    return f"{job.record.name}/{job.run.as_of}-{job.run.id}-{job.run.build}"


async def deliver(job: ExportJob) -> Outcome:
    built, summary = await job.told("transform", "built", Built), await get_summary(job.store, job.run.id)
    if summary.key is None:
        recipient, tree = (
            await job.site.storage(job.record.study.recipient),
            f"{folder_of(job)}/{job.record.name}",
        )
        await _send(job, built, summary.version, recipient, tree)
        await _record(job, tree)
    return Outcome(rows=sum(sheet.rows for sheet in built.sheets))


async def _send(job: ExportJob, built: Built, version: int, recipient: Storage, tree: str) -> None:
    """The tree's manifest is the last thing written, so a package that has one is whole."""
    study, folder, packed = job.record.study, job.scratch / "tree", job.scratch / "package.zip"
    folder.mkdir()
    rows = await _write_files(job, built, folder)
    method = zipfile.ZIP_DEFLATED if study.format is Format.CSV else zipfile.ZIP_STORED

    async def upload() -> None:
        for file in rows:
            await blocking(partial(recipient.create, f"{tree}/{file.name}", file))

    async def pack() -> None:
        with zipfile.ZipFile(packed, "w", method, compresslevel=1) as archive:
            listed = [await blocking(partial(package.add_to_zip, archive, *each)) for each in rows.items()]
            manifest = _manifest(job, built, version, listed)
            package.write_json(manifest.model_dump(mode="json", by_alias=True), folder / MANIFEST)
            package.add_to_zip(archive, folder / MANIFEST)

    async with asyncio.TaskGroup() as group:
        group.create_task(upload())
        group.create_task(pack())
    await blocking(partial(recipient.create, f"{tree}.zip", packed))
    sent = {f"{tree}/{file.name}": file.stat().st_size for file in rows} | {
        f"{tree}.zip": packed.stat().st_size
    }
    there = {entry.path: entry.size for entry in await blocking(partial(recipient.list, folder_of(job)))}
    if not sent.items() <= there.items():
        raise Transient("A file that was sent is no longer at the recipient.")
    await job.confirm()
    await blocking(partial(recipient.create, f"{tree}/{MANIFEST}", folder / MANIFEST))


async def _write_files(job: ExportJob, built: Built, folder: Path) -> dict[Path, int | None]:
    """All but the manifest, each with its rows if it is a table."""
    study, staging = job.record.study, await job.staging()
    files: dict[Path, int | None] = {}
    async with open_engine(job.scratch / "files", job.megabytes, "UTC") as engine:
        for sheet in built.sheets:
            file = folder / f"{sheet.name}.{study.format}"
            with explaining(f"Writing {file.name}"):
                await package.write_table(engine, sheet, await staging.fetch(sheet.path), file)
            files[file] = sheet.rows
    package.write_dictionary(built.sheets, study.privacy, folder / DICTIONARY)
    report = {
        "checks": [each.model_dump() for each in await job.told("check", "checks", list[Check])],
        "rows": {
            name: each.model_dump() | {"kept": each.kept} for name, each in sorted(built.accounts.items())
        },
    }
    package.write_json(report, folder / CHECKS)
    return files | dict.fromkeys([folder / DICTIONARY, folder / CHECKS])


def _manifest(job: ExportJob, built: Built, version: int, files: list[Listed]) -> Manifest:
    study = job.record.study
    return Manifest(
        study=job.record.name,
        description=study.description,
        export=job.run.id,
        version=version,
        as_of=job.run.as_of,
        dates=study.dates,
        format=study.format,
        privacy=study.privacy,
        privacy_applied=(*APPLIED[study.privacy], "This is no legal determination."),
        patients=built.sheets[0].rows,
        files=tuple(files),
    )


async def _record(job: ExportJob, tree: str) -> None:
    recipient = job.site.connection(job.record.study.recipient)
    if recipient.scheme == "file":
        bucket = str(recipient.folder)
    else:
        bucket, _, prefix = recipient.url.partition("://")[2].partition("/")
        tree = f"{prefix.strip('/')}/{tree}".removeprefix("/")
    first = update(exports).where(exports.c.run == job.run.id, exports.c.key.is_(None))
    async with job.store.transaction() as transaction:
        if (
            await transaction.execute(first.values(bucket=bucket, key=f"{tree}.zip", tree=f"{tree}/"))
        ).rowcount:
            transaction.emit(
                ExportEvent(
                    pipeline=job.run.pipeline,
                    run=job.run.id,
                    study=job.record.name,
                    bucket=bucket,
                    key=f"{tree}.zip",
                )
            )
