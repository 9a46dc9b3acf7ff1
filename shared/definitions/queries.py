"""The tasks that build from one file: transformers, data elements, the clinical stages and alerts."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from shared.cron import check_cron
from shared.definitions.checks import Check, key_checks
from shared.definitions.documents import Definition, problem_in, read_document
from shared.definitions.folder import YAML, File, Folder
from shared.definitions.limits import MAX_SQL_BYTES
from shared.definitions.periods import Periods
from shared.definitions.settings import PipelineSettings
from shared.definitions.stages import STAGES
from shared.definitions.task import Read, Schedule, Task, TaskSettings, digest_of
from shared.definitions.values import Addresses, Duration, Identifier, Identifiers, Zone
from shared.problems import Problem, Refused, did_you_mean
from shared.sql.script import Script, parse_script

MEASURE_RESULTS = "rdm.fact_measure_results"
AFTER_PIPELINE = "after_pipeline"
_HISTORY = "_history"
_DASHED_COMMENT = re.compile(r"/\*(-{3,}+)(.*?)(?:(?<!-)-++)?(?:\*/|\Z)", re.DOTALL)
_LEADING_COMMENTS = re.compile(r"(\s|--[^\n]*\n|/\*.*?\*/)*+", re.DOTALL)
_FIRST_KEY = re.compile(r'[\s{"]*(\w+)"?:')
_Number = Annotated[Decimal, Field(allow_inf_nan=False, gt=-(10**15), lt=10**15)]
_PopulationName = Annotated[Identifier, AfterValidator(lambda name: name.removeprefix("populations."))]


class Model(TaskSettings):
    """A transformer or a data element."""

    key: Identifiers = ()
    """The columns that identify a row. They are indexed, and checked to be unique and not NULL."""
    indexes: tuple[Identifiers, ...] = ()

    def all_checks(self) -> tuple[Check, ...]:
        # A default key is one that the stage's contract already enforces.
        return (*key_checks(self.key if "key" in self.model_fields_set else ()), *self.checks)


class Population(Model):
    key: Identifiers = ("patient_id",)


class CareGap(Model):
    pass


def _ascending(levels: dict[str, Decimal]) -> dict[str, Decimal]:
    if len(set(levels.values())) < len(levels):
        raise ValueError("two levels have the same lower bound")
    return dict(sorted(levels.items(), key=lambda level: level[1]))


class RiskModel(Model):
    key: Identifiers = ("patient_id",)
    levels: Annotated[dict[Identifier, _Number], AfterValidator(_ascending)] = {}
    """Each level's lower bound. A score below them all has no level."""


class Factor(Definition):
    population: _PopulationName
    weight: _Number


class FactorModel(RiskModel):
    """A risk model whose score is the sum of the weights of the populations that a patient is in."""

    factors: tuple[Factor, ...] = Field(min_length=1, max_length=200)
    population: _PopulationName | None = None
    """Whom to score. Left out: everyone who has at least one factor."""

    @model_validator(mode="after")
    def _counts_each_once(self) -> Self:
        names = [factor.population for factor in self.factors]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'the population "{twice[0]}" is a factor twice')
        return self


def _with_period(key: tuple[str, ...]) -> tuple[str, ...]:
    return key if not key or {"period_start", "period_end"} & set(key) else (*key, "period_end")


def _as_strata(columns: tuple[str, ...]) -> tuple[str, ...]:
    if "patient_id" in columns:
        raise ValueError("patient_id cannot be a stratum; the measure's own table has each patient's result")
    return tuple(dict.fromkeys(columns))


class Measure(Model):
    key: Annotated[Identifiers, AfterValidator(_with_period)] = ("patient_id", "period_end")
    periods: Periods = "trailing_year"
    strata: Annotated[Identifiers, AfterValidator(_as_strata)] = ()
    """Columns of the query, by each of which the rate is also given."""


class MeasureResults(TaskSettings):
    """Assembles rdm.fact_measure_results from each measure's piece."""


