"""Recognises the header of a second file, where two were joined end to end."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto

from shared.tabular.header import Header

# Spaces and punctuation, but not the signs that change a meaning, as in `ER+`, `B-` and `<65`.
_MARKS = r"(?:[^\w\n+<>=≤≥%$€£¥-]|_|-(?= ?\w))*+"
# After a second file's byte-order mark, the CSV reader takes a name's quotes for a part of it.
_AROUND = ' \t"\ufeff'


class Repeat(Enum):
    SAME = auto()
    REORDERED = auto()
    RENAMED = auto()
    """At least half of the names are in their places, which a row could have too."""
    RENAMED_AND_MOVED = auto()


class Repeats:
    def __init__(self, header: Header) -> None:
        self._width = len(header.names)
        bare = Counter(map(_without_marks, header.written))
        self._need_marks = {"", *(name for name, count in bare.items() if count > 1)}
        """Without them, `#` would be no name, and `Weight*` the same as a `Weight` beside it."""
        self._labels = self._as_labels(header.written)
        self._named = set(self._labels) - {""}
        spellings = "|".join(_MARKS.join(map(re.escape, name)) for name in bare if name)
        self._label_line = re.compile(rf"\n{_MARKS}(?:{spellings}){_MARKS}\n")
        # Looking at every field would be slow, and a second header seldom renames all of these.
        self._places = {0, 1, self._width - 1} if self._width > 1 and self._named else set()

    def may_be_among(self, rows: Sequence[Sequence[str]]) -> bool:
        """Each row must have all of its fields."""
        lines = "\n".join(["", *[fields[place] for place in self._places for fields in rows], ""])
        return bool(self._label_line.search(lines.lower()))

    def kind_of(self, fields: Sequence[str]) -> Repeat | None:
        """Says how a record, with all of its fields, repeats the header. None is for one that does not."""
        if not self.may_be_among([fields]):
            return None
        labels = self._as_labels(fields)
        if labels == self._labels:
            return Repeat.SAME
        if sorted(labels) == sorted(self._labels):
            return Repeat.REORDERED
        changed = [new for new, old in zip(labels, self._labels, strict=True) if new != old]
        are_names = all(new in self._named or re.sub(r"\W", "", new).isalpha() for new in changed)
        if not are_names or len(self._named.intersection(labels)) < max(2, len(self._named) / 2):
            return None
        return Repeat.RENAMED if self._named.isdisjoint(changed) else Repeat.RENAMED_AND_MOVED

    def _as_labels(self, fields: Sequence[str]) -> list[str]:
        return [self._as_label(each) for each in fields[: self._width]]

    def _as_label(self, field: str) -> str:
        bare = _without_marks(field)
        return field.strip(_AROUND).lower() if bare in self._need_marks else bare


def _without_marks(name: str) -> str:
    return re.sub(f"\n|{_MARKS}", "", name.lower())
