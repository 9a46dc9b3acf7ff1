"""JSON Schema for everything that users write in YAML, so that an editor can complete and check it."""

from datetime import timedelta
from typing import Any, NamedTuple

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from shared.definitions.acquisition import AcquisitionPlan, ColumnPlan
from shared.definitions.documents import Definition
from shared.definitions.extracts import Extract
from shared.definitions.lookups import Lookup
from shared.definitions.queries import SETTINGS, FactorModel
from shared.definitions.settings import PipelineSettings
from shared.definitions.studies import Study
from shared.definitions.subsamples import SubsampleSettings
from shared.definitions.unit_tests import UnitTestSettings
from shared.omop.step_file import StepFile
from shared.problems import Refused, did_you_mean


class Kind(NamedTuple):
    model: type[Definition]
    files: str | None
    """A pattern, less its suffix. None for the settings in a SQL file's first comment."""


KINDS = {
    "pipeline": Kind(PipelineSettings, "pipeline"),
    "acquisition": Kind(AcquisitionPlan, "acquisition/**/*"),
    "lookups": Kind(Lookup, "lookups/**/*"),
    "omop": Kind(StepFile, "omop/*/step"),
    "risk_models": Kind(FactorModel, "risk_models/**/*"),
    "tests": Kind(UnitTestSettings, "tests/**/*"),
    "subsamples": Kind(SubsampleSettings, "subsamples/**/*"),
    "extracts": Kind(Extract, "extracts/**/*"),
    "studies": Kind(Study, "studies/**/*"),
    **{f"{stage}.sql": Kind(model, None) for stage, model in SETTINGS.items()},
}


def json_schema(name: str) -> JsonSchemaValue:
    if name not in KINDS:
        raise Refused(f'There is no schema "{name}".{did_you_mean(name, KINDS)} There are {", ".join(KINDS)}.')
    schema = KINDS[name].model.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": name}


class _AsWritten(GenerateJsonSchema):
    """Allows the short forms that the readers take, so that an editor marks nothing which a save accepts."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        found = super().function_before_schema(schema)
        may_be_blank = not found.keys().isdisjoint(("$ref", "additionalProperties", "items"))
        return {"anyOf": [found, {"type": "null"}]} if may_be_blank else found

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found = super().model_schema(schema)
        return {"anyOf": [{"type": "string"}, found]} if schema["cls"] is ColumnPlan else found

    def encode_default(self, dft: Any) -> Any:
        return f"{dft.total_seconds() / 60:g}m" if isinstance(dft, timedelta) else super().encode_default(dft)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
