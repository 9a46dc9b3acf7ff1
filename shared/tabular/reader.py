"""Delimited text as a header and rows. No message quotes a value."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from shared.problems import Problem, Refused

Row = list[str | None]


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    """Trimmed and lower-cased."""
    rows: Iterator[tuple[int, Row]]
    """Each with the line on which it starts. An empty field is None."""


def read_sheet(stream: IO[bytes], path: str, encoding: str = "utf-8") -> Sheet:
    """Raises `Refused`, here or while the rows are read."""
    records = _records(
        io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline=""), path
    )
    _, header = next(records, (0, []))
    if not header:
        raise Refused(Problem("the file has no header", path))
    return Sheet([name.strip().lower() for name in header], _rows(records, len(header), path))


def _records(text: IO[str], path: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(text, strict=True), 1
    try:
        for record in reader:
            if any(record):
                yield line, record
            line = reader.line_num + 1
    except csv.Error:
        raise Refused(Problem("a quote opened here never closes", path, line)) from None
    except UnicodeDecodeError:
        raise Refused(Problem("the file is not UTF-8; `encoding` says what it is", path)) from None


def _rows(records: Iterator[tuple[int, list[str]]], width: int, path: str) -> Iterator[tuple[int, Row]]:
    for line, record in records:
        if len(record) < width or any(record[width:]):
            raise Refused(
                Problem(f"this line has {len(record)} fields and the header has {width}", path, line)
            )
        yield line, [field or None for field in record[:width]]
