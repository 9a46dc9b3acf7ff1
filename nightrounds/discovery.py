"""Suggests a first plan for a source: its tables, types, keys and patient columns, and no row's value."""

import asyncio
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import Any

from shared.base.connections import Connection
from shared.base.faults import diagnose
from shared.base.identifiers import squashed
from shared.base.problems import Refused
from shared.runs.outcome import TaskFailed
from shared.sources.column_types import MOMENTS, base_type
from shared.sources.files.names import files_by_table
from shared.sources.files.reader import FileSource
from shared.sources.identity_numbers import is_identity_number
from shared.sources.opening import open_source
from shared.sources.plans import AcquisitionPlan, TablePlan
from shared.sources.source import SourceForeignKey, SourceTable
from shared.storage.opening import SCHEMES, open_storage
from shared.tabular.reader import Row

SAMPLE_ROWS = 50_000
_PATIENTS_TABLE = re.compile(r"(patients?|persons?|people|members?|demographics?|patientdata)")
_PATIENT_COLUMN = re.compile(r"(patient|person|member|pat|subject)(id|key|num)?|pid|mrn")
# Digits that name something, and are never added up.
_CODE = re.compile(
    r"(.*(id|code|zip|fips|mrn|npi|phone|fax|number|num|no|key|udi|ndc|cpt)|(icd|zip|code|value|diagnos).*)\d*"
)
_CHANGED = re.compile(r"(last)?(updated?|modified|changed)(at|on|date|time)?")
_NOT_AN_EVENT = re.compile(r"birth|death|dob|stop|end|creat|updat|modif|chang")
_DATE = r"\d{4}-\d\d-\d\d"
_TYPE_PATTERNS = {
    "date": _DATE,
    "timestamp": rf"{_DATE}([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?",
    "timestamptz": rf"{_DATE}([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?))?",
    "boolean": r"(?i:true|false)",
    "bigint": r"-?(0|[1-9]\d{0,17})",
    "numeric": r"-?(0|[1-9]\d*)(\.\d+)?",
}


@dataclass
class Suggestion:
    settings: dict[str, Any] = field(default_factory=dict)
    """As they are written in a plan."""
    remarks: list[str] = field(default_factory=list)


async def discover(name: str, connection: Connection, schema: str | None = None) -> dict[str, Suggestion]:
    plan = AcquisitionPlan.model_validate({"connection": name, "schema": schema})
    try:
        if connection.scheme in SCHEMES:
            return await asyncio.to_thread(_discover_files, connection, plan)
        async with open_source(connection, plan, "UTC") as source:
            return suggest(source.tables)
    except Exception as error:
        if diagnosis := diagnose(error):
            raise Refused(f'The connection "{name}" did not answer. {diagnosis.message}') from None
        if isinstance(error, TaskFailed):
            raise Refused(error.problem) from None
        raise


def _discover_files(connection: Connection, plan: AcquisitionPlan) -> dict[str, Suggestion]:
    """Opens each file by itself, so that one unreadable file is a remark and not a failure."""
    storage = open_storage(plan.connection, connection)
    tables = {}
    types = {}
    unread = {}
    for name in files_by_table(storage.list(deep=False)):
        try:
            source = FileSource(storage, plan.model_copy(update={"tables": {name: TablePlan()}}))
            if found := source.tables.get(name):
                with source.sheet(found.files[0], TablePlan()) as sheet:
                    rows = [row for _, row in islice(sheet.rows, SAMPLE_ROWS)]
                tables[name], types[name] = _profile(name, found, rows)
        except TaskFailed as failed:
            unread[name] = Suggestion(remarks=[f"Not read: {failed}"])
    suggestions = suggest(tables)
    for name, columns in types.items():
        excluded = suggestions[name].settings.get("exclude_columns", ())
        if kept := {column: kind for column, kind in columns.items() if column not in excluded}:
            suggestions[name].settings["columns"] = kept
    return dict(sorted((suggestions | unread).items()))


def _profile(name: str, table: SourceTable, rows: Sequence[Row]) -> tuple[SourceTable, dict[str, str]]:
    """Returns the table with the key and types that its first rows suggest, and those types alone."""
    values = {column: [row[place] for row in rows] for place, column in enumerate(table.columns)}
    key_names = ("id", f"{squashed(name)}id", f"{squashed(name).removesuffix('s')}id")
    suggested = {}
    keys = []
    for column, sample in values.items():
        kind = suggest_type(column, sample) if table.columns[column] == "text" else None
        if kind:
            suggested[column] = kind
        is_unique = None not in sample and len(set(sample)) == len(sample)
        if sample and is_unique and squashed(column) in key_names:
            keys.append(column)
    return replace(table, columns={**table.columns, **suggested}, key=tuple(keys[:1])), suggested


