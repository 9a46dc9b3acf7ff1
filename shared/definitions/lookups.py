"""lookups/NAME.csv: a small table that is kept with the pipeline."""

import io

from shared.definitions.folder import Folder
from shared.definitions.settings import PipelineSettings
from shared.definitions.task import Task, TaskSettings, digest_of
from shared.problems import Problem, Refused
from shared.tabular.reader import read_sheet


class Lookup(TaskSettings):
    """It has no settings of its own: the file is all there is."""


def read_lookups(folder: Folder, pipeline: PipelineSettings) -> list[Task]:
    tasks = []
    for file in folder.take("lookups", ".csv", ".tsv"):
        with folder.collecting():
            for line, row in read_sheet(io.BytesIO(file.content), file.path).rows:
                if any("\0" in value for value in row if value):
                    raise Refused(Problem("this line has a NUL character", file.path, line))
            # No plan's name has a dot, so this id is no plan's.
            table = f"lookups.{file.name}"
            tasks.append(
                Task("acquisition", table, file.path, Lookup(), digest_of(file.content), produces=(table,))
            )
    return tasks
