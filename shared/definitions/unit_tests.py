"""tests/NAME.yml: the rows that a task must give, from the rows that it is given."""

from dataclasses import dataclass
from datetime import date, datetime

from shared.definitions.acquisition import ColumnPlan
from shared.definitions.documents import Definition
from shared.definitions.folder import YAML, Folder
from shared.definitions.values import Identifier
from shared.problems import Problem, Refused

Value = str | bool | int | float | datetime | date | list[object] | dict[str, object] | None
Rows = tuple[dict[Identifier, Value], ...]


class UnitTestSettings(Definition):
    description: str = ""
    task: str
    table: str | None = None
    """Which table `expect` describes. The default is the task's own."""
    as_of: date
    given: dict[str, Rows] = {}
    """Rows by table. A column that a row leaves out is NULL."""
    types: dict[str, dict[Identifier, ColumnPlan]] = {}
    """Column types by table, where neither the plan nor a published table gives them."""
    expect: Rows
    """Every row, in any order. Only the columns that they name are compared."""


@dataclass(frozen=True)
class UnitTest:
    name: str
    path: str
    settings: UnitTestSettings


def read_unit_tests(folder: Folder) -> dict[str, UnitTest]:
    found: dict[str, UnitTest] = {}
    for file in folder.take("tests", *YAML):
        with folder.collecting():
            if other := found.get(file.name):
                raise Refused(Problem(f"{other.path} has the same name", file.path))
            found[file.name] = UnitTest(file.name, file.path, file.read(UnitTestSettings))
    return found
