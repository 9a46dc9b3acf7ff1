"""Fits the records below a header to it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain

from shared.base.problems import Problem, Refused
from shared.tabular.header import HEADER_HINT, MOST_NOTES, Header
from shared.tabular.margins import (
    TOTAL_START,
    has_subject,
    is_lone_text,
    is_total,
    is_units,
    may_be_a_name,
    note_start,
)
from shared.tabular.names import distinct_names, trimmed
from shared.tabular.repeats import Repeat, Repeats
from shared.tabular.sheet import Batch, Record, Sheet, filled, folded


def sheet_under(
    header: Header,
    records: Iterator[Batch],
    delimiter: str | None = None,
    ends_in_line_break: Callable[[], bool] | None = None,
) -> Sheet:
    labels = [name for name in header.names if name]
    body = _Body(header)
    return Sheet(
        header=distinct_names(labels, header.path, header.line),
        labels=labels,
        spellings=[trimmed(each) or name for each, name in zip(header.written, header.names, strict=False) if name],
        batches=body.fit(records),
        skipped=body.skipped,
        opening=[header.written, *header.below],
        delimiter=delimiter,
        ends_in_line_break=ends_in_line_break,
    )


class _Body:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._width = len(header.names)
        self._repeats = Repeats(header)
        self._note = re.compile(note_start(header.below))
        # Finds a first field with which a record may be a gap, a total or a note.
        self._unusual_start = re.compile(rf"\n(?:\s|{TOTAL_START}|{self._note.pattern})")
        self._waiting: list[Record] = []
        """Records such as `Sum,40`, which are patients if a row follows them, and otherwise totals."""
        self._past_gap: list[Record] | None = None
        """The lone fields since a blank line, which are rows if a row follows them, and otherwise footnotes."""
        self._follows_header = False
        """Whether the last record that was not blank was the header again."""
        self.skipped = Counter(title_lines=header.title_lines)

    def fit(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Yields the records as rows, without those that are blank, a repeated header, or to be skipped."""
        for batch in batches:
            yield batch if self._is_plain(batch) else self._as_rows(self._kept(batch))
        yield self._as_rows(chain(self._settle_totals(are_totals=True), self._settle_notes(are_notes=True)))

    def _is_plain(self, batch: Batch) -> bool:
        """Whether every record is surely a row as it stands, which is much quicker to see for many at once."""
        is_even = all(self._header.names) and set(map(len, batch.rows)) == {self._width}
        is_unsettled = self._waiting or self._past_gap is not None or self._follows_header
        if not is_even or is_unsettled or self._header.units_line in batch.lines:
            return False
        first_column = "\n".join(["", *[fields[0] for fields in batch.rows], ""])
        return not (self._unusual_start.search(first_column.lower()) or self._repeats.may_be_among(batch.rows))

    def _kept(self, batch: Batch) -> Iterator[Record]:
        for line, fields in zip(*batch, strict=True):
            record = line, fields
            padded = self._padded(fields)
            is_blank = not any(map(str.strip, fields))
            is_a_total = not is_blank and is_total(padded)
            if is_a_total and may_be_a_name(padded[: self._width]):
                yield from self._settle_notes(are_notes=False)
                self._waiting.append(record)
                continue
            if self._waiting:
                is_a_gap_or_note = filled(fields) < 2
                yield from self._settle_totals(are_totals=is_a_total or is_a_gap_or_note)
            if is_blank:
                self.skipped["blank_rows"] += 1
                self._past_gap = self._past_gap or []
            elif self._past_gap is not None and not is_a_total and self._may_be_footnote(fields):
                self._past_gap.append(record)
            else:
                yield from self._sorted_out(record, is_a_total=is_a_total)

    def _sorted_out(self, record: Record, *, is_a_total: bool) -> Iterator[Record]:
        """Yields a record that need not wait for the next, if it is a row."""
        line, fields = record
        is_of_units = self._is_units(line, fields)
        repeat = self._repeats.kind_of(self._padded(fields))
        self._follows_header = repeat is not None
        if self._past_gap is not None:
            yield from self._settle_notes(are_notes=is_a_total or repeat is not None)
        if repeat:
            yield from self._unless_header(record, repeat)
        elif is_of_units:
            yield from self._unless_skipped(record, "the columns' units", "units_row")
        elif is_a_total:
            yield from self._unless_skipped(record, "a total", "total_rows")
        elif self._is_note(fields):
            yield from self._unless_skipped(record, "a note", "note_rows")
        else:
            yield record

    def _settle_totals(self, *, are_totals: bool) -> Iterator[Record]:
        waiting, self._waiting = self._waiting, []
        for record in waiting:
            yield from self._unless_skipped(record, "a total", "total_rows") if are_totals else [record]

    def _settle_notes(self, *, are_notes: bool) -> Iterator[Record]:
        waiting, self._past_gap = self._past_gap or [], None
        for record in waiting:
            is_a_note = are_notes or self._is_note(record[1])
            yield from self._unless_skipped(record, "a note", "note_rows") if is_a_note else [record]

    def _may_be_footnote(self, fields: list[str]) -> bool:
        return self._width > 1 and len(self._past_gap or ()) < MOST_NOTES and is_lone_text(fields)

    def _is_note(self, fields: list[str]) -> bool:
        """Recognises a note, or a second file's title, wherever it stands."""
        return self._width > 1 and bool(self._note.match(fields[0].strip().lower())) and is_lone_text(fields)

    def _unless_header(self, record: Record, repeat: Repeat) -> list[Record]:
        if repeat is Repeat.SAME:
            self.skipped["repeated_headers"] += 1
            return []
        would_skip = self._header.layout.header_rows == "skip"
        if repeat is Repeat.REORDERED or (repeat is Repeat.RENAMED_AND_MOVED and would_skip):
            message = "this line is the header again, with its columns in another order; save each part as a file"
            raise Refused(Problem(message, self._header.path, record[0]))
        return self._unless_skipped(record, "the header again, with some columns renamed", "header_rows")

    def _is_units(self, line: int, fields: list[str]) -> bool:
        """A row of units may come again below a repeated header, and must then be the same."""
        header = self._header
        if not self._follows_header:
            return line == header.units_line
        units = header.below[0] if header.units_line else []
        if folded(fields) == folded(units):
            return True
        with_numbers = [row for row in header.below if any(map(str.isdigit, "".join(row)))]
        may_be_a_row = has_subject(fields, with_numbers, units)
        if not units:
            return not may_be_a_row and is_units(fields, with_numbers, is_expected=False)
        if not is_units(fields, with_numbers, is_expected=not may_be_a_row):
            return False
        if header.layout.units_row != "keep":
            message = "this line gives other units than the first part's; save each part as a file"
            raise Refused(Problem(message, header.path, line))
        return True

    def _unless_skipped(self, record: Record, what: str, setting: str) -> list[Record]:
        choice = getattr(self._header.layout, setting)
        if choice is None:
            message = f"this line looks like {what}, and not a row; `{setting}` says which: skip or keep"
            raise Refused(Problem(message, self._header.path, record[0]))
        if choice == "keep":
            return [record]
        self.skipped[setting] += 1
        return []

    def _as_rows(self, records: Iterator[Record]) -> Batch:
        rows = {line: self._as_row(line, fields) for line, fields in records}
        return Batch(list(rows), list(rows.values()))

    def _as_row(self, line: int, fields: list[str]) -> list[str]:
        header = self._header
        if filled(fields[len(header.written) :]) or (len(fields) < self._width and not header.layout.short_rows):
            raise self._wrong_width(line, len(fields))
        if all(header.names) and len(fields) <= self._width:
            return self._padded(fields)
        row = []
        for place, each in enumerate(self._padded(fields)):
            if place < self._width and header.names[place]:
                row.append(each)
            elif each.strip():
                message = f"column {place + 1} has a value here, and no name on line {header.line}; {HEADER_HINT}"
                raise Refused(Problem(message, header.path, line))
        return row

    def _padded(self, fields: list[str]) -> list[str]:
        return fields + [""] * (self._width - len(fields))

    def _wrong_width(self, line: int, count: int) -> Refused:
        hint = (
            "A value that holds the delimiter needs quotes"
            if count > self._width
            else "Remove it if it is a note or a total; `short_rows: true` lets rows end early"
        )
        noun = "field" if count == 1 else "fields"
        message = (
            f"this line has {count} {noun} and the header has {self._width}. {hint}. "
            f"If line {self._header.line} is a title, {HEADER_HINT}"
        )
        return Refused(Problem(message, self._header.path, line))
