"""lookups/NAME.csv: a small table that is kept with the pipeline."""

import io
from pathlib import PurePosixPath

from shared.definitions.checks import Check, key_checks
from shared.definitions.folder import YAML, Folder
from shared.definitions.settings import PipelineSettings
from shared.definitions.task import Task, TaskSettings, digest_of
from shared.definitions.values import Identifiers
from shared.problems import Problem, Refused
from shared.tabular.reader import read_sheet


class Lookup(TaskSettings):
    """Its settings are optional, in a YAML file of the same name beside it."""

    key: Identifiers = ()

    def all_checks(self) -> tuple[Check, ...]:
        return (*key_checks(self.key), *self.checks)


def read_lookups(folder: Folder, pipeline: PipelineSettings) -> list[Task]:
    tasks = []
    settings = {PurePosixPath(file.path).with_suffix(""): file for file in folder.take("lookups", *YAML)}
    for file in folder.take("lookups", ".csv", ".tsv"):
        beside = settings.pop(PurePosixPath(file.path).with_suffix(""), None)
        with folder.collecting():
            for line, row in read_sheet(io.BytesIO(file.content), file.path).rows:
                if any("\0" in value for value in row if value):
                    raise Refused(Problem("this line has a NUL character", file.path, line))
            # No plan's name has a dot, so this id is no plan's.
            table = f"lookups.{file.name}"
            lookup = beside.read(Lookup) if beside else Lookup()
            digest = digest_of(file.content, beside.content if beside else "")
            tasks.append(Task("acquisition", table, file.path, lookup, digest, produces=(table,)))
    folder.problems += [
        Problem("no CSV file of this name lies beside it", file.path, 1) for file in settings.values()
    ]
    return tasks
