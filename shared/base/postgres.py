"""Sessions with PostgreSQL, all opened with the same settings."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import asyncpg

from shared.base.problems import Refused
from shared.base.tls_files import naming_tls_files

APPLICATION = "nightrounds"

SESSION_SETTINGS = {
    "application_name": APPLICATION,
    # Without this, the query of a worker that was killed runs on.
    "client_connection_check_interval": "1s",
    # A machine that vanishes closes nothing. The system's default notices after two hours.
    "tcp_keepalives_idle": "60",
    "tcp_keepalives_interval": "10",
    "standard_conforming_strings": "on",
    "datestyle": "ISO, MDY",
}
# libpq uses these parameters of a URL itself. asyncpg would send them to the server, which refuses them.
_FOR_LIBPQ = (
    *("connect_timeout", "tcp_user_timeout", "fallback_application_name", "sslcompression", "sslsni"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
)
# asyncpg cannot do what these ask for, so only the values that ask for nothing are taken.
_BEYOND_ASYNCPG = {
    "gssencmode": ("disable", "prefer"),
    "channel_binding": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "load_balance_hosts": ("disable",),
    "require_auth": (),
    "hostaddr": (),
}
_BAD_SETTING = (asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError, asyncpg.CantChangeRuntimeParamError)
_BAD_PARAMETER = re.compile("unsupported startup parameter|be one of")  # PgBouncer's words, and asyncpg's
_PARAMETER_NAME = re.compile(r"(?:^|&|-c[ +]?)([a-z][\w.-]*)(?==)")


def with_database(dsn: str, database: str) -> str:
    parts = urlsplit(dsn)
    return f"{parts.scheme}://{parts.netloc}/{database}" + (f"?{parts.query}" if parts.query else "")


def set_statement(settings: Mapping[str, str]) -> str:
    """The SQL that puts our own settings in force for the session. Send it again after `reset all`."""
    quoted = {name: value.replace("'", "''") for name, value in settings.items()}
    return "select " + ", ".join(f"pg_catalog.set_config('{name}', '{value}', false)" for name, value in quoted.items())


async def open_session(
    dsn: str, settings: Mapping[str, str] = SESSION_SETTINGS, timeout: float = 30, **options: Any
) -> "asyncpg.Connection":
    """Connects, and then sets the settings. As start-up parameters, PgBouncer would refuse or drop most of them.

    The URL's `connect_timeout` takes the place of `timeout`.
    """
    asked = dict(parse_qsl(dsn.partition("?")[2])).get("connect_timeout", "")
    if asked.isdecimal() and int(asked):
        timeout = int(asked)
    with naming_tls_files(dsn), _naming_bad_parameters(dsn):
        connection: asyncpg.Connection = await asyncpg.connect(_for_asyncpg(dsn), timeout=timeout, **options)
    try:
        await connection.execute(set_statement(settings), timeout=timeout)
    except BaseException:
        connection.terminate()
        raise
    return connection


@contextmanager
def _naming_bad_parameters(dsn: str) -> Iterator[None]:
    """Says which parameter was refused. The refusal's own words are not repeated, since they quote the URL."""
    try:
        yield
    except (asyncpg.PostgresError, asyncpg.ClientConfigurationError) as error:
        if not isinstance(error, _BAD_SETTING) and not _BAD_PARAMETER.search(str(error)):
            raise
        query = unquote(dsn.partition("?")[2]).lower()
        # With a password among them, what looks like a name may be a piece of it.
        names = [] if "pass" in query else _PARAMETER_NAME.findall(query)
        name = next((each for each in names if each in re.findall(r"[\w.-]+", str(error).lower())), "a parameter")
        raise Refused(f"A PostgreSQL URL has {name}, whose name or value is not valid.") from None


def _for_asyncpg(dsn: str) -> str:
    place, _, query = dsn.partition("?")
    parameters = parse_qsl(query)
    for name, value in parameters:
        if name in _BEYOND_ASYNCPG and value not in _BEYOND_ASYNCPG[name]:
            raise Refused(f"A PostgreSQL URL has {name}, which Nightrounds cannot honour. Take it out of the URL.")
    kept = [(name, value) for name, value in parameters if name not in (*_FOR_LIBPQ, *_BEYOND_ASYNCPG)]
    return f"{place}?{urlencode(kept, quote_via=quote)}".removesuffix("?")


@asynccontextmanager
async def connect(dsn: str, **session: str) -> AsyncIterator["asyncpg.Connection"]:
    connection = await open_session(dsn, SESSION_SETTINGS | session)
    try:
        yield connection
    finally:
        connection.terminate()


@asynccontextmanager
async def copying_out(connection: "asyncpg.Connection") -> AsyncIterator[None]:
    """Opens a read-only transaction for COPY TO. On any error it closes the connection, and does not roll back.

    If a COPY is stopped at its last rows, asyncpg cancels a query that has ended, and the next statement on that
    connection waits for ever.
    """
    transaction = connection.transaction(readonly=True)
    try:
        await transaction.start()
        yield
    except BaseException:
        with suppress(asyncpg.InterfaceError):  # a pool has already taken back one that was lost
            connection.terminate()
        raise
    await transaction.commit()
