"""Recognises the rows that people put around a table: its units, its totals and its notes."""

import re
from collections.abc import Sequence

from shared.tabular.sheet import filled, filled_at, folded

TOTAL_START = r"grand|sub|total|sum|average|mean|count|row|record|\(|[0-9]++ r"
"""How every label of `_TOTAL` begins. A batch in which no first field begins so is not searched for totals."""
_COUNT = r"\(?\d+ (rows?|records?)( \w+)?\)?\.?"
_WORD = r"(grand |sub-? ?)?totals?|sum|average|mean|(row |record )?count"
_TOTAL = re.compile(rf"({_WORD})( rows| records| patients| ?\(.*\))?(:? ?[\d,]+|:)?|{_COUNT}")
_ID = re.compile(r"(?=.*\d)\S+")
_NUMBER = re.compile(r"[-+<>]?[\d.,]+")
_UNIT = re.compile(
    r"[(\[].*[)\]]|%|°.|(?!n/a$)\S+/[a-zµμ]\S*|[kmcdµμunp]?(g|l|m|mol|s)|mm ?hg|bpm|lbs?|in|iu|units?|"
    r"[mc]?m[23²³]|x?10[*^]\d+|cm ?h2o|pounds|inches|ft|"
    r"[$€£¥]|usd|eur|gbp|(year|yr|month|week|day|hour|minute|min|second)s?"
)
_NO_UNIT = re.compile(r"-+|n/a")


def is_total(fields: Sequence[str]) -> bool:
    """Recognises a word such as Total or Sum, or a count of rows, with only numbers and gaps beside it."""
    label, *rest = [each.strip().lower() for each in fields if each.strip()]
    if not _TOTAL.fullmatch(label) or (len(fields) == 1 and label.isalpha()):
        return False
    others = " ".join(each for each in rest if not re.fullmatch(_COUNT, each))
    # Sum is a surname too, and a total has no date of birth.
    is_dated = re.search(r"\d[-/]\d", others) and not ("total" in label and "" in fields)
    return not is_dated and not any(map(str.isalpha, others))


def may_be_a_name(fields: Sequence[str]) -> bool:
    """Whether what `is_total` recognises could as well be the full row of a patient called Sum or Total."""
    return fields[0].strip().lower() in ("total", "sum", "average", "mean", "count") and all(map(str.strip, fields))


def note_start(rows: Sequence[Sequence[str]]) -> str:
    """A pattern for a first field that is a note if it stands alone: a label, or words where `rows` have ids."""
    firsts = [row[0].strip() for row in rows if filled(row) > 1]
    has_ids = 10 * sum(1 for each in firsts if _ID.fullmatch(each)) > 9 * len(firsts)
    return r"(?:(?:foot)?notes?|sources?) ?:" + (r"|\S++ ++\S" if has_ids else "")


def is_lone_text(fields: Sequence[str]) -> bool:
    """Whether a record has one field that is filled, with several words, or with a word in the first column."""
    text = "".join(fields).strip()
    is_prose = " " in text or (filled_at(fields, 0) and not _ID.fullmatch(text))
    return filled(fields) == 1 and is_prose and any(map(str.isalpha, text))


def is_units(fields: Sequence[str], below: Sequence[Sequence[str]], *, is_expected: bool) -> bool:
    """Recognises a row that has no number, and has a unit above a column of numbers or only units in brackets.

    Where such a row is expected, any word passes for a unit.
    """
    cells = folded(fields)
    if any(map(_NUMBER.fullmatch, cells.values())):
        return False
    units = [place for place, cell in cells.items() if is_expected or _UNIT.fullmatch(cell)]
    if any(_is_mostly_numbers(below, place) for place in units):
        return True
    # A dash stands for no unit, and sqlcmd underlines its header with them.
    is_dashes = len(fields) > 1 and not "".join(cells.values()).strip("-")
    is_bracketed = len(cells) > 1 and all(cell[0] + cell[-1] in ("()", "[]") for cell in cells.values())
    return is_dashes or is_bracketed


def has_subject(fields: Sequence[str], rows: Sequence[Sequence[str]], units: Sequence[str]) -> bool:
    """Whether a record says whom or what it is about: it has an id or a name, in a column that has no unit."""
    return any(
        _is_subject(cell, is_among_numbers=_is_mostly_numbers(rows, place))
        for place, cell in folded(fields).items()
        if not (filled_at(units, place) or _NO_UNIT.fullmatch(cell))
    )


def _is_subject(cell: str, *, is_among_numbers: bool) -> bool:
    """Both `kg/m2` and `Patient/a1` look like a unit and like an id, so the column decides."""
    is_id, is_unit = bool(_ID.fullmatch(cell)), bool(_UNIT.fullmatch(cell))
    return is_id and not is_unit if is_among_numbers else is_id or not is_unit


def _is_mostly_numbers(rows: Sequence[Sequence[str]], place: int) -> bool:
    column = [row[place].strip() for row in rows if filled_at(row, place)]
    return 2 * sum(1 for each in column if _NUMBER.fullmatch(each)) > len(column)
