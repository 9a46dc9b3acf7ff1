"""Other databases, through SQLAlchemy: one connection and one transaction, a table at a time."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import asyncpg
import sqlalchemy
from sqlalchemy import Select, TableClause, exc, literal_column, quoted_name, select

from shared.base.connections import Connection
from shared.base.faults import Transient
from shared.runs.sql_errors import whole_text
from shared.sources.column_types import TIMESTAMPTZ
from shared.sources.databases.dialects import Dialect, SourceColumn
from shared.sources.databases.mysql import MySql
from shared.sources.databases.oracle import Oracle
from shared.sources.databases.rendering import row_writer
from shared.sources.databases.sql_server import SqlServer
from shared.sources.databases.sqlite import Sqlite
from shared.sources.plans import AcquisitionPlan
from shared.sources.rows import copy_csv, explain_refusal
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

_ROWS_AT_ONCE = 200
_DIALECTS: dict[str, type[Dialect]] = {
    "mysql": MySql,
    "mariadb": MySql,
    "sqlite": Sqlite,
    "mssql": SqlServer,
    "oracle": Oracle,
}
_NO_SNAPSHOT = "its storage engine has no snapshots, so it may not agree with the other tables"


class DatabaseSource(Source):
    """A source that is read through one SQLAlchemy connection.

    The driver blocks, so the connection belongs to `thread`. Every method but `copy` and
    `interrupt` runs there.
    """

    def __init__(self, connection: Connection, plan: AcquisitionPlan, zone: str) -> None:
        self._url = connection.url
        self._plan = plan
        self._zone = ZoneInfo(zone)
        self._dialect = _DIALECTS.get(connection.scheme, Dialect)()
        self._connection: sqlalchemy.Connection | None = None
        self._interrupt: Callable[[], object] = lambda: None
        self._is_interrupted = False
        self._connection_in_use = asyncio.Lock()
        self._relations: dict[str, TableClause] = {}
        self._columns: dict[str, dict[str, SourceColumn]] = {}
        self.thread = ThreadPoolExecutor(1)
        self.tables: dict[str, SourceTable] = {}
        self.warnings: list[str] = []

    def begin(self) -> None:
        """Connects, starts the transaction, and chooses and describes the tables."""
        place = f'The connection "{self._plan.connection}"'
        schema = self._plan.source_schema
        dialect = self._dialect
        try:
            engine = dialect.engine(sqlalchemy.make_url(self._url))
        except (exc.ArgumentError, ImportError, ValueError):
            problem = f"{place} is not a URL that SQLAlchemy knows, or its driver is not installed."
            raise unreadable(f"{problem} {dialect.driver_hint}".rstrip()) from None
        with self._translating_errors(place):
            self._connection = connection = engine.connect()
            self._interrupt = dialect.interrupter(connection)
            dialect.begin(connection)
            inspector = sqlalchemy.inspect(connection)
            if not (schema or inspector.default_schema_name):
                raise unreadable(f"{place} names no database, so the plan needs `schema`.")
            # A name that SQLAlchemy gives knows how the source spells it. One from the plan does not.
            reflected = {str(name): name for name in dialect.table_names(inspector, schema)}
            self.available = sorted(reflected)
            self._names = {name: reflected[each] for name, each in choose_tables(self._plan, reflected).items()}
            for name in self._names:
                self._hold(connection, name)
            origin = f"{dialect.origin(connection)} {schema or inspector.default_schema_name}"
            unprotected = dialect.tables_without_snapshot(connection, schema)
            for name in self._names:
                self.tables[name] = self._describe(connection, inspector, name, origin, unprotected)
            dialect.prepare_to_stream(connection)

    def _hold(self, connection: sqlalchemy.Connection, name: str) -> None:
        """Notes how SQL names the table and, where the source can, stops it from being altered or truncated."""

        def quoted(written: str) -> quoted_name:
            return quoted_name(str(self._dialect.stored_name(connection, written)), True)

        schema = self._plan.source_schema
        relation = sqlalchemy.table(quoted(self._names[name]), schema=quoted(schema) if schema else None)
        self._relations[name] = relation
        if self._dialect.reading_locks_tables:
            connection.execute(select(literal_column("1")).select_from(relation).where(sqlalchemy.false())).close()

    def _describe(
        self,
        connection: sqlalchemy.Connection,
        inspector: sqlalchemy.Inspector,
        name: str,
        origin: str,
        unprotected: set[str],
    ) -> SourceTable:
        table = (self._names[name], self._plan.source_schema)
        self._columns[name] = self._dialect.columns(connection, inspector, *table)
        key, links = self._dialect.keys(connection, inspector, *table)
        return SourceTable(
            columns={each: column.kind for each, column in self._columns[name].items()},
            key=key,
            links=links,
            warnings=(_NO_SNAPSHOT,) if self._names[name] in unprotected else (),
            origin=origin,
            problems=tuple(dict.fromkeys(self._problems(connection, name))),
        )

    def _problems(self, connection: sqlalchemy.Connection, name: str) -> Iterator[str]:
        """Yields each reason why a copy of the table would not be exact."""
        plan = self._plan
        for each, column in self._columns[name].items():
            if column.value is None and not plan.excludes(name, each):
                yield (
                    f'{name}: the column "{each}" has a type that cannot be copied exactly. '
                    "List it under `exclude_columns`, or copy a view that converts it."
                )
        if plan.table(name).restricted:
            return
        for restriction in self._dialect.restrictions(connection, self._names[name], plan.source_schema):
            if restriction.column is None:
                yield f"{name}: {restriction.cause} {RESTRICTED_HINT}"
            elif not plan.excludes(name, restriction.column):
                yield f"{name}: {restriction.cause} Or list it under `exclude_columns`. {RESTRICTED_HINT}"

    def _query(self, request: CopyRequest) -> Select[Any]:
        columns = self._columns[request.table]
        values: list[Any] = [columns[name].value for name in request.columns]
        query = select(*values).select_from(self._relations[request.table])
        if request.settings.where:
            query = query.where(literal_column(f"({request.settings.where}\n)"))
        if request.since:
            name, least = request.since
            cursor = columns[name]
            if isinstance(least, datetime) and least.tzinfo:
                least = least.astimezone(UTC if cursor.kind == TIMESTAMPTZ else self._zone).replace(tzinfo=None)
            query = query.where(self._dialect.at_least(cursor, least))
        return query

    def _csv_lines(self, request: CopyRequest, counts: Counter[str]) -> Generator[str, None, None]:
        found = dict(self.tables[request.table].columns)
        declared = {name: column.type for name, column in request.settings.columns.items()}
        renderers = [self._dialect.renderer(name, found[name], declared.get(name), counts) for name in request.columns]
        write = row_writer(found, request, counts, self._dialect.untyped(found, declared))
        with self._translating_errors(request.table):
            if self._connection is None or self._connection.invalidated or self._is_interrupted:
                raise Transient(f'The connection "{self._plan.connection}" was lost.')
            result = self._connection.execute(self._query(request), execution_options={"yield_per": _ROWS_AT_ONCE})
            try:
                for row in result:
                    pairs = zip(renderers, row, strict=True)
                    yield write([None if value is None else render(value) for render, value in pairs])
            except BaseException:
                self.interrupt()  # or closing would read every row that is left
                with suppress(Exception):
                    result.cursor.close()
                raise
            if cause := self._dialect.cut_short(self._connection):
                raise unreadable(f"{request.table}: {cause}")

    async def copy(self, request: CopyRequest, target: CopyTarget) -> CopyResult:
        counts: Counter[str] = Counter()
        async with self._connection_in_use:
            try:
                rows = await copy_csv(target, request.columns, self._csv_lines(request, counts), self.thread)
            except asyncpg.DataError as error:
                _, cause = explain_refusal(error, request.columns)
                message = f"{request.table}: {cause}. `columns` can give it another type."
                raise unreadable(message, whole_text(error)) from None
        return CopyResult(rows, counts)

    def interrupt(self) -> None:
        self._is_interrupted = True
        with suppress(Exception):  # the connection, or the server, may be gone already
            self._interrupt()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.invalidate()

    @contextmanager
    def _translating_errors(self, place: str) -> Iterator[None]:
        """Turns a driver's error into a retry, or into a failure whose message quotes no value."""
        try:
            yield
        except BadValue as error:
            raise unreadable(f"{place}: {error}") from None
        except UnicodeDecodeError:
            raise unreadable(f"{place}: a text value is not valid in the source's own character set") from None
        except exc.DBAPIError as error:
            cause = self._dialect.explain(error)
            if self._dialect.is_transient(error):
                raise Transient(f'The connection "{self._plan.connection}" was lost, or busy: {cause}.') from None
            raise unreadable(f"{place}: {cause}", str(error.orig)) from None


@asynccontextmanager
async def open_database(connection: Connection, plan: AcquisitionPlan, zone: str) -> AsyncIterator[DatabaseSource]:
    source = DatabaseSource(connection, plan, zone)
    try:
        await asyncio.wrap_future(source.thread.submit(source.begin))
        yield source
    except BaseException:
        await asyncio.to_thread(source.interrupt)
        raise
    finally:
        source.thread.submit(source.close)
        source.thread.shutdown(wait=False)
