"""PostgreSQL sources: binary COPY, streamed, with every table read from one snapshot."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from services.acquisition.source import absent_columns
from shared.connections import Connection
from shared.definitions.acquisition import AcquisitionPlan, TablePlan
from shared.faults import first_cause, is_transient
from shared.runs.outcome import TaskFailed
from shared.runs.states import Reason
from shared.sql.quoting import ident, literal
from shared.warehouse.database import connect
from shared.warehouse.errors import while_running, whole_text
from shared.warehouse.staging import Staging

_BEGIN = "begin isolation level repeatable read read only"
_TABLES = """
    select relname from pg_class
    where relkind in ('r', 'p', 'v', 'm') and not relispartition and pg_table_is_visible(oid)
        and relnamespace not in ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
"""
# Binary COPY needs the same type at both ends, so a type that only the source has travels as text.
_COLUMNS = """
    select attname, case when atttypid < 10000 then format_type(atttypid, atttypmod) else 'text' end
    from pg_attribute where attrelid = $1::text::regclass and attnum > 0 and not attisdropped order by attnum
"""


class PostgresSource:
    def __init__(self, dsn: str, snapshot: str, available: list[str], present: dict[str, TablePlan]) -> None:
        self._dsn, self._snapshot, self.available, self.present = dsn, snapshot, available, present

    async def copy(self, table: str, staging: Staging, name: str) -> int:
        plan = self.present[table]
        async with connect(self._dsn, timezone=staging.job.pipeline.settings.timezone) as source:
            await source.execute(f"{_BEGIN}; set transaction snapshot {literal(self._snapshot)}")
            found = {column: kind for column, kind in await source.fetch(_COLUMNS, ident(table))}
            columns = {
                each: plan.columns[each].type if each in plan.columns else kind
                for each, kind in found.items()
            }
            casts = ", ".join(f"{ident(each)}::{kind}" for each, kind in columns.items())
            query = f"select {casts} from {ident(table)}"
            async with staging.loading(name, columns | absent_columns(table, plan, found)) as target:
                chunks: asyncio.Queue[bytes | None] = asyncio.Queue(maxsize=8)

                async def read() -> None:
                    await source.copy_from_query(query, output=chunks.put, format="binary")
                    await chunks.put(None)

                async def received() -> AsyncIterator[bytes]:
                    while (chunk := await chunks.get()) is not None:
                        yield chunk

                async with asyncio.TaskGroup() as group:
                    group.create_task(read())
                    status = await target.copy_to_table(
                        staging.table(name),
                        schema_name=staging.schema,
                        columns=list(columns),
                        source=received(),
                        format="binary",
                    )
        return int(status.split()[-1])


@asynccontextmanager
async def open_postgres(connection: Connection, plan: AcquisitionPlan) -> AsyncIterator[PostgresSource]:
    try:
        async with connect(connection.dsn) as holder:
            available = [row[0] for row in await holder.fetch(_TABLES)]
            wanted = plan.tables or dict.fromkeys(available, TablePlan())
            present = {table: settings for table, settings in wanted.items() if table in available}
            await holder.execute(_BEGIN)
            if present:
                # Before the snapshot is taken: a snapshot is no protection against TRUNCATE.
                await holder.execute(f"lock table {', '.join(map(ident, present))} in access share mode")
            yield PostgresSource(
                connection.dsn, await holder.fetchval("select pg_export_snapshot()"), available, present
            )
    except Exception as raised:
        error = first_cause(raised)
        if not isinstance(error, asyncpg.PostgresError) or is_transient(error):
            raise
        message = f'Copying from "{plan.connection}" failed: {while_running(error)}'
        raise TaskFailed(Reason.BAD_SOURCE, message, private=whole_text(error)) from None
