"""What every kind of source offers."""

from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Protocol

import asyncpg
from xxhash import xxh3_128

from shared.base.faults import talking_to
from shared.base.problems import Problem
from shared.definitions.values import check_identifier
from shared.runs.outcome import TaskFailed
from shared.runs.states import Reason
from shared.sources.plans import AcquisitionPlan, TablePlan

RESTRICTED_HINT = "If the account sees all that it is meant to, give the table `restricted: true`."


@dataclass(frozen=True)
class SourceForeignKey:
    columns: tuple[str, ...]
    table: str
    to: tuple[str, ...]


@dataclass(frozen=True)
class SourceTable:
    columns: Mapping[str, str]
    """Each with the PostgreSQL type that holds its values faithfully."""
    key: tuple[str, ...] = ()
    links: tuple[SourceForeignKey, ...] = ()
    files: tuple[str, ...] = ()
    modified: datetime | None = None
    """When its newest file was last changed."""
    warnings: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    """Why a copy of it would not be exact."""
    origin: str = ""
    """What the server says of who it is and where the table is. An address can come to mean another server."""
    enums: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The labels, in order, of each enum among its columns' types."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """A file's own labels for its identity numbers. Once lower-cased, `CousinSSN` no longer shows that it is one."""


@dataclass(frozen=True)
class CopyRequest:
    """What to copy of one table."""

    table: str
    settings: TablePlan
    columns: Mapping[str, str]
    """The columns to copy, each with the type that it has in the warehouse."""
    since: tuple[str, date | Decimal] | None = None
    """The source may leave out the rows in which this column is less than this value."""


@dataclass
class CopyResult:
    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    """What a stated rule changed or left out, by the rule's name."""


@dataclass(frozen=True)
class CopyTarget:
    """A new table, in the transaction that creates it. The connection is the owner's: not for users' SQL."""

    connection: "asyncpg.Connection"
    schema: str
    table: str
    sent: xxh3_128 = field(default_factory=xxh3_128)
    """A digest of every COPY into it so far. It stands for the content, so a source writes only through `copy`."""

    async def copy(self, columns: Iterable[str], data: AsyncIterable[bytes], **options: Any) -> int:
        """Runs COPY with the given options, and returns the number of rows."""
        names = list(columns)
        self.sent.update(repr((names, options)).encode())

        async def digested() -> AsyncIterator[bytes]:
            async for chunk in data:
                self.sent.update(chunk)
                yield chunk

        try:
            status = await self.connection.copy_to_table(
                self.table, schema_name=self.schema, columns=names, source=digested(), freeze=True, **options
            )
        except (asyncpg.PostgresError, asyncpg.InterfaceError):
            # Any other error came from `data`, and so from the source.
            with talking_to("the warehouse"):
                raise
        return int(status.split()[-1])


class Source(Protocol):
    """A source as it stood at one moment."""

    available: list[str]
    """The tables' names that a message may offer in place of a misspelt one."""
    tables: dict[str, SourceTable]
    """The tables that the plan takes, by their names in the warehouse."""
    warnings: list[str]

    @property
    def why_empty(self) -> str | None:
        """Why a folder has no tables at all, if that is so."""
        return None

    @property
    def numbered_files(self) -> Mapping[str, str]:
        """The path of each file that a message has called by its number. Only holders of `phi` may see it."""
        return {}

    async def copy(self, request: CopyRequest, target: CopyTarget) -> CopyResult:
        """Copies one table into `target`. It may be called for several tables at once."""


def choose_tables(plan: AcquisitionPlan, available: Collection[str]) -> dict[str, str]:
    """Maps the warehouse name of each table that the plan takes to its name in the source."""
    named = {name: table.source or name for name, table in plan.named.items()}
    # A table with an entry of its own is not copied a second time, without that entry's exclusions.
    already_named = {each.lower() for each in (*named, *named.values())}
    matched = [name for name in sorted(available) if name.lower() not in already_named and plan.entry_for(name)]
    for name in matched:
        check_name(name)
    present = {name: source for name, source in named.items() if source in available}
    return present | {name: name for name in matched}


def check_name(name: str) -> None:
    try:
        check_identifier(name)
    except ValueError as error:
        raise unreadable(f"The source's {name[:80]!r} cannot be copied under that name: {error}.") from None


def unreadable(problem: Problem | str, private: str | None = None) -> TaskFailed:
    """Returns the failure for a bad source. Text that may quote a row's value goes in `private`."""
    return TaskFailed(Reason.BAD_SOURCE, problem, private=private)
