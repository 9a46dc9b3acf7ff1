"""How every command prints and exits."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

NOT_WHOLLY, BAD_INPUT = 1, 2
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
_CONTROL_CHARACTERS = dict.fromkeys({*range(32), *range(127, 160)} - {9, 10}, "\N{REPLACEMENT CHARACTER}")


class Unavailable(Exception):
    """The input may be fine, but the server could not be reached or could not answer."""


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, default=_plain))


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def say(*lines: str) -> None:
    """Users' text stays text: it cannot send the terminal commands."""
    for line in lines:
        print(line.translate(_CONTROL_CHARACTERS), flush=True)


def report(as_json: bool, document: Any, *lines: str) -> None:
    if as_json:
        print_json(document)
    else:
        say(*lines)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Aligned lines that are never wrapped or cut, so that they can be piped. Numbers go to the right."""
    body = [list(row) for row in rows]
    cells = [list(header), *([_cell(value) for value in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(type(row[index]) in (int, float) for row in body) for index in range(len(header))]
    return [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    ]


def _cell(value: object) -> str:
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)
