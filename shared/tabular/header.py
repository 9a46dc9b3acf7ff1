"""Finds a file's header among its first records."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from shared.base.problems import Problem, Refused
from shared.tabular.margins import is_units
from shared.tabular.names import column_name
from shared.tabular.sheet import Layout, Record, filled, filled_at

SAMPLE = 100
"""How many records are looked at."""
MOST_NOTES = 10
"""A block of notes has fewer records than this."""
HEADER_HINT = "`header_line` says which line is the header"
# A number other than a year, a date, or the start of a UUID.
_VALUE = re.compile(r"(?!(19|20)\d\d$)[-+]?\d[\d.,/:TZ +-]*|[0-9a-f]{8}-[0-9a-f]{4}-.*")


def header_index(records: Sequence[Record]) -> int:
    """Returns which of the records, none of them blank, is the header.

    It is the first with several fields, unless that begins a block of notes: one that is
    followed by a gap, and then by a wider table.
    """
    first = next((index for index, (_, fields) in enumerate(records) if filled(fields) > 1), 0)
    for index in range(first + 1, min(len(records), first + MOST_NOTES)):
        line, fields = records[index]
        previous_line, previous = records[index - 1]
        previous_end = previous_line + sum(each.count("\n") for each in previous)
        follows_gap = line > previous_end + 1
        widest = max(_span(each) for _, each in records[:index])
        if follows_gap and filled(fields) > widest:
            below = records[index + 1 :]
            leads_wider_rows = 2 * sum(_span(each) > widest for _, each in below) > len(below)
            return index if leads_wider_rows and not _has_values(fields) else first
    return first


def _span(fields: Sequence[str]) -> int:
    """Counts the fields from the first that is filled to the last."""
    places = [place for place, each in enumerate(fields) if each.strip()]
    return places[-1] - places[0] + 1


def _has_values(fields: Sequence[str]) -> bool:
    return any(_VALUE.fullmatch(each.strip()) for each in fields)


@dataclass(frozen=True)
class Header:
    path: str
    line: int
    written: list[str]
    names: list[str]
    """By place, up to the last column. A place that is not a column has an empty name."""
    layout: Layout
    below: list[list[str]]
    """The first records under it that are not blank."""
    units_line: int | None
    """The line of the first record below it, if that looks like the columns' units."""
    title_lines: int

    @classmethod
    def find(cls, sample: Sequence[Record], path: str, layout: Layout) -> "Header":
        records = [(line, fields) for line, fields in sample if filled(fields)]
        index = _choose_header(records, path, layout.header_line)
        line, written = records[index]
        below = [fields for _, fields in records[index + 1 :]]
        names = [column_name(each) for each in written]
        while not names[-1]:
            names.pop()
        if not names[0] and any(filled_at(fields, 0) for fields in below):
            names[0] = "column_1"  # the row labels of R and pandas
        # Where two files were joined, the second has these lines again.
        rows = [fields for fields in below[1:] if fields not in (written, below[0])]
        has_units = below and is_units(below[0], rows, is_expected=layout.units_row == "skip")
        units_line = records[index + 1][0] if has_units else None
        return cls(path, line, written, names, layout, below, units_line, title_lines=index)

    @cached_property
    def has_leading_spaces(self) -> bool:
        return any(each.startswith(" ") for fields in self.below for each in fields[1:])


def _choose_header(records: Sequence[Record], path: str, header_line: int | None) -> int:
    """Returns the index of the record that `header_line` names, or else of the one that is plainly the header."""
    if header_line:
        lines = [line for line, _ in records]
        if header_line not in lines:
            raise Refused(Problem("`header_line` names this line, which is empty", path, header_line))
        return lines.index(header_line)
    if not records:
        raise Refused(Problem("the file is empty: it has no header", path, 1))
    index = header_index(records)
    _refuse_if_ambiguous(records, index, path)
    return index


def _refuse_if_ambiguous(records: Sequence[Record], index: int, path: str) -> None:
    line, fields = records[index]
    if _has_values(fields):
        message = f"this line should name the columns, but it holds a number or a date; {HEADER_HINT}"
        raise Refused(Problem(message, path, line))
    first_line, first = records[0]
    if index:
        # "name" over "Doe, John" may as well be one column as a title over two.
        is_close = len(first) == 1 and line == first_line + index
        is_narrow = len(fields) == 2 and (first[0].isidentifier() or fields[1].startswith(" "))
        in_doubt = is_close and (is_narrow or index >= len(records) - 1)
    else:
        # "All patients", a gap and then one column may as well be a header as a title.
        is_apart = len(records) > 1 and records[1][0] > line + 1
        in_doubt = is_apart and filled(first) == 1 and " " in "".join(first).strip()
    if in_doubt:
        message = f"this line may be a title, or the name of the only column; {HEADER_HINT}"
        raise Refused(Problem(message, path, first_line))