def suggest_type(column: str, values: Sequence[str | None]) -> str | None:
    """Returns a type that fits every value, or None for text. Codes stay text, to keep their zeros."""
    seen = {value.strip() for value in values if value and value.strip()}
    if not seen:
        return None
    kind = _first_fitting_type(seen)
    if kind is None or kind == "boolean":
        return kind
    if kind in ("bigint", "numeric"):
        is_long = kind == "bigint" and max(map(len, seen)) > 6  # seldom a count, and often a SNOMED code
        is_code = _CODE.fullmatch(squashed(column)) or _PATIENT_COLUMN.fullmatch(squashed(column))
        return None if is_long or is_code else kind
    return kind if all(map(_is_real_date, seen)) else None


def _first_fitting_type(values: set[str]) -> str | None:
    for kind, pattern in _TYPE_PATTERNS.items():
        if all(re.fullmatch(pattern, value) for value in values):
            return kind
    return None


def _is_real_date(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return True


def suggest(tables: Mapping[str, SourceTable]) -> dict[str, Suggestion]:
    secrets = _secrets(tables)
    keyed_by_secrets = {name for name, table in tables.items() if set(table.key) & set(secrets[name])}
    tables = {name: _without(table, secrets[name]) for name, table in tables.items()}
    patients_table = next((name for name in tables if _PATIENTS_TABLE.fullmatch(squashed(name))), None)
    patient_keys = {}
    for name, table in tables.items():
        if key := _patient_key(name, table, patients_table):
            patient_keys[name] = key
    parents = _parents(tables, set(patient_keys))
    suggestions = {}
    for name, table in tables.items():
        dates = [column for column, kind in table.columns.items() if base_type(kind) in MOMENTS]
        events = [column for column in dates if not _NOT_AN_EVENT.search(squashed(column))]
        is_clinical = name in patient_keys or name in parents
        link = parents.get(name)
        settings = {
            "key": list(table.key),
            "patient_key": patient_keys.get(name),
            "parent": {"table": link.table, "on": list(link.columns)} if link else None,
            "date_column": events[0] if events and is_clinical and name != patients_table else None,
            "exclude_columns": secrets[name],
        }
        suggestion = Suggestion({key: value for key, value in settings.items() if value})
        suggestions[name] = suggestion
        if name in keyed_by_secrets:
            suggestion.remarks.append(
                "Its primary key is among `exclude_columns`. Give it another, or move that to `key`."
            )
        if not is_clinical:
            suggestion.remarks.append("No patient column was found. If it is about no patient, add `reference: true`.")
        cursor = next((column for column in dates if _CHANGED.fullmatch(squashed(column))), None)
        if cursor and table.key and not table.files:
            suggestion.remarks.append(f"If every write sets {cursor}, add `incremental: {{cursor: {cursor}}}`.")
    return suggestions


def _secrets(tables: Mapping[str, SourceTable]) -> dict[str, list[str]]:
    """Lists each table's columns that are named as an identity number or a password, or that refer to one."""
    secret = {
        (name, column)
        for name, table in tables.items()
        for column in table.columns
        if is_identity_number(table.spellings.get(column, column)) or squashed(column).startswith("password")
    }
    references = [
        ((name, column), (link.table, other))
        for name, table in tables.items()
        for link in table.links
        for column, other in zip(link.columns, link.to, strict=False)
    ]
    while referring := {own for own, to in references if to in secret or is_identity_number(to[1])} - secret:
        secret |= referring
    return {name: [column for column in table.columns if (name, column) in secret] for name, table in tables.items()}


def _without(table: SourceTable, secrets: Collection[str]) -> SourceTable:
    """A plan that names an identity number copies it, and that is for a person to decide."""
    columns = {column: kind for column, kind in table.columns.items() if column not in secrets}
    links = tuple(link for link in table.links if columns.keys() >= set(link.columns))
    return replace(table, columns=columns, key=table.key if columns.keys() >= set(table.key) else (), links=links)


def _patient_key(name: str, table: SourceTable, patients_table: str | None) -> str | None:
    if name == patients_table:
        candidates = list(table.key) if len(table.key) == 1 else []
    else:
        links = [link for link in table.links if link.table == patients_table]
        candidates = [link.columns[0] for link in links if len(link.columns) == 1]
    named = [column for column in table.columns if _PATIENT_COLUMN.fullmatch(squashed(column))]
    candidates += sorted(named, key=_is_member)
    return candidates[0] if candidates else None


def _is_member(column: str) -> bool:
    """A member number is an insurer's name for a patient, so it is the last choice of key."""
    return squashed(column).startswith("member")


def _parents(tables: Mapping[str, SourceTable], clinical: set[str]) -> dict[str, SourceForeignKey]:
    """Finds, for each table without a patient column, the foreign key nearest to a table with one."""
    parents: dict[str, SourceForeignKey] = {}
    while True:
        reached = clinical | parents.keys()
        found = {}
        for name, table in tables.items():
            links = [link for link in table.links if link.table in reached and link.to == tables[link.table].key]
            if links and name not in reached:
                found[name] = links[0]
        if not found:
            return parents
        parents |= found
