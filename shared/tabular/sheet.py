"""What the reader is told about a file, and what it gives back."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Row = list[str | None]
Record = tuple[int, list[str]]
"""A line's number, and the fields that start on it."""
BATCH = 250
"""Rows are checked so many at a time, which is much quicker than one by one."""


def filled(fields: Sequence[str]) -> int:
    """Counts the fields that are not blank."""
    return sum(1 for each in fields if each.strip())


def filled_at(fields: Sequence[str], place: int) -> bool:
    return place < len(fields) and bool(fields[place].strip())


def folded(fields: Sequence[str]) -> dict[int, str]:
    """The fields that are not blank, trimmed and in lower case, by their places."""
    return {place: each.strip().lower() for place, each in enumerate(fields) if each.strip()}


class Exact(str):
    """A number or a date that the file stored as one, so that no local way of writing applies to it."""


class NoValue(str):
    """A workbook's cell that is neither empty nor a value: an error, or "" for a cell merged with its left."""


class Batch(NamedTuple):
    lines: Sequence[int]
    """On which each row starts."""
    rows: list[list[Any]]
    """Of text. A missing value is None in a format that has types, and "" in the others."""


@dataclass(frozen=True)
class Layout:
    """What a file may leave in doubt. The defaults read files as spreadsheets save them."""

    delimiter: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    quoted: bool | None = None
    """False where a quotation mark is data. True also allows a quoted value whose lines look like rows."""
    short_rows: bool = False
    """Lets a row end early. Its last fields are then empty."""
    total_rows: Literal["skip", "keep"] | None = None
    """A row that looks like a spreadsheet's total is refused unless this says what it is."""
    units_row: Literal["skip", "keep"] | None = None
    """So is a first row that looks like the columns' units."""
    note_rows: Literal["skip", "keep"] | None = None
    """And a row with one field, which looks like a note."""
    header_rows: Literal["skip", "keep"] | None = None
    """And a row that looks like the header again, with some columns renamed."""
    backslash_escapes: bool = False
    r"""Reads `\"` and `\\` as a quotation mark and a backslash, as Usagi writes them."""


KEEP_EVERY_ROW: dict[str, Any] = dict.fromkeys(("total_rows", "units_row", "note_rows", "header_rows"), "keep")
"""The settings of a layout under which no row is in doubt."""


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    """The labels, made into distinct names that PostgreSQL takes."""
    labels: list[str]
    """Trimmed and lower-cased."""
    spellings: list[str]
    """The labels with their capitals."""
    batches: Iterator[Batch]
    skipped: Counter[str] = field(default_factory=Counter)
    """The lines read so far that were not rows: `title_lines`, `blank_rows` and so on."""
    types: Mapping[str, str] = field(default_factory=dict)
    """PostgreSQL's types, from a format that has types."""
    opening: Sequence[Sequence[str]] = ()
    """The header as it is written and the first records below it, in a format where a header may be missing."""
    delimiter: str | None = None
    ends_in_line_break: Callable[[], bool] | None = None
    """Of a text file, once it has been read."""

    @property
    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each with the line on which it starts. An empty field is None."""
        for batch in self.batches:
            for line, row in zip(*batch, strict=True):
                yield line, row if self.types else [each or None for each in row]
