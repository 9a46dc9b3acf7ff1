"""The files that rules look codes up in: Usagi's, plain CSV maps, and a site's own concepts."""

import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from shared.base.problems import Problem, Refused, did_you_mean
from shared.definitions.folder import is_ignored
from shared.omop.identity import LOCAL_CONCEPTS_FROM
from shared.omop.unmapped import as_in_source
from shared.tabular.reader import Layout, read_sheet
from shared.tabular.sheet import KEEP_EVERY_ROW

APPROVED = "APPROVED"
MAPPING_TYPES = tuple(f"MAPS_TO{end}" for end in ("", "_VALUE", "_UNIT", "_OPERATOR", "_TYPE", "_NUMBER"))
_OLDER_TYPES = {"": "MAPS_TO", "EVENT": "MAPS_TO", "VALUE": "MAPS_TO_VALUE", "UNIT": "MAPS_TO_UNIT"}
_CONCEPT_COLUMNS = ("conceptid", "targetconceptid", "target_concept_id")
# "Total" and "mg" can be codes, and a spreadsheet's total, units or note match none. Quotes are checked on save.
_PLAIN = Layout(quoted=True, **KEEP_EVERY_ROW)
_USAGI = replace(_PLAIN, short_rows=True, backslash_escapes=True)
_Record = dict[str, str]


def _read(path: str, content: bytes, layout: Layout = _PLAIN) -> tuple[list[str], list[tuple[int, _Record]]]:
    """The header, and each row with its line."""
    try:
        sheet = read_sheet(io.BytesIO(content), path, layout=layout)
        if len(set(sheet.labels)) < len(sheet.labels):
            raise Refused(Problem("two columns have the same name", path, 1))
        records = []
        for line, row in sheet.rows:
            values = [value or "" for value in row]
            records.append((line, dict(zip(sheet.header, values, strict=True))))
        return sheet.header, records
    except Refused as refused:
        raise Refused(*map(_without_settings, refused.problems)) from None


def stray_quote_problems(files: Mapping[str, bytes]) -> Iterator[Problem]:
    """Finds the rows that two stray quotes have made into one value, in the files that steps look codes up in."""
    for path, content in files.items():
        found = re.fullmatch(r"omop/(concepts\.csv|[^/]+/(usagi|csvmaps)/.+)", path)
        if found and not is_ignored(path) and b'"' in content:
            try:
                _read(path, content, replace(_USAGI if found[2] == "usagi" else _PLAIN, quoted=None))
            except Refused as refused:
                yield from refused.problems


def _without_settings(problem: Problem) -> Problem:
    """Drops the reader's advice about settings such as `encoding`, which a step does not have."""
    cause, *advice = re.split(r"(?=[.;] |, or )", problem.message)
    return replace(problem, message=cause + "".join(clause for clause in advice if "`" not in clause))


def _trimmed(records: Iterable[tuple[int, _Record]], code_column: str = "") -> Iterator[tuple[int, _Record]]:
    """Strips the spaces around every value, except around a code that is not blank."""
    for line, record in records:
        trimmed = {name: text.strip() for name, text in record.items()}
        if trimmed.get(code_column):
            trimmed[code_column] = record[code_column]
        yield line, trimmed


