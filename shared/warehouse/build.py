"""Builds one task in one transaction, so that its tables and its receipt commit together or not at all.

The task's SQL runs as the builder role, and creates draft tables in a scratch schema. Sealing the
build takes the drafts from that role, moves them to their permanent schemas, and writes the
receipt: the task's outcome, keyed by build and task.

A worker may die after that commit and before it tells the control store. The next attempt then
finds the receipt and reports it, so a task takes effect once however often it is tried.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import asyncpg

from shared.base.catalogue import read_columns
from shared.base.faults import is_transient
from shared.base.postgres import APPLICATION
from shared.base.problems import did_you_mean
from shared.definitions.task import Task
from shared.pipeline.absence import absence_of, absent_behind
from shared.pipeline.loading import Pipeline
from shared.runs.notes import Notes
from shared.runs.outcome import Outcome, Table, Tables, TaskFailed
from shared.runs.request import RunRequest
from shared.runs.sql_errors import sql_failure, while_preparing, while_running
from shared.runs.states import Reason
from shared.sql.quoting import ident, literal, split_name
from shared.sql.script import Rendered, Script
from shared.warehouse.database import Warehouse
from shared.warehouse.evidence import ROWS_KEPT, keep_evidence
from shared.warehouse.locks import Locks, read_locks

_STRINGS_ATTACHED = "NR001"  # the SQLSTATE with which `nightrounds.seal_build` refuses a table


@dataclass(frozen=True)
class Job:
    """All that building one task needs. It knows nothing of queues or of the control store."""

    warehouse: Warehouse
    pipeline: Pipeline
    task: Task
    request: RunRequest
    run: int
    build: str
    """Twelve hex digits, which name the physical schemas and key the receipts."""
    as_of: date
    inputs: Tables
    base: Tables
    """The release that the run started from."""
    server: str = ""
    """See `Outcome.server`."""

    @property
    def scratch(self) -> str:
        return f"nr_scratch_{self.build}_{_short_hash(self.task.id)}"

    @property
    def application_name(self) -> str:
        """Marks its sessions, so that a retry or a cancel can end them."""
        return f"{APPLICATION} {self.build} {_short_hash(self.task.id)}"

    @property
    def given(self) -> list[str]:
        """The relations that a published view may lead its SQL to: its inputs, and the history that it goes on from."""
        history = self.base.get(self.task.history or "")
        return [table.relation for table in (*self.inputs.values(), history) if table]

    @asynccontextmanager
    async def as_owner(self) -> AsyncIterator["asyncpg.Connection"]:
        """Opens a transaction of the owner's that is marked as the job's. Use it for whatever locks a table."""
        async with self.warehouse.owner() as connection, connection.transaction():
            await connection.execute(f"set local application_name = {literal(self.application_name)}")
            yield connection


class Build:
    """What a builder works with: a session of the builder role, inside the task's transaction."""

    def __init__(self, job: Job, connection: "asyncpg.Connection") -> None:
        self.job = job
        self._connection = connection
        self._drafts: dict[str, str] = {}
        self.tables: dict[str, Table] = {}
        self.relations = {name: table.relation for name, table in job.inputs.items()}
        """What each name resolves to: the inputs, and this task's own tables once it has added them."""
        self.last_result: str | None = None
        """The relation that `run_script` last created."""
        self.unrepeatable: str | None = None
        """A builder sets this if no run may reuse what it builds. It ends the sentence "It ..."."""
        self.absence = absence_of(job.task, job.inputs)
        self.locks: Locks | None = None
        """What the transaction has locked, if that has been read since its last statement."""
        self._earlier: list[Table] = []
        self._functions = {name for script in job.task.functions for name in script.defines if "." in name}

    def draft(self, name: str) -> str:
        """Gives the relation in which to create the table `name`.

        Index names derive from it, so it is unique within the build.
        """
        return ident(self.job.scratch, draft_name(name))

    def add(self, name: str, rows: int, relation: str | None = None, notes: Notes | None = None) -> None:
        """Makes the draft of `name`, or a table staged elsewhere, a result of the task."""
        job = self.job
        self._drafts[name] = self.relations[name] = relation or self.draft(name)
        self.tables[name] = Table(
            name=name,
            build=job.build,
            task=job.task.id,
            run=job.run,
            as_of=job.as_of,
            built_at=datetime.now(UTC),
            rows=rows,
            fingerprint=job.pipeline.fingerprints[job.task.id],
            stale=any(table.stale for table in job.inputs.values()),
            absent=absent_behind(job.pipeline, job.task, job.inputs, name),
            computed=self.absence.computed,
            notes=notes.model_dump(mode="json") if notes else {},
        )

    def mark_absent(self, name: str, absent: tuple[str, ...]) -> None:
        """Says what is absent behind a table that was copied, and so has no inputs to learn that from."""
        self.tables[name] = self.tables[name].model_copy(update={"absent": absent})

    async def empty_drafts(self) -> None:
        """Takes every row out of the tables that the task has added."""
        for name, relation in self._drafts.items():
            await self.execute(f"truncate {relation}")
            self.tables[name] = self.tables[name].model_copy(update={"rows": 0})

    def keep(self, table: Table) -> None:
        """Makes an earlier build's table a result of the task, as it stands."""
        self.tables[table.name] = table.model_copy(update={"stale": False, "backdated": False})
        self.relations[table.name] = table.relation

    def substitute(self, table: Table) -> None:
        """Puts an earlier build's table in the place of the one that was added under its name."""
        del self._drafts[table.name]
        self.tables[table.name] = table
        self.relations[table.name] = table.relation

    def earlier(self, name: str) -> Table | None:
        """Gives the table as the base release has it, and allows the task to read it."""
        if table := self.job.base.get(name):
            self._earlier.append(table)
        return table

    def render(self, script: Script, parameters: Mapping[str, date] = {}) -> list[Rendered]:
        return script.render(self.relations, {"as_of": self.job.as_of, **parameters}, self._functions)

    async def _create_functions(self) -> None:
        """Creates the task's functions in the scratch schema, where they read this run's tables and go with it."""
        task = self.job.task
        if not task.functions:
            return
        if task.settings.depends_on:
            await self._expose_inputs()
        for script in task.functions:
            for statement in self.render(script):
                try:
                    prepared = await self._connection.prepare(statement.sql, name="")
                    await prepared.fetch()
                except asyncpg.PostgresError as error:
                    if is_transient(error):
                        raise
                    raise sql_failure(error, while_preparing(error), task.path, statement) from None

    async def _expose_inputs(self) -> None:
        """Gives each input a view under its bare name, for dynamic SQL, whose names cannot be rewritten."""
        inputs = [table for table in self.job.inputs.values() if table.is_public]
        counts = Counter(split_name(table.name)[1] for table in inputs)
        for table in inputs:
            _, bare = split_name(table.name)
            if counts[bare] == 1:
                await self.execute(f"create view {ident(self.job.scratch, bare)} as table {table.relation}")

    async def run_script(self, script: Script, into: str, parameters: Mapping[str, date] = {}) -> int:
        """Creates the relation `into` from the script's query, and counts its rows."""
        *preparation, query = self.render(script, parameters)
        for statement in preparation:
            await self.execute(statement)
        self.last_result = into
        create = f"create table {into} as "
        # A task that is not computed needs only the query's columns.
        return await self.execute(query, before=create, after="" if self.absence.computed else "\nwith no data")

    async def execute(self, sql: str | Rendered, *arguments: Any, before: str = "", after: str = "") -> int:
        """Runs one statement, and gives the number of rows that it wrote."""
        _, status = await self._send(sql, arguments, before, after)
        count = status.rpartition(" ")[2]
        return int(count) if count.isdecimal() else 0

    async def fetch(
        self, sql: str | Rendered, *arguments: Any, before: str = "", after: str = ""
    ) -> list[asyncpg.Record]:
        rows, _ = await self._send(sql, arguments, before, after)
        return rows

    async def analyze(self, relation: str) -> None:
        """Gathers a table's statistics. This holds none of users' SQL, so it is not prepared first."""
        self.locks = None
        await self._connection.execute(f"analyze {relation}")

    async def columns(self, relation: str) -> dict[str, str]:
        """Each column's type, in the table's order."""
        return await read_columns(self.fetch, relation, with_sizes=False)

    async def require_columns(self, relation: str, names: Iterable[str], setting: str) -> None:
        """Fails the task unless the relation has the columns that a setting names."""
        columns = await self.columns(relation)
        for name in names:
            if name not in columns:
                message = f'{setting}: there is no column "{name}".{did_you_mean(name, columns)}'
                raise TaskFailed(Reason.CONTRACT, self.job.task.problem(message))

    async def keep_rows(self, label: str, query: str | Rendered) -> None:
        """Keeps the first of a query's rows for holders of `phi`, whatever becomes of the task."""
        found = await self.fetch(query, before="select to_jsonb(kept.*) from (", after=f") kept limit {ROWS_KEPT}")
        rows = [row[0] for row in found]
        await keep_evidence(self.job.warehouse, self.job.build, self.job.task.id, label, rows)

    async def _send(
        self, sql: str | Rendered, arguments: Sequence[Any], before: str, after: str
    ) -> tuple[list[asyncpg.Record], str]:
        """Runs one statement, and returns its rows and its status line.

        `before` and `after` wrap the SQL. They are passed apart from it so that an error's position
        can be traced to the user's file.
        """
        source = sql if isinstance(sql, Rendered) else None
        text = before + (sql if isinstance(sql, str) else sql.sql) + after
        statement = None
        self.locks = None
        try:
            # A prepared statement is a single one, so it cannot smuggle in a COMMIT.
            statement = await self._connection.prepare(text, name="")
            return await statement.fetch(*arguments), statement.get_statusmsg() or ""
        except asyncpg.PostgresError as error:
            if is_transient(error):
                raise
            if isinstance(error, asyncpg.AssertError) and (name := error.as_dict().get("table_name")):
                # This is `nightrounds.require_given`, or else users' SQL, which could put a row's value there.
                is_a_table = name in self.job.base or name in self.job.pipeline.owners
                raise self._hidden_dependency([name] if is_a_table else []) from None
            if statement:
                message = while_running(error)
            else:
                hint = await self._column_hint(error)
                message = while_preparing(error) + hint
            for name in self.job.task.produces:
                message = message.replace(draft_name(name), name)
            raise sql_failure(error, message, self.job.task.settings_path, source, len(before)) from None

    async def _column_hint(self, error: asyncpg.PostgresError) -> str:
        """Suggests a column for a missing one. PostgreSQL does so only if it is a letter or two away."""
        missing = re.match(r'column "?(?:\w+\.)?([^"]+?)"? does not exist', error.args[0])
        read = {each.table: self.relations.get(each.table) for each in self.job.task.reads}
        if not missing or "hint" in error.as_dict() or not read:
            return ""
        async with self.job.warehouse.owner() as connection:
            names = await connection.fetch(
                "select attname from pg_attribute where attnum > 0"
                " and attrelid in (select to_regclass(unnest($1::text[])))",
                list(read.values()),
            )
        hint = did_you_mean(missing[1], [row[0] for row in names])
        if absent := [name for name, table in self.job.inputs.items() if name in read and table.is_absent]:
            hint += f" The source has no {absent[0]}, so only its plan's `columns` can give it that column."
        return f" in {' or '.join(list(read)[:5])}.{hint}"

    def _hidden_dependency(self, tables: list[str]) -> TaskFailed:
        read = f"the published {', '.join(tables)}" if tables else "a published table"
        message = (
            f"this read {read} through a view or a function, and not the table that "
            "this run gives. Name the table in the SQL itself, or in a function in functions/."
        )
        return TaskFailed(Reason.HIDDEN_DEPENDENCY, self.job.task.problem(message))

    async def _refuse_overreach(self) -> None:
        """Fails a task that has read a table which the run did not give it, or has changed its role's settings."""
        job = self.job
        locks = self.locks or await read_locks(self._connection)
        if locks.changed_role_settings:
            # They would reach other tasks' sessions, and so the rows of a table that prod goes on to reuse.
            message = "this changes a role's settings, which would reach other tasks too"
            raise TaskFailed(Reason.REFUSED, job.task.problem(message))
        if hidden := locks.hidden_reads([*job.inputs.values(), *self.tables.values(), *self._earlier]):
            raise self._hidden_dependency(hidden)

    async def _seal(self, outcome: Outcome) -> None:
        """Moves the drafts into place and writes the receipt."""
        job = self.job
        await self._refuse_overreach()
        moves = [
            {"relation": relation, "schema": self.tables[name].physical_schema, "name": split_name(name)[1]}
            for name, relation in self._drafts.items()
        ]
        try:
            await self._connection.execute(
                "select nightrounds.seal_build($1, $2, $3, $4, $5, $6)",
                job.warehouse.roles.secret,
                job.build,
                job.task.id,
                job.scratch,
                moves,
                outcome.model_dump(mode="json"),
            )
        except asyncpg.PostgresError as error:
            if error.sqlstate != _STRINGS_ATTACHED:
                raise
            message = f"the result must stand alone, but it depends on {while_preparing(error)}"
            raise TaskFailed(Reason.CONTRACT, job.task.problem(message)) from None


