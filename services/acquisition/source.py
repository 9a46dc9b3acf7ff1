"""What a plan needs of a source."""

from collections.abc import Collection
from typing import Protocol

from shared.definitions.acquisition import TablePlan
from shared.problems import did_you_mean
from shared.runs.outcome import TaskFailed
from shared.runs.states import Reason
from shared.warehouse.staging import Staging

TABLES_AT_ONCE = 5


class Source(Protocol):
    present: dict[str, TablePlan]
    """The plan's tables that the source has; all of the source's if the plan names none."""
    available: list[str]

    async def copy(self, table: str, staging: Staging, name: str) -> int:
        """Loads `table` into the staging table `name`, and counts the rows."""


def absent_columns(where: str, plan: TablePlan, found: Collection[str]) -> dict[str, str]:
    """The optional columns that the source lacks, with their types. Any other is an error."""
    absent = {name: column for name, column in plan.columns.items() if name not in found}
    for name, column in absent.items():
        if not column.optional:
            raise TaskFailed(Reason.BAD_SOURCE, f'{where} has no column "{name}".{did_you_mean(name, found)}')
    return {name: column.type for name, column in absent.items()}
