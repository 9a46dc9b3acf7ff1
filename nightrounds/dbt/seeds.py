"""Seeds, as typed lookups that hold exactly what `dbt seed` loads."""

import csv
import io
import re
from contextlib import suppress

from nightrounds.dbt.drafts import Draft, Settings, Workspace, prose
from nightrounds.dbt.manifest import Node
from nightrounds.dbt.notes import CannotImport
from nightrounds.dbt.seed_values import Values, inferred, or_null
from shared.base.problems import Refused
from shared.definitions.documents import decode
from shared.definitions.limits import MAX_FILE_BYTES
from shared.sources.column_types import MOMENTS, base_type, check_type
from shared.sources.lookups import Lookup
from shared.sources.values import BadValue, ValueFormat, rule_for
from shared.sql.quoting import split_name
from shared.tabular.sheet import KEEP_EVERY_ROW

_AS_DBT_READS = {"delimiter": ",", "header_line": 1, "quoted": True, **KEEP_EVERY_ROW}
"""Turns off each judgement that our reader makes of a file, and dbt's does not."""
_NOT_PRIVATE = (
    "A lookup is one of the pipeline's files, which people read without `phi`. "
    "If one of these seeds is about real patients, move it to a folder that a plan copies."
)


def add_seeds(work: Workspace) -> None:
    for node in work.manifest.of_type("seed"):
        try:
            _add_seed(node, work)
        except CannotImport as cause:
            work.notes.left_out(node.label, str(cause))


def _add_seed(node: Node, work: Workspace) -> None:
    header, *rows = _read_csv(node, work)
    names = header if node.config.quote_columns else [name.strip().lower() for name in header]
    described = {each.name.strip('"').lower(): prose(each.description) for each in node.columns.values()}
    settings = work.described(node)
    settings |= {"keep_case": any(name != name.lower() for name in names) or None, "columns": {}}
    columns = []
    for place, name in enumerate(names):
        given = [or_null(row[place]) if place < len(row) else None for row in rows]
        declared = node.config.column_types.get(header[place])
        kind, values = (_known_type(declared, node, work), given) if declared else inferred(given)
        if kind == "integer" and not declared and any(re.match(r"\s*0\d", value or "") for value in given):
            message = f"dbt takes `{name}` for a number, and drops its leading zeros. So does the lookup."
            work.notes.changed(node.label, message)
        if base_type(kind) in MOMENTS and any(value and not value[:4].isdigit() for value in values):
            settings["date_order"] = "mdy"  # PostgreSQL's default
        if column := _column(kind, values, described.get(name.lower(), "")):
            settings["columns"][name] = column
        columns.append(values)
    loaded = [list(row) for row in zip(*columns, strict=True) if any(row)]
    if len(loaded) < len(rows):
        work.notes.changed(node.label, "A lookup skips blank lines, of which dbt makes rows of NULLs.")

    table = work.names.tables[node.unique_id]
    path = f"{work.folder_of(node, 'lookups')}/{split_name(table)[1]}"
    content = _as_csv([list(names), *loaded])
    settings |= _layout_that_reads(f"{path}.csv", content, names, loaded)
    work.other_files[f"{path}.csv"] = content
    work.add(table, Draft(f"{path}.yml", node.label, settings))
    work.notes.changed(node.label, _NOT_PRIVATE)


def _read_csv(node: Node, work: Workspace) -> list[list[str]]:
    path = work.project.file_of(node)
    if not path.is_file():
        raise Refused(f"The manifest has the seed {node.label}, and there is no {path}. Compile the project again.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CannotImport(f"Seeds over {MAX_FILE_BYTES // 2**20} MB. Put each in a folder that a plan copies.")
    text = io.StringIO(decode(str(path), path.read_bytes()), newline=None)
    try:
        lines = list(csv.reader(text, delimiter=node.config.delimiter))
    except csv.Error as error:
        raise CannotImport(f"The file is not CSV: {error}.") from None
    if not lines or not lines[0] or any(len(line) > len(lines[0]) for line in lines):
        raise CannotImport("The file has no header, or a row that is wider than its header.")
    return lines


def _known_type(declared: str, node: Node, work: Workspace) -> str:
    try:
        return check_type(" ".join(declared.split()))
    except ValueError:
        work.notes.changed(node.label, f"A lookup has no type `{declared}`, so such a column is text.")
        return "text"


def _column(kind: str, values: Values, description: str) -> Settings | str:
    """A column's entry under `columns`. PostgreSQL rounds for dbt without a word, where a lookup must allow it."""
    column: Settings = {} if kind == "text" else {"type": kind}
    if clean := rule_for(kind, ValueFormat("mdy", ".")).clean:
        try:
            for value in set(filter(None, values)):
                clean(value.strip())
        except BadValue:
            column["round"] = True
    if description:
        column["description"] = description
    return kind if list(column) == ["type"] else column


def _as_csv(rows: list[list[str | None]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _layout_that_reads(path: str, content: bytes, names: list[str], rows: list[list[str | None]]) -> Settings:
    """Finds the settings with which our own reader gives these very rows. Most files need none."""
    for layout in ({}, _AS_DBT_READS):
        with suppress(Refused):
            sheet = Lookup.model_validate({"keep_case": True, **layout}).read(path, content)
            if sheet.header == names and [row for _, row in sheet.rows] == rows:
                return layout
    raise CannotImport("A lookup would not read the file as dbt does. Look for odd or repeated names in its header.")
