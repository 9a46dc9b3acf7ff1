"""Folders of CSV files."""

import asyncio
import csv
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

import asyncpg

from services.acquisition.source import absent_columns
from shared.connections import Connection
from shared.definitions.acquisition import AcquisitionPlan, TablePlan
from shared.problems import Problem
from shared.runs.outcome import TaskFailed
from shared.runs.states import Reason
from shared.tabular.reader import Sheet, read_sheet
from shared.warehouse.errors import while_running, whole_text
from shared.warehouse.staging import Staging


class FolderSource:
    def __init__(self, root: Path, plan: AcquisitionPlan) -> None:
        if not root.is_dir():
            raise TaskFailed(
                Reason.BAD_SOURCE, f'The folder of the connection "{plan.connection}" does not exist.'
            )
        self._root = root.resolve()
        self.available = [path.stem.lower() for path in self._files("*.csv")]
        wanted = plan.tables or dict.fromkeys(self.available, TablePlan())
        self._paths = {table: self._files(each.file or f"{table}.csv") for table, each in wanted.items()}
        self.present = {table: each for table, each in wanted.items() if self._paths[table]}

    def _files(self, pattern: str) -> list[Path]:
        return sorted(path for path in self._root.glob(pattern) if path.resolve().is_relative_to(self._root))

    async def copy(self, table: str, staging: Staging, name: str) -> int:
        plan, paths, rows = self.present[table], self._paths[table], 0
        columns: dict[str, str] = {}
        for path in paths:
            with path.open("rb") as stream:
                header = read_sheet(stream, path.name, plan.encoding).header
            columns |= {each: plan.columns[each].type if each in plan.columns else "text" for each in header}
            columns |= absent_columns(path.name, plan, header)
        async with staging.loading(name, columns) as target:
            for path in paths:
                with path.open("rb") as stream:
                    sheet = read_sheet(stream, path.name, plan.encoding)
                    try:
                        status = await target.copy_to_table(
                            staging.table(name),
                            schema_name=staging.schema,
                            columns=sheet.header,
                            source=_as_csv(sheet),
                            format="csv",
                        )
                    except asyncpg.DataError as error:
                        problem = Problem(while_running(error), path.name)
                        raise TaskFailed(Reason.BAD_SOURCE, problem, private=whole_text(error)) from None
                rows += int(status.split()[-1])
        return rows


async def _as_csv(sheet: Sheet) -> AsyncIterator[bytes]:
    def batch() -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows(row for _, row in islice(sheet.rows, 10_000))
        return text.getvalue().encode()

    while chunk := await asyncio.to_thread(batch):
        yield chunk


@asynccontextmanager
async def open_folder(connection: Connection, plan: AcquisitionPlan) -> AsyncIterator[FolderSource]:
    yield await asyncio.to_thread(FolderSource, connection.folder, plan)
