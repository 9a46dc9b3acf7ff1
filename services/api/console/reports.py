"""What a task reported, as its pages show it."""

from dataclasses import dataclass

from shared.definitions.stages import EXPORT_STAGES, STAGES
from shared.omop.reports import QualityReport, StepReport, VocabularyReport
from shared.runs.records import TaskRecord
from shared.runs.results import CheckReport


@dataclass(frozen=True)
class Reports:
    checks: CheckReport | None
    step: StepReport | None
    quality: QualityReport | None
    vocabulary: VocabularyReport | None


def reports_of(task: TaskRecord) -> Reports:
    """An export's checks and counts are on the export's own page."""
    details = {} if STAGES[task.stage] in EXPORT_STAGES else task.details
    return Reports(
        CheckReport.found_in(details),
        StepReport.within(details),
        QualityReport.within(details),
        VocabularyReport.within(details),
    )
