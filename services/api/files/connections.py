"""The connections that may hold a vocabulary or receive a study: folders and buckets."""

from services.api.access.caller import Caller
from shared.base.connections import read_connections
from shared.base.problems import Problem, Refused, did_you_mean
from shared.definitions.settings import settings_path
from shared.pipeline.loading import Pipeline
from shared.storage.opening import SCHEMES


def storage_connections(caller: Caller) -> list[str]:
    """The names of the deployment's folders and buckets."""
    connections = read_connections(caller.deployment.settings.connections_file)
    return sorted(name for name, connection in connections.items() if connection.scheme in SCHEMES)


def require_fitting_connections(caller: Caller, before: Pipeline, after: Pipeline) -> None:
    """Refuses an edit that names any other. A name that was there before does not stand in the way of an edit."""
    named = _storage_named(after).items() - _storage_named(before).items()
    for path, name in sorted(named):
        fitting = storage_connections(caller)
        if name not in fitting:
            hint = did_you_mean(name, fitting)
            raise Refused(Problem(f'there is no connection "{name}" to a folder or a bucket.{hint}', path))


def _storage_named(pipeline: Pipeline) -> dict[str, str]:
    """Each study's recipient, and the vocabulary's connection, by the file that names it."""
    named = {record.path: record.study.recipient for record in pipeline.studies.values()}
    omop = pipeline.settings.omop
    if omop and omop.vocabulary:
        named[settings_path(pipeline.files)] = omop.vocabulary
    return named
