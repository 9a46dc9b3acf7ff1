"""A task, as its files define it."""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from shared.definitions.documents import Definition
from shared.definitions.values import Duration
from shared.problems import Problem
from shared.sql.script import Script


class TaskSettings(Definition):
    """What every task takes. Each kind of task has a subclass, and workers choose a builder by it."""

    description: str = ""
    enabled: bool = True
    """A disabled task is not run, and keeps its last published table."""
    depends_on: tuple[str, ...] = ()
    """Tasks or tables that it needs and that its SQL does not show."""
    timeout: Duration = timedelta(hours=1)


S = TypeVar("S", bound=TaskSettings)


@dataclass(frozen=True)
class Read:
    """A table that a task reads, and where its file says so."""

    table: str
    script: Script | None = None
    offset: int = 0
    qualified: bool = True
    optional: bool = False
    """True where the task does without the table if it has never been built."""

    @classmethod
    def all_in(cls, script: Script) -> tuple["Read", ...]:
        return tuple(
            cls(script.name_of(each), script, each.start, each.schema is not None)
            for each in script.reads
            if each.schema or not each.table.startswith("pg_")
        )


@dataclass(frozen=True)
class Schedule:
    cron: str
    zone: str


@dataclass(frozen=True)
class Task:
    stage: str
    name: str
    path: str
    settings: TaskSettings
    digest: str
    """Changes with anything in its files that could change its result."""
    produces: tuple[str, ...] = ()
    """`ehr.*` claims a whole schema. A table in a schema that begins with `_` gets no view."""
    reads: tuple[Read, ...] = ()
    after: tuple[str, ...] = ()
    """Tasks that it follows though it may read nothing of theirs."""
    script: Script | None = None
    schedule: Schedule | None = None
    housekeeping: bool = False
    """Added by the platform, and not listed among a run's tasks."""

    @property
    def id(self) -> str:
        return f"{self.stage}/{self.name}"

    def settings_as(self, kind: type[S]) -> S:
        if not isinstance(self.settings, kind):
            raise TypeError(f"{self.id} is no {kind.__name__}")
        return self.settings

    @property
    def query(self) -> Script:
        if self.script is None:
            raise TypeError(f"{self.id} has no SQL")
        return self.script

    def problem(self, message: str, read: Read | None = None) -> Problem:
        return (
            read.script.problem(message, read.offset) if read and read.script else Problem(message, self.path)
        )


def digest_of(*parts: bytes | str) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return whole.hexdigest()[:24]