def _with_trimmed_codes(pairs: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """Lets a code with spaces around it also match without them, unless another line has that code.

    The spaces may really be in the source, or may be a typing slip.
    """
    written = {code for code, _ in pairs}
    return pairs | {(code.strip(), target) for code, target in pairs if code.strip() not in written}


def _concept_id(text: str, path: str, line: int, column: str) -> int:
    number = re.fullmatch(r"([0-9]{1,18})(\.0+)?", text or "0")
    if not number:
        raise Refused(Problem(f"{column} must be a whole number", path, line))
    return int(number[1])


def mapping_type(name: str) -> str:
    """The current name of a Usagi mapping type, which older files spell differently."""
    return _OLDER_TYPES.get(name.upper(), name.upper())


class UsagiRow(NamedTuple):
    code: str
    concept: int
    type: str
    status: str
    vocabulary: str


@dataclass(frozen=True)
class Usagi:
    path: str
    rows: tuple[UsagiRow, ...]

    def usable(self, statuses: Collection[str]) -> list[UsagiRow]:
        wanted = {status.upper() for status in statuses}
        return [row for row in self.rows if row.status in wanted and row.code]

    def require_usable(self, statuses: Collection[str]) -> None:
        """Refuses a file that maps nothing, or in which a code alone does not settle the concept."""
        rows = self.usable(statuses)
        if not rows:
            found = ", ".join(sorted({row.status[:40] for row in self.rows if row.code})[:10])
            remedy = f"Its rows are {found}: approve them in Usagi, or list the status under `usagi_statuses`"
            message = f"this Usagi file has no usable row, one with a code and the status {' or '.join(statuses)}"
            raise Refused(Problem(f"{message}. {remedy} in step.yml" if found else message, self.path))
        targets: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for row in rows:
            targets[row.code][row.vocabulary].add(row.concept)
        for by_vocabulary in targets.values():
            meanings = {frozenset(concepts) for concepts in by_vocabulary.values()}
            if len(meanings) > 1:
                message = "a code means different things in two source vocabularies here; give each its own file"
                raise Refused(Problem(message, self.path))

    def pairs(self, kind: str, statuses: Collection[str]) -> set[tuple[str, str]]:
        rows = self.usable(statuses)
        pairs = _with_trimmed_codes({(row.code, str(row.concept)) for row in rows if row.type == kind})
        return {(code, concept) for code, concept in pairs if concept != "0"}


@lru_cache(maxsize=256)
def read_usagi(path: str, content: bytes) -> Usagi:
    """Reads a file that Usagi saved, its export for review, or a source_to_concept_map."""
    header, records = _read(path, content, _USAGI)
    code = next((name for name in ("sourcecode", "source_code") if name in header), None)
    concept = next((name for name in _CONCEPT_COLUMNS if name in header), None)
    if code is None or concept is None:
        message = (
            "this is not a Usagi file, which has the columns sourceCode and conceptId or targetConceptId, "
            "or source_code and target_concept_id"
        )
        raise Refused(Problem(message, path, 1))
    rows = [
        UsagiRow(
            code=as_in_source(record[code]),
            concept=_concept_id(record[concept], path, line, concept),
            type=mapping_type(record.get("mappingtype", "")),
            status=_status(record),
            vocabulary=record.get("source_vocabulary_id", ""),
        )
        for line, record in _trimmed(records, code)
    ]
    return Usagi(path, tuple(rows))


def _status(record: _Record) -> str:
    """A source_to_concept_map has no status, so its rows count as approved unless deleted or updated."""
    if record.get("invalid_reason") in ("D", "U"):
        return "INVALID"
    return record.get("mappingstatus", APPROVED).upper()


@dataclass(frozen=True)
class CsvMap:
    path: str
    columns: tuple[str, ...]
    rows: tuple[dict[str, str], ...]

    def pairs(self, source: str, target: str) -> set[tuple[str, str]]:
        return _with_trimmed_codes({(row[source], row[target].strip()) for row in self.rows if row[source].strip()})


@lru_cache(maxsize=256)
def read_csv_map(path: str, content: bytes) -> CsvMap:
    header, records = _read(path, content)
    if len(header) < 2:
        raise Refused(Problem("a CSV map needs a header and at least two columns", path, 1))
    return CsvMap(path, tuple(header), tuple(record for _, record in records))


class LocalConcept(NamedTuple):
    concept_id: int
    concept_name: str
    domain_id: str
    vocabulary_id: str
    concept_code: str
    concept_class_id: str
    maps_to: tuple[int, ...]
    """The standard concepts that it maps to. With none, it is standard and maps to itself."""


@lru_cache(maxsize=16)
def read_local_concepts(path: str, content: bytes) -> tuple[LocalConcept, ...]:
    header, records = _read(path, content)
    required = LocalConcept._fields[:5]
    for name in header:
        if name not in LocalConcept._fields:
            hint = did_you_mean(name, LocalConcept._fields)
            raise Refused(Problem(f'unknown column "{name}".{hint}', path, 1))
    concepts: list[LocalConcept] = []
    first_line: dict[object, int] = {}
    for line, record in _trimmed(records):
        if empty := [name for name in required if not record.get(name)]:
            raise Refused(Problem(f"{empty[0]} is required", path, line))
        concept_id = _concept_id(record["concept_id"], path, line, "concept_id")
        if concept_id <= LOCAL_CONCEPTS_FROM:
            raise Refused(Problem(f"a local concept's id must be above {LOCAL_CONCEPTS_FROM:,}", path, line))
        unique = {"id": concept_id, "code": (record["vocabulary_id"], record["concept_code"])}
        for what, key in unique.items():
            if key in first_line:
                raise Refused(Problem(f"line {first_line[key]} has a concept with the same {what}", path, line))
            first_line[key] = line
        targets = [_concept_id(text, path, line, "maps_to") for text in record.get("maps_to", "").split()]
        concept = LocalConcept(
            concept_id=concept_id,
            concept_name=record["concept_name"],
            domain_id=record["domain_id"],
            vocabulary_id=record["vocabulary_id"],
            concept_code=record["concept_code"],
            concept_class_id=record.get("concept_class_id") or "Undefined",
            maps_to=tuple(dict.fromkeys(targets)),
        )
        concepts.append(concept)
    return tuple(concepts)
