"""The settings in pipeline.yml."""

from collections.abc import Collection

from pydantic import Field

from shared.base.problems import Problem, Refused
from shared.definitions.documents import Definition, ExactYaml
from shared.definitions.folder import Folder
from shared.definitions.omop_settings import OmopSettings
from shared.definitions.values import ConnectionName, Name, Recipients, Zone
from shared.definitions.variables import Variables

SETTINGS_PATHS = ("pipeline.yml", "pipeline.yaml")


class PipelineSettings(Definition):
    yaml_loader = ExactYaml

    name: Name
    description: str = ""
    warehouse: ConnectionName | None = None
    """Left out, a database is made beside the control store."""
    timezone: Zone = "UTC"
    """The zone of `as_of`, of the pipeline's SQL, and of schedules that give none."""
    notify: Recipients = ()
    """Who hears of a run that did not wholly succeed: addresses, and webhooks as `{connection: NAME}`."""
    max_parallel: int | None = Field(default=None, ge=1)
    """How many tasks of a stage may run at once, across all workers."""
    vars: Variables = {}
    """Values that the SQL of tasks and of their checks uses as `:name`."""
    patients: str | None = None
    """The table that says who a patient is, such as `rdm.patient_directory`. Worklists take names from it."""
    omop: OmopSettings | None = None
    """Turns the OMOP stage on."""


def settings_path(paths: Collection[str]) -> str:
    """Which of its two names the file has among a pipeline's paths."""
    return next(path for path in SETTINGS_PATHS if path in paths)


def read_settings(folder: Folder) -> PipelineSettings:
    file = folder.take_one(*SETTINGS_PATHS)
    if file is None:
        raise Refused(Problem("this file is missing; it needs one line, such as `name: clinic`", "pipeline.yml"))
    return file.read(PipelineSettings)
