"""PostgreSQL sources: binary COPY, streamed, with every table read from one snapshot.

The first session, the exporter, locks the tables and exports its snapshot. Further sessions
import that snapshot, so tables that are copied side by side agree with each other. If no
further session can be had, the exporter copies the table itself.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg

from shared.base.connections import Connection
from shared.base.faults import Transient, first_cause, is_transient
from shared.base.postgres import APPLICATION, open_session
from shared.base.problems import Refused
from shared.base.queries import read_query
from shared.runs.outcome import TaskFailed
from shared.runs.sql_errors import while_preparing, while_running, whole_text
from shared.sources.databases.postgres_session import hidden_rows, read_exactly
from shared.sources.databases.postgres_streams import pipe_binary, pipe_converted
from shared.sources.databases.postgres_tables import PostgresTable, describe
from shared.sources.databases.rendering import row_writer
from shared.sources.plans import AcquisitionPlan
from shared.sources.rows import explain_refusal
from shared.sources.source import (
    RESTRICTED_HINT,
    CopyRequest,
    CopyResult,
    CopyTarget,
    Source,
    SourceTable,
    choose_tables,
    unreadable,
)
from shared.sources.values import BadValue
from shared.sql.quoting import literal

_BEGIN = "begin isolation level repeatable read read only"
# Taking a lock reads no row. Whether a policy is a reason to refuse is decided for each table, as it is copied.
_FOR_LOCKING = "set local row_security = on"
_TABLES = read_query(__file__, "tables")
_REWRITTEN = read_query(__file__, "rewritten")
_SNAPSHOT_TRIES = 3
_NOT_UTF8 = ". If the database is SQL_ASCII, give the table its text's `encoding`, such as cp1252 or latin1."


class PostgresSource(Source):
    def __init__(self, dsn: str, zone: str, sessions: AsyncExitStack) -> None:
        self._dsn = dsn
        self._zone = zone
        self._sessions = sessions
        self._idle: list[asyncpg.Connection] = []
        self._exporter_in_use = asyncio.Lock()
        self.tables: dict[str, SourceTable] = {}
        self.warnings: list[str] = []

    async def begin(self, plan: AcquisitionPlan) -> None:
        """Chooses the tables, takes the snapshot, and describes the tables as of that snapshot."""
        self._exporter = await self._connect()
        found = await self._exporter.fetch(_TABLES, plan.source_schema)
        # A partition, or an extension's table, is copied only if the plan names it.
        named = {table.source or name for name, table in plan.named.items()}
        relations = {}
        for name, relation, is_internal, is_readable in sorted(map(tuple, found)):
            if name in named or (is_readable and not is_internal):
                relations[name] = relation
            elif not is_internal and plan.entry_for(name):
                self.warnings.append(f"{name} was left out, because the connection cannot read it.")
        self.available = sorted(relations)
        chosen = {name: (each, relations[each]) for name, each in choose_tables(plan, relations).items()}
        cluster = await self._cluster()
        try:
            self._snapshot = await self._take_snapshot([relation for _, relation in chosen.values()])
        except asyncpg.SyntaxOrAccessError as error:
            raise unreadable(f'The connection "{plan.connection}": {while_preparing(error)}') from None
        self._tables = await describe(self._exporter, plan, chosen, cluster)
        self.tables = {name: table.found for name, table in self._tables.items()}

    async def _cluster(self) -> str:
        """Returns the number that a cluster shares with its standbys, if the account may ask for it."""
        try:
            return str(await self._exporter.fetchval("select system_identifier from pg_control_system()"))
        except (asyncpg.SyntaxOrAccessError, asyncpg.FeatureNotSupportedError):
            return ""

    async def _connect(self) -> "asyncpg.Connection":
        connection = await open_session(self._dsn, {"application_name": APPLICATION})
        self._sessions.callback(connection.terminate)
        await read_exactly(connection, self._zone)
        return connection

    async def _take_snapshot(self, relations: list[str]) -> str:
        """Locks every table, and exports a snapshot in which they are whole.

        A snapshot is no protection against TRUNCATE. If a table was rewritten between the
        snapshot and its lock, this starts again.
        """
        # LOCK TABLE would need the right to every column, and refuses some kinds of relation.
        locks = "".join(f"; select from {relation} limit 0" for relation in relations)
        for _ in range(_SNAPSHOT_TRIES):
            await self._exporter.execute(f"{_BEGIN}; {_FOR_LOCKING}{locks}")
            if not await self._exporter.fetchval(_REWRITTEN):
                return str(await self._exporter.fetchval("select pg_export_snapshot()"))
            await self._exporter.execute("rollback")
        raise Transient("The source's tables kept being truncated while they were being locked.")

    @asynccontextmanager
    async def _session(self, relation: str) -> AsyncIterator["asyncpg.Connection"]:
        """Lends a session for copying one table. A new one is opened only when all are busy."""
        if self._exporter_in_use.locked() and (connection := await self._second_session(relation)):
            yield connection
            self._idle.append(connection)
        else:
            async with self._exporter_in_use:
                yield self._exporter

    async def _second_session(self, relation: str) -> "asyncpg.Connection | None":
        """Returns a session that shares the snapshot, or None if only the exporter can read the table."""
        if self._idle:
            connection = self._idle.pop()
        else:
            try:
                connection = await self._connect()
            except asyncpg.TooManyConnectionsError:
                return None
            await connection.execute(f"{_BEGIN}; set transaction snapshot {literal(self._snapshot)}")
        try:
            await connection.execute(f"{_FOR_LOCKING}; set local lock_timeout = '1s'; select from {relation} limit 0")
        except asyncpg.LockNotAvailableError:
            # It queued behind a session that is itself waiting for the exporter's lock.
            await connection.close()
            return None
        return connection

    async def copy(self, request: CopyRequest, target: CopyTarget) -> CopyResult:
        table = self._tables[request.table]
        query = table.query(request)
        counts: Counter[str] = Counter()
        async with self._session(table.relation) as source:
            await _check(source, table, query, request)
            try:
                if table.is_binary(request):
                    rows = await pipe_binary(source, query, request.columns, target)
                else:
                    write = row_writer(table.sent_as(request), request, counts)
                    rows = await pipe_converted(source, query, request.columns, target, write)
            except Exception as raised:
                cause = first_cause(raised)
                if isinstance(cause, BadValue):
                    raise unreadable(f"{request.table}: {cause}") from None
                if not isinstance(cause, asyncpg.PostgresError) or is_transient(cause):
                    raise cause from None
                raise _failure(cause, request) from None
        return CopyResult(rows, counts)


async def _check(source: "asyncpg.Connection", table: PostgresTable, query: str, request: CopyRequest) -> None:
    """Sets the session up for a table, and refuses a query that would not run or would not see every row."""
    # Under YMD, a filter's 01/02/2024 is an error and not a guess.
    await source.execute(f"""
        set local datestyle = 'ISO, {request.settings.date_order or "YMD"}';
        set local row_security = {"on" if request.settings.restricted or table.policies_hide_nothing else "off"}
    """)
    try:
        # COPY cannot be prepared. This shows that what it will enclose is one whole query.
        # It reads no row, so its errors can be repeated.
        statement = await source.prepare(f"{query} limit 0", name="")
        await statement.fetch()
    except asyncpg.PostgresError as error:
        if is_transient(error):
            raise
        cause = while_preparing(error)
        denied = ", ".join(f'"{name}"' for name in table.denied if name in request.columns)
        if policy := hidden_rows(error):
            cause = f"{policy} {RESTRICTED_HINT}"
        elif denied:
            cause += f". The account may not read {denied}: grant that, or list it under `exclude_columns`."
        raise unreadable(f"{request.table}: {cause}") from None


def _failure(error: asyncpg.PostgresError, request: CopyRequest) -> TaskFailed:
    """Describes an error of either server that came while rows were flowing."""
    if policy := hidden_rows(error):  # a function's query meets its policy only when it runs
        cause = f"{policy} {RESTRICTED_HINT}"
    elif isinstance(error, asyncpg.CharacterNotInRepertoireError | asyncpg.UntranslatableCharacterError):
        cause = f"a text value is not {request.settings.encoding}{_NOT_UTF8}"
    else:
        _, cause = explain_refusal(error, request.columns)
    return unreadable(f"{request.table}: {cause}", whole_text(error))


@asynccontextmanager
async def open_postgres(connection: Connection, plan: AcquisitionPlan, zone: str) -> AsyncIterator[PostgresSource]:
    async with AsyncExitStack() as sessions:
        source = PostgresSource(connection.dsn, zone, sessions)
        try:
            await source.begin(plan)
        except Refused as refused:
            raise unreadable(str(refused)) from None
        except (asyncpg.PostgresError, ValueError) as error:
            if is_transient(error):
                raise
            cause = while_running(error) if isinstance(error, asyncpg.PostgresError) else "its URL is not valid"
            raise unreadable(f'The connection "{plan.connection}" cannot be read: {cause}.') from None
        yield source
