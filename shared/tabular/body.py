"""Fits the records below a header to it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from shared.base.problems import Problem, Refused
from shared.tabular.header import HEADER_HINT, Header
from shared.tabular.margins import TOTAL_START, is_total, may_be_a_name, note_start
from shared.tabular.names import column_name, distinct_names, trimmed
from shared.tabular.sheet import Batch, Record, Sheet, filled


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
        self._labels = self._as_labels(header.written)
        first_words = "|".join({re.escape(label.partition(" ")[0]) for label in self._labels})
        self._note = re.compile(note_start(header.below))
        # These find a first field, and a second, with which a record may be something other than a row.
        self._unusual = (
            re.compile(rf"\n(?:\s|\ufeff|(?:{first_words})\s|{TOTAL_START}|{self._note.pattern})"),
            re.compile(rf"\n *(?:{first_words})\s"),
        )[: self._width]
        self._waiting: list[Record] = []
        """Records such as `Sum,40`, which are patients if a row follows them, and otherwise totals."""
        self._follows_header = False
        """Whether the last record that was not blank was the header again."""
        self.skipped = Counter(title_lines=header.title_lines)

    def fit(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Yields the records as rows, without those that are blank, a repeated header, or to be skipped."""
        for batch in batches:
            yield batch if self._is_plain(batch) else self._as_rows(self._kept(batch))
        yield self._as_rows(self._settle(are_totals=True))

    def _is_plain(self, batch: Batch) -> bool:
        """Whether every record is surely a row as it stands, which is much quicker to see for many at once."""
        is_even = all(self._header.names) and set(map(len, batch.rows)) == {self._width}
        if not is_even or self._waiting or self._follows_header or self._header.units_line in batch.lines:
            return False
        for place, unusual in enumerate(self._unusual):
            column = "\n".join(["", *[fields[place] for fields in batch.rows], ""])
            if unusual.search(column.lower()):
                return False
        return True

    def _kept(self, batch: Batch) -> Iterator[Record]:
        for line, fields in zip(*batch, strict=True):
            padded = self._padded(fields)
            is_blank = not any(map(str.strip, fields))
            is_a_total = not is_blank and is_total(padded)
            if is_a_total and may_be_a_name(padded[: self._width]):
                self._waiting.append((line, fields))
                continue
            if self._waiting:
                is_a_gap_or_note = filled(fields) < 2
                yield from self._settle(are_totals=is_a_total or is_a_gap_or_note)
            if is_blank:
                self.skipped["blank_rows"] += 1
                continue
            is_units = self._is_units(line, fields)
            self._follows_header = self._repeats_header(line, fields)
            if self._follows_header:
                self.skipped["repeated_headers"] += 1
            elif is_units:
                yield from self._unless_skipped((line, fields), "the columns' units", "units_row")
            elif is_a_total:
                yield from self._unless_skipped((line, fields), "a total", "total_rows")
            elif self._is_note(fields):
                yield from self._unless_skipped((line, fields), "a note", "note_rows")
            else:
                yield line, fields

    def _settle(self, *, are_totals: bool) -> Iterator[Record]:
        waiting, self._waiting = self._waiting, []
        for record in waiting:
            yield from self._unless_skipped(record, "a total", "total_rows") if are_totals else [record]

    def _repeats_header(self, line: int, fields: list[str]) -> bool:
        """Recognises the header of a second file, where two were joined end to end."""
        if self._width == 1 or not any(_as_label(each) in self._labels for each in fields[:2] if each):
            return False
        labels = self._as_labels(fields)
        if labels == self._labels:
            return True
        named = set(self._labels) - {""}
        if sorted(labels) == sorted(self._labels):
            difference = "its columns in another order"
        elif len(named.intersection(labels)) >= max(2, len(named) / 2):
            difference = "other columns"
        else:
            return False
        message = f"this line is the header again, with {difference}; save each part as a file"
        raise Refused(Problem(message, self._header.path, line))

    def _is_note(self, fields: list[str]) -> bool:
        """Recognises a footnote, or a second file's title, to which a spreadsheet has added empty fields."""
        return self._width > 1 and not filled(fields[1:]) and bool(self._note.match(fields[0].strip().lower()))

    def _is_units(self, line: int, fields: list[str]) -> bool:
        """The row of units comes again below a repeated header."""
        header = self._header
        if header.units_line is None:
            return False
        return line == header.units_line or (self._follows_header and fields == header.below[0])

    def _as_labels(self, fields: list[str]) -> list[str]:
        return [_as_label(each) for each in fields[: self._width]]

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


def _as_label(field: str) -> str:
    """After a second file's byte-order mark, the CSV reader takes a name's quotes for a part of it."""
    return column_name(field).strip('"')
