"""Transactions on the control store, in which a change and its events commit together."""

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, NamedTuple

import asyncpg
from pydantic import JsonValue
from sqlalchemy import CursorResult, Dialect, Executable, TextClause, exc, insert, text
from sqlalchemy.event import listen
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from shared.base.connections import Connection
from shared.base.faults import talking_to
from shared.base.postgres import open_session
from shared.base.queries import read_query
from shared.control.tables import audit
from shared.events.models import Event

_NAME = "the control store"
_POOL_WAIT_SECONDS = 30  # as in SQLAlchemy's pool
_SESSION = {
    "application_name": "nightrounds",
    # A process that freezes inside a transaction must not hold its row locks against the others.
    "idle_in_transaction_session_timeout": "20s",
    # Statements here find rows by key, and planning one costs more than running it. A plan is therefore
    # kept, and must not be the table scan that suited the table while it was still empty.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "jit": "off",
}
_WRITE_EVENTS = text(read_query(__file__, "write_events"))


Result = CursorResult[*tuple[Any, ...]]


class StoredEvent(NamedTuple):
    id: int
    routing_key: str
    body: str


class Transaction:
    def __init__(self, connection: AsyncConnection) -> None:
        self.connection = connection
        self.events: list[Event] = []
        self.written: list[StoredEvent] = []

    async def execute(self, statement: Executable, values: Any = None) -> Result:
        with talking_to(_NAME):
            return await self.connection.execute(statement, values)

    async def fetch_one(self, statement: TextClause, values: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple((await self.execute(statement, values)).one())

    def emit(self, event: Event) -> None:
        """Adds an event, which is written with the transaction and sent once it commits."""
        self.events.append(event)

    def announce(self, stored: Sequence[StoredEvent]) -> None:
        """Adds events that a statement has already written. They are sent once the transaction commits."""
        self.written += stored

    async def audit(self, actor: str, action: str, subject: str, **detail: JsonValue) -> None:
        await self.execute(insert(audit).values(actor=actor, action=action, subject=subject, detail=detail))


class Store:
    def __init__(self, url: str, announce: Callable[[Sequence[StoredEvent]], None] = lambda _: None) -> None:
        self.dsn = Connection(url=url).dsn
        self.announce = announce
        self.engine = create_async_engine(
            "postgresql+asyncpg://", async_creator=self.connect, pool_size=8, max_overflow=16, hide_parameters=True
        )
        listen(self.engine.sync_engine, "checkout", _refuse_closed)
        self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._direct: asyncpg.Pool | None = None

    async def connect(self) -> "asyncpg.Connection":
        with talking_to(_NAME, connecting=True):
            return await open_session(self.dsn, _SESSION, timeout=10)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        with talking_to(_NAME):
            async with self.engine.begin() as connection:
                transaction = Transaction(connection)
                yield transaction
                if events := transaction.events:
                    values = {
                        "runs": [event.run for event in events],
                        "keys": [event.routing_key for event in events],
                        "bodies": [json.dumps(event.envelope()) for event in events],
                    }
                    written = await connection.execute(_WRITE_EVENTS, values)
                    transaction.announce([StoredEvent(*row) for row in written])
        self.announce(transaction.written)

    async def execute(self, statement: Executable, values: Any = None) -> Result:
        """Runs one statement by itself, in one round trip."""
        with talking_to(_NAME):
            async with self._autocommit.connect() as connection:
                return await connection.execute(statement, values)

    async def fetch_one(self, statement: TextClause, values: Mapping[str, Any]) -> tuple[Any, ...]:
        """Runs a statement that gives one row, on asyncpg alone.

        It is for what every task runs, where SQLAlchemy would add a quarter to a worker's processor time.
        """
        sql, names = _numbered(statement, self.engine.dialect)
        if self._direct is None:
            self._direct = await asyncpg.create_pool(
                min_size=0, max_size=8, connect=lambda *_, **__: self.connect(), reset=_nothing_to_reset
            )
        with talking_to(_NAME):
            async with self._direct.acquire(timeout=_POOL_WAIT_SECONDS) as connection:
                (row,) = await connection.fetch(sql, *(values[name] for name in names))
        return tuple(row)

    async def close(self) -> None:
        if self._direct:
            self._direct.terminate()
        await self.engine.dispose()


@cache
def _numbered(statement: TextClause, dialect: Dialect) -> tuple[str, list[str]]:
    """Numbers a statement's parameters, and gives their names in that order."""
    compiled = statement.compile(dialect=dialect)
    return compiled.string, compiled.positiontup or []


async def _nothing_to_reset(_connection: "asyncpg.Connection") -> None:
    """In place of the pool's own reset, which would cost a round trip and undo the session's settings."""


def _refuse_closed(connection: Any, *_: object) -> None:
    """Makes the pool replace a closed connection. asyncpg knows of that without a round trip."""
    if connection.driver_connection.is_closed():
        raise exc.DisconnectionError


Database = Store | Transaction
"""Either can run a statement, which is all that most reads need."""