Builder = Callable[[Build], Awaitable[Outcome]]
"""Creates a task's tables and `add`s them. The tables of its outcome are filled in afterwards."""


async def build_once(job: Job, builder: Builder) -> Outcome:
    """Builds the task. If an earlier attempt left a receipt, it returns that and builds nothing."""
    async with job.warehouse.builder() as connection:
        await connection.execute(f"""
            begin isolation level read committed read write;
            set local application_name = {literal(job.application_name)};
            set local timezone = {literal(job.pipeline.settings.timezone)};
            set local search_path = {ident(job.scratch)}, public;
            set local nightrounds.given = {literal(json.dumps(job.given))};
        """)
        try:
            receipt = await connection.fetchval(
                "select nightrounds.begin_build($1, $2, $3, $4)",
                job.warehouse.roles.secret,
                job.build,
                job.task.id,
                job.scratch,
            )
            if receipt is None:
                build = Build(job, connection)
                await build._create_functions()
                outcome = await builder(build)
                outcome = outcome.model_copy(update={"tables": tuple(build.tables.values())})
                await build._seal(outcome)
            else:
                outcome = Outcome.model_validate(receipt)
        except BaseException:
            await _roll_back(connection)
            raise
        await connection.execute("commit")
        return outcome


async def _roll_back(connection: "asyncpg.Connection") -> None:
    try:
        await connection.execute("rollback", timeout=5)
    except Exception as error:
        if not is_transient(error):
            raise


async def end_sessions(warehouse: Warehouse, application_name: str) -> None:
    """Ends every session whose name starts with `application_name`."""
    async with warehouse.owner() as connection:
        await connection.execute(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity"
            " where datname = current_database() and starts_with(application_name, $1)",
            application_name,
        )


def draft_name(name: str) -> str:
    return f"t{_short_hash(name)}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
