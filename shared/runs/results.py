"""What checks and the clinical stages report in an outcome's `details`. They are counts, never a patient's value."""

from collections.abc import Mapping
from datetime import date
from typing import ClassVar, Literal, Self

from pydantic import JsonValue

from shared.frozen import Frozen


class Report(Frozen):
    subject: ClassVar[str]

    @property
    def details(self) -> dict[str, JsonValue]:
        return {self.subject: self.model_dump(mode="json")}

    @classmethod
    def found_in(cls, details: Mapping[str, JsonValue]) -> Self | None:
        return cls.model_validate(details[cls.subject]) if cls.subject in details else None


class CheckResult(Frozen):
    check: str
    table: str
    state: Literal["passed", "warned", "failed", "skipped"]
    failing_rows: int | None = None
    message: str | None = None
    evidence: str | None = None
    """The label under which the failing rows are kept."""


class CheckReport(Report):
    subject = "checks"
    results: tuple[CheckResult, ...]


class PopulationReport(Report):
    subject = "population"
    patients: int


class CareGapReport(Report):
    subject = "care_gap"
    open: int
    opened_this_month: int
    closed_this_month: int
    median_days_open: float | None
    """Of the gaps that are open."""


class LevelCount(Frozen):
    level: str | None
    """None for the scores below every level."""
    patients: int


class RiskReport(Report):
    subject = "risk_model"
    patients: int
    levels: tuple[LevelCount, ...]
    """From the lowest to the highest."""


class Rate(Frozen):
    period_start: date
    period_end: date
    denominator: int
    numerator: int
    exclusions: int
    rate: float | None


class MeasureReport(Report):
    subject = "measure"
    rates: tuple[Rate, ...]
    """Overall, oldest first. A stratum's value may be a patient's, so those rates stay in the warehouse."""
    strata: tuple[str, ...]
