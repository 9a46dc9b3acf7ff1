"""The tasks that are a SQL file: transformers, data elements and the clinical stages."""

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from shared.cron import check_cron
from shared.definitions.documents import read_document
from shared.definitions.folder import File, Folder
from shared.definitions.limits import MAX_SQL_BYTES
from shared.definitions.settings import PipelineSettings
from shared.definitions.stages import STAGES
from shared.definitions.task import Read, Schedule, Task, TaskSettings, digest_of
from shared.definitions.values import Addresses, Duration, Identifiers, Zone
from shared.problems import Problem, Refused, did_you_mean
from shared.sql.script import Script, parse_script

MEASURE_RESULTS = "rdm.fact_measure_results"
AFTER_PIPELINE = "after_pipeline"
_HEADER = re.compile(r"/\*---(.*?)-*\*/", re.DOTALL)
_LEADING_COMMENTS = re.compile(r"(\s|--[^\n]*\n)*+")


class Model(TaskSettings):
    """A transformer or a data element."""

    key: Identifiers = ()
    indexes: tuple[Identifiers, ...] = ()


class Population(Model):
    pass


class CareGap(Model):
    pass


class RiskModel(Model):
    pass


class Measure(Model):
    periods: Literal["trailing_year", "calendar_year"] = "trailing_year"


class MeasureResults(TaskSettings):
    """Assembles rdm.fact_measure_results from each measure's piece."""


class Alert(TaskSettings):
    recipients: Addresses = Field(min_length=1)
    subject: str | None = Field(default=None, max_length=200, pattern=r"^[^\r\n]*$")
    when: Annotated[
        str, AfterValidator(lambda when: when if when == AFTER_PIPELINE else check_cron(when))
    ] = AFTER_PIPELINE
    timezone: Zone | None = None
    pause: Duration | None = None
    """After it fires, it stays quiet for this long."""


SETTINGS: dict[str, type[TaskSettings]] = {
    "transformers": Model,
    "data_elements": Model,
    "populations": Population,
    "care_gaps": CareGap,
    "risk_models": RiskModel,
    "measures": Measure,
    "alerts": Alert,
}


def results_of(measure: str) -> str:
    """The name of a measure's piece of rdm.fact_measure_results."""
    return f"_results.{measure}"


def read_queries(folder: Folder, pipeline: PipelineSettings) -> list[Task]:
    tasks = []
    for stage in SETTINGS:
        for file in folder.take(stage, ".sql"):
            with folder.collecting():
                tasks.append(_read_query(stage, file, pipeline))
    if measures := [task.name for task in tasks if task.stage == "measures"]:
        reads = tuple(Read(results_of(name), optional=True) for name in measures)
        tasks.append(
            Task(
                "measures",
                ".results",
                "measures",
                MeasureResults(),
                digest_of(*measures),
                produces=(MEASURE_RESULTS,),
                reads=reads,
                housekeeping=True,
            )
        )
    return tasks


def _read_query(stage: str, file: File, pipeline: PipelineSettings) -> Task:
    if len(file.content) > MAX_SQL_BYTES:
        raise Refused(Problem(f"a SQL file may be at most {MAX_SQL_BYTES:,} bytes", file.path))
    schema, name, text = STAGES[stage].schema, file.name, file.text
    settings = read_document(SETTINGS[stage], file.path, _header(text))
    script = parse_script(file.path, text, schema)
    is_measure = isinstance(settings, Measure)
    check_parameters(script, ["as_of", "period_start", "period_end"] if is_measure else ["as_of"])
    produces = [f"{schema}.{name}"] if schema else []
    schedule = None
    if isinstance(settings, Alert) and settings.when != AFTER_PIPELINE:
        schedule = Schedule(settings.when, settings.timezone or pipeline.timezone)
    return Task(
        stage,
        name,
        file.path,
        settings,
        digest_of(file.content),
        produces=(*produces, results_of(name)) if is_measure else tuple(produces),
        reads=Read.all_in(script),
        script=script,
        schedule=schedule,
    )


def _header(text: str) -> str:
    """The YAML of the first comment, on the lines that it has in the file."""
    leading = _LEADING_COMMENTS.match(text)
    header = _HEADER.match(text, leading.end() if leading else 0)
    return "\n" * text.count("\n", 0, header.start()) + header[1].lstrip("-") if header else ""


def check_parameters(script: Script, known: Collection[str]) -> None:
    for statement in script.statements:
        for each in statement.parameters:
            if each.name not in known:
                hint = did_you_mean(each.name, known) or f" This file may use :{', :'.join(known)}."
                raise Refused(script.problem(f'unknown parameter ":{each.name}".{hint}', each.start))
