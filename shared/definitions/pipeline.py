"""A whole pipeline, read from its files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import networkx

from shared.definitions.acquisition import read_plans
from shared.definitions.folder import Files, Folder, check_task_count
from shared.definitions.linking import link
from shared.definitions.lookups import read_lookups
from shared.definitions.omop import read_omop
from shared.definitions.queries import read_queries
from shared.definitions.settings import PipelineSettings
from shared.definitions.stages import RANK
from shared.definitions.studies import Studies, read_studies
from shared.definitions.subsamples import Subsample, read_subsamples
from shared.definitions.task import Task, digest_of
from shared.definitions.unit_tests import UnitTest, read_unit_tests
from shared.definitions.wiring import Owners, wire
from shared.problems import Problem, Refused

_TASK_READERS: tuple[Callable[[Folder, PipelineSettings], list[Task]], ...] = (read_plans, read_lookups, read_queries)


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

    def needs(self, task: str) -> list[str]:
        return sorted(self.graph.predecessors(task))

    @cached_property
    def fingerprints(self) -> Mapping[str, str]:
        """Two tasks with one fingerprint give the same tables from the same inputs."""
        return {id: digest_of(task.digest, self.settings.timezone) for id, task in self.tasks.items()}


def read_settings(folder: Folder) -> PipelineSettings:
    file = folder.take_one("pipeline.yml", "pipeline.yaml")
    if file is None:
        raise Refused(Problem("this file is missing; it needs one line, such as `name: clinic`", "pipeline.yml"))
    return file.read(PipelineSettings)


def load_pipeline(files: Files) -> Pipeline:
    """Raises `Refused` with every problem that can be found without a database."""
    folder = Folder(files)
    settings = read_settings(folder)
    tasks: dict[str, Task] = {}
    found = [task for read in _TASK_READERS for task in read(folder, settings)]
    for task in link([*found, *read_omop(folder, settings, found)], folder, files):
        other = tasks.setdefault(task.id, task)
        if other is not task:
            folder.problems.append(task.problem(f"{other.path} also defines {task.id}"))
    subsamples, unit_tests = read_subsamples(folder), read_unit_tests(folder)
    studies = read_studies(folder, files, tasks)
    folder.finish()
    check_task_count(len(tasks))
    owners = Owners(tasks.values())
    graph = wire(tasks, owners)
    for test in unit_tests.values():
        test.scope(tasks, owners, graph)  # refuses one that names what is not there
    order = networkx.lexicographical_topological_sort(graph, key=lambda id: RANK[tasks[id].stage])
    return Pipeline(settings, files, {id: tasks[id] for id in order}, owners, graph, subsamples, unit_tests, studies)
