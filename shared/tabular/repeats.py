"""Recognises the header of a second file, where two were joined end to end.

Names are compared in three forms, each looser than the last. Only a line that matches in one of the
first two is surely the header, and may be left out without asking.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto

from shared.base.identifiers import squashed
from shared.tabular.header import Header

# After a second file's byte-order mark, the CSV reader takes a name's quotes for a part of it.
_SPACING = re.compile(r'[\s_"\ufeff]')
_PUNCTUATION = re.compile(r"(?<=.)[./:()\[\]]|(?<=\w)-(?=\w)")
_MARKS = r"(?:[^\w\0]|_)*+"
_LAST_SIGN = re.compile(r"[-+\u2212\u2013±↑↓]\)?\s*$")
_WORD = re.compile(r"[^\W\d]+(\d[^\W\d]+)?")  # as HbA1c is, and no id


class Repeat(Enum):
    SAME = auto()
    REORDERED = auto()
    RENAMED = auto()
    """At least half of the names are in their places, which a row could have too."""
    RENAMED_AND_MOVED = auto()


class Repeats:
    def __init__(self, header: Header) -> None:
        self._width = len(header.names)
        names = header.written[: self._width]
        self._has_signs = any(map(_LAST_SIGN.search, names))
        self._forms = {form: list(map(form, names)) for form in (_unspaced, _unpunctuated, _bare)}
        self._named = set(self._forms[_bare]) - {""}
        spellings = "|".join(_MARKS.join(map(re.escape, name)) for name in self._named)
        self._name_between_nuls = re.compile(rf"\0{_MARKS}(?:{spellings}){_MARKS}\0")
        # Looking at every field would be slow, and a second header seldom renames all of these.
        self._places = {0, 1, self._width - 1} if self._width > 1 and self._named else set()

    def may_be_among(self, rows: Sequence[Sequence[str]]) -> bool:
        """Each row must have all of its fields."""
        fields = "\0".join(["", *[row[place] for place in self._places for row in rows], ""])
        return bool(self._name_between_nuls.search(fields.lower()))

    def kind_of(self, record: Sequence[str]) -> Repeat | None:
        """Says how a record, with all of its fields, repeats the header. None is for one that does not."""
        fields = record[: self._width]
        if not self.may_be_among([fields]) or self._are_results(fields):
            return None
        for form, ours in self._forms.items():
            theirs = list(map(form, fields))
            if theirs == ours:
                return Repeat.RENAMED if form is _bare else Repeat.SAME
            if sorted(theirs) == sorted(ours):
                return Repeat.REORDERED
        return self._kind_of_renaming(list(map(_bare, fields)))

    def _are_results(self, fields: Sequence[str]) -> bool:
        """Under the name ER, `ER+` is a result, unless it stands beside one of the header's names without a sign."""
        return not self._has_signs and all(_LAST_SIGN.search(each) for each in fields if _bare(each) in self._named)

    def _kind_of_renaming(self, bare: list[str]) -> Repeat | None:
        changed = [new for new, old in zip(bare, self._forms[_bare], strict=True) if new != old]
        are_names = all(new in self._named or _WORD.fullmatch(new) for new in changed)
        if not are_names or len(self._named.intersection(bare)) < max(2, len(self._named) / 2):
            return None
        return Repeat.RENAMED if self._named.isdisjoint(changed) else Repeat.RENAMED_AND_MOVED


def _unspaced(name: str) -> str:
    return _SPACING.sub("", name.lower())


def _unpunctuated(name: str) -> str:
    return _unspaced(_PUNCTUATION.sub("", name.strip()))


def _bare(name: str) -> str:
    """Letters and digits alone, unless it has none, as `#`."""
    return squashed(name) or _unspaced(name)
