"""Loads a whole pipeline from its files, without a database.

Each kind of task reads its own files. Linking then gives the tasks their checks and functions, and
wiring builds the dependency graph from the tables that they read.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import networkx

from shared.base.problems import Problem, Refused, did_you_mean
from shared.canaries.subsamples import Subsample, read_subsamples
from shared.definitions.bundle import manifest_of
from shared.definitions.folder import File, Files, Folder, check_task_count
from shared.definitions.history import with_history
from shared.definitions.reading import ReadContext
from shared.definitions.settings import PipelineSettings, read_settings, settings_path
from shared.definitions.task import Task, digest_of
from shared.exports.studies import Studies, read_studies
from shared.omop.thresholds import check_thresholds
from shared.pipeline.kinds import KINDS
from shared.pipeline.linking import link
from shared.pipeline.unit_tests import UnitTest, read_unit_tests
from shared.pipeline.wiring import Owners, wire
from shared.runs.outcome import Table
from shared.runs.stages import RANK
from shared.sql.quoting import split_name


@dataclass(frozen=True)
class Pipeline:
    settings: PipelineSettings
    files: Files
    tasks: Mapping[str, Task]
    """By id, in an order in which they could run."""
    owners: Owners
    graph: "networkx.DiGraph[str]"
    subsamples: Mapping[str, Subsample]
    unit_tests: Mapping[str, UnitTest]
    studies: Studies

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def listed_tasks(self) -> list[Task]:
        """The tasks that people see and count: all but the platform's housekeeping."""
        return [task for task in self.tasks.values() if not task.housekeeping]

    @property
    def enabled(self) -> set[str]:
        """The ids of the tasks that are not disabled."""
        return {id for id, task in self.tasks.items() if task.settings.enabled}

    def needs(self, task: str) -> list[str]:
        return sorted(self.graph.predecessors(task))

    @cached_property
    def manifest(self) -> Mapping[str, str]:
        return manifest_of(self.files)

    @cached_property
    def fingerprints(self) -> Mapping[str, str]:
        """Two tasks with one fingerprint give the same tables from the same inputs."""
        return {id: digest_of(task.digest, self.settings.timezone) for id, task in self.tasks.items()}

    def current_form(self, id: str, stored: str) -> str:
        """Returns a stored fingerprint as it compares with `fingerprints`."""
        return self.fingerprints[id] if id in self.tasks and stored == self.former_fingerprint(id) else stored

    def former_fingerprint(self, id: str) -> str:
        """Returns the fingerprint that version 0.1 gave the task. See `Task.files_digest`."""
        task = self.tasks[id]
        return digest_of(task.files_digest or task.digest, self.settings.timezone)

    def is_unedited(self, table: Table) -> bool:
        """Whether a table was built by the logic that its task has here."""
        return self.current_form(table.task, table.fingerprint) == self.fingerprints.get(table.task)


def load_pipeline(files: Files) -> Pipeline:
    """Raises `Refused` with every problem that can be found without a database."""
    folder = Folder(files)
    settings = read_settings(folder)
    tasks = _read_tasks(folder, settings, files)
    subsamples = read_subsamples(folder)
    unit_tests = read_unit_tests(folder)
    studies = read_studies(folder, files, tasks)
    folder.finish()
    check_task_count(len(tasks))
    owners = Owners(tasks.values())
    graph = wire(tasks, owners)
    _check_directory(settings, owners, files)
    if settings.omop:
        check_thresholds(settings.omop, settings_file(files))
    for test in unit_tests.values():
        test.scope(tasks, owners, graph)  # refuses one that names what is not there
    order = networkx.lexicographical_topological_sort(graph, key=lambda id: RANK[tasks[id].stage])
    ordered = {id: tasks[id] for id in order}
    return Pipeline(settings, files, ordered, owners, graph, subsamples, unit_tests, studies)


def _read_tasks(folder: Folder, settings: PipelineSettings, files: Files) -> dict[str, Task]:
    """Reads and links every task, by id. Problems are recorded in `folder`."""
    found: list[Task] = []
    for kind in KINDS:
        if kind.read:
            for task in kind.read(ReadContext(folder, settings, tuple(found))):
                with folder.collecting():
                    found.append(with_history(task))
    tasks: dict[str, Task] = {}
    for task in link(found, folder, files, settings.vars):
        if task.id in tasks:
            folder.problems.append(task.problem(f"{tasks[task.id].path} also defines {task.id}"))
        else:
            tasks[task.id] = task
    return tasks


def _check_directory(settings: PipelineSettings, owners: Owners, files: Files) -> None:
    """Refuses a `patients:` that names no table which the pipeline publishes."""
    table = settings.patients
    if table is None:
        return
    schema, name = split_name(table)
    if name not in ("", "*") and not schema.startswith("_") and owners.get(table):
        return
    public = [each for each in owners if not each.startswith("_") and not each.endswith(".*")]
    message = f'patients: no task produces "{table}".{did_you_mean(table, public)}'
    raise Refused(Problem(message, settings_file(files).path))


def settings_file(files: Files) -> File:
    path = settings_path(files)
    return File(path, files[path])