class Alert(TaskSettings):
    recipients: Addresses = Field(min_length=1)
    subject: str | None = Field(default=None, max_length=200, pattern=r"^[^\r\n]*$")
    when: Annotated[str, AfterValidator(lambda when: when if when == AFTER_PIPELINE else check_cron(when))] = (
        AFTER_PIPELINE
    )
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


def history_of(care_gap: str) -> str:
    return f"care_gaps.{care_gap}{_HISTORY}"


def read_queries(folder: Folder, pipeline: PipelineSettings) -> list[Task]:
    tasks = []
    for stage in SETTINGS:
        for file in folder.take(stage, ".sql"):
            with folder.collecting():
                tasks.append(_read_query(stage, file, pipeline))
    for file in folder.take("risk_models", *YAML):
        with folder.collecting():
            tasks.append(_read_factor_model(file))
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
    schema, name, text = STAGES[stage].schema, file.name, sql_text(file)
    settings = read_document(SETTINGS[stage], file.path, _header(file.path, text, SETTINGS[stage].model_fields))
    script = parse_script(file.path, text, schema)
    is_measure = isinstance(settings, Measure)
    check_parameters(script, ["as_of", "period_start", "period_end"] if is_measure else ["as_of"])
    produces = [f"{schema}.{name}"] if schema else []
    if is_measure:
        produces.append(results_of(name))
    if isinstance(settings, CareGap):
        if len(name.encode()) > (longest := 63 - len(_HISTORY)):
            message = f"a care gap's name may be at most {longest} bytes, to leave room for {_HISTORY}"
            raise Refused(Problem(message, file.path))
        produces.append(history_of(name))
    schedule = None
    if isinstance(settings, Alert) and settings.when != AFTER_PIPELINE:
        schedule = Schedule(settings.when, settings.timezone or pipeline.timezone)
    return Task(
        stage,
        name,
        file.path,
        settings,
        digest_of(file.content),
        produces=tuple(produces),
        reads=Read.all_in(script),
        script=script,
        schedule=schedule,
    )


def _read_factor_model(file: File) -> Task:
    model = file.read(FactorModel)
    places: list[tuple[str | None, tuple[str | int, ...]]] = [
        (model.population, ("population",)),
        *((factor.population, ("factors", index)) for index, factor in enumerate(model.factors)),
    ]
    reads = tuple(
        Read(f"populations.{name}", line=problem_in("", file.path, file.text, *place).line)
        for name, place in places
        if name
    )
    produces = (f"risk_models.{file.name}",)
    return Task("risk_models", file.name, file.path, model, digest_of(file.content), produces, reads)


def sql_text(file: File) -> str:
    if len(file.content) > MAX_SQL_BYTES:
        raise Refused(Problem(f"a SQL file may be at most {MAX_SQL_BYTES:,} bytes", file.path))
    return file.text


def _header(path: str, text: str, keys: Collection[str]) -> str:
    """The YAML of the settings comment, on the lines that it has in the file.

    Many scripts have banners of dashes. Those are settings only if they begin with a setting's key.
    """
    leading, header = _LEADING_COMMENTS.match(text), None
    for comment in _DASHED_COMMENT.finditer(text):
        is_first = header is None and leading is not None and comment.start() < leading.end()
        has_key = (key := _FIRST_KEY.match(comment[2])) and key[1] in keys
        if is_first and (has_key or comment[1] == "---"):
            header = "\n" * text.count("\n", 0, comment.start()) + comment[2]
        elif has_key:
            message = "settings go in one comment, ahead of all the SQL"
            raise Refused(Problem.at(message, path, text, comment.start()))
    return header or ""


def check_parameters(script: Script, known: Collection[str]) -> None:
    for statement in script.statements:
        for each in statement.parameters:
            if each.name not in known:
                hint = did_you_mean(each.name, known) or f" This file may use :{', :'.join(known)}."
                raise Refused(script.problem(f'unknown parameter ":{each.name}".{hint}', each.start))
