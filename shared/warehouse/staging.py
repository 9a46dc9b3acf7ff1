"""Tables that a task loads over several connections, before its transaction takes them over."""

import secrets
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import asyncpg

from shared.sql.quoting import ident, literal
from shared.warehouse.build import Job, draft_name


@dataclass(frozen=True)
class Target:
    """A new table, in the transaction that creates it. The connection is the owner's: not for users' SQL."""

    connection: "asyncpg.Connection"
    schema: str
    table: str

    async def copy(self, columns: Iterable[str], data: AsyncIterable[bytes], **options: Any) -> int:
        """Takes the options of COPY, and counts the rows."""
        status = await self.connection.copy_to_table(
            self.table, schema_name=self.schema, columns=list(columns), source=data, freeze=True, **options
        )
        return int(status.split()[-1])


@dataclass(frozen=True)
class Staging:
    """An attempt's own schema. Whatever is left in it is dropped when the run is tidied away."""

    job: Job
    schema: str

    @classmethod
    async def create(cls, job: Job) -> "Staging":
        schema = f"nr_staging_{job.build}_{secrets.token_hex(6)}"
        async with job.warehouse.owner() as connection:
            builder = ident(job.warehouse.roles.builder)
            await connection.execute(
                f"create schema {ident(schema)}; grant usage on schema {ident(schema)} to {builder}"
            )
        return cls(job, schema)

    def table(self, name: str) -> str:
        return draft_name(name)

    def relation(self, name: str) -> str:
        return ident(self.schema, self.table(name))

    @asynccontextmanager
    async def loading(self, name: str, columns: Mapping[str, str]) -> AsyncIterator[Target]:
        """Creates the table, and analyses it once it is filled."""
        definition = ", ".join(f"{ident(column)} {kind}" for column, kind in columns.items())
        async with self.job.warehouse.owner() as connection, connection.transaction():
            await connection.execute(f"""
                set local application_name = {literal(self.job.application_name)};
                set local timezone = {literal(self.job.pipeline.settings.timezone)};
                create table {self.relation(name)} ({definition});
                grant select on {self.relation(name)} to {ident(self.job.warehouse.roles.builder)};
            """)
            yield Target(connection, self.schema, self.table(name))
            await connection.execute(f"analyze {self.relation(name)}")
