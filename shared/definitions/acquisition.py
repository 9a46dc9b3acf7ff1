"""acquisition/NAME.yml: what to copy from one source."""

import codecs
import re
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from shared.definitions.documents import Definition
from shared.definitions.folder import YAML, Folder
from shared.definitions.settings import PipelineSettings
from shared.definitions.stages import STAGES
from shared.definitions.task import Schedule, Task, TaskSettings, digest_of
from shared.definitions.values import ConnectionName, Cron, Identifier, Identifiers, Zone
from shared.problems import Problem, Refused, did_you_mean

_RESERVED = {
    *(stage.schema for stage in STAGES.values()),
    *("lookups", "vocab", "public", "information_schema", "nightrounds", "omop_subsampling", "omop_network"),
}


def _type(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9 ]*(\(\d+(, ?\d+)?\))?( with(out)? time zone)?(\[\])?", name.lower()):
        raise ValueError("give a PostgreSQL type, such as date, integer or numeric(10, 2)")
    return name.lower()


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding; cp1252 and utf-16 are') from None


class ColumnPlan(Definition):
    type: Annotated[str, AfterValidator(_type)] = "text"
    optional: bool = False
    """An absent optional column is NULL."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_type(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value


class Parent(Definition):
    """The table through which a table that has no `patient_key` belongs to a patient."""

    table: Identifier
    on: Identifiers = Field(min_length=1)
    """This table's columns that hold the parent's `key`, in that key's order."""


class TablePlan(Definition):
    file: str | None = None
    """A pattern below the connection's folder. The default is the file of the table's name."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    columns: dict[Identifier, ColumnPlan] = {}
    optional: bool = False
    """An absent optional table is empty, with its declared columns."""
    key: Identifiers = ()
    patient_key: Identifier | None = None
    parent: Parent | None = None
    date_column: Identifier | None = None
    reference: bool = False
    """True for a table that is about no patient, such as providers."""
    max_shrink: float = Field(default=0.5, ge=0, le=1)
    """The share of its rows that the table may lose in one run. 1 lets it become empty."""


class AcquisitionPlan(TaskSettings):
    connection: ConnectionName
    schedule: Cron | None = None
    timezone: Zone | None = None
    """The zone of the schedule."""
    tables: dict[Identifier, Annotated[TablePlan, BeforeValidator(lambda value: value or {})]] | None = None
    """Left out: every table, or every file."""

    def table(self, name: str) -> TablePlan:
        """The settings of a table that the plan copies: its own, or those of the first pattern that fits it."""
        tables = self.tables or {}
        fitting = (each for pattern, each in tables.items() if fnmatchcase(name.lower(), pattern.lower()))
        return tables.get(name) or next(fitting, TablePlan())

    @model_validator(mode="after")
    def _parents_lead_somewhere(self) -> "AcquisitionPlan":
        tables = self.tables or {}
        for name, table in tables.items():
            seen = [name]
            while parent := table.parent:
                if parent.table not in tables:
                    hint = did_you_mean(parent.table, tables)
                    raise ValueError(f'the parent of {seen[-1]}, "{parent.table}", is not in `tables`.{hint}')
                if parent.table in seen:
                    raise ValueError(f"these parents form a cycle: {' -> '.join([*seen, parent.table])}")
                table = tables[parent.table]
                if len(table.key) != len(parent.on):
                    raise ValueError(
                        f"{parent.table} needs a `key` with as many columns as `on` in {seen[-1]}"
                    )
                seen.append(parent.table)
        return self


def read_plans(folder: Folder, pipeline: PipelineSettings) -> list[Task]:
    tasks = []
    for file in folder.take("acquisition", *YAML):
        with folder.collecting():
            name, plan = _schema_name(file.name, file.path), file.read(AcquisitionPlan)
            zone = plan.timezone or pipeline.timezone
            tasks.append(
                Task(
                    "acquisition",
                    name,
                    file.path,
                    plan,
                    digest_of(file.content),
                    produces=tuple(f"{name}.{table}" for table in plan.tables or ["*"]),
                    schedule=Schedule(plan.schedule, zone) if plan.schedule else None,
                )
            )
    return tasks


def _schema_name(name: str, path: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise Refused(Problem("a plan's name becomes a schema, so use up to 40 of a-z, 0-9 and _", path))
    if name in _RESERVED or name.startswith(("nr_", "pg_")):
        raise Refused(Problem(f'the schema "{name}" is taken; give the plan another name', path))
    return name
