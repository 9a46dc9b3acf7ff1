"""What a piece of SQL uses that could give other rows on another run.

Tokens alone show a few such things, like `current_date`. Functions, types and operators are only
listed here, since it is the warehouse's catalogue that knows which of them are safe.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from sqlglot.errors import TokenError

from shared.sql.references import after_brackets
from shared.sql.tokens import SqlToken, TokenKind, padded, tokenize

MOVING_DAYS = "now|today|tomorrow|yesterday"
"""The words that PostgreSQL reads as a date or a time, by its clock."""
_MOVING_DAY = re.compile(rf"(?<![a-z])({MOVING_DAYS})(?![a-z])", re.IGNORECASE)
# SQL's functions that take no brackets. A time with a zone takes its offset from today's date.
_CLOCK_AND_SESSION = {
    *("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp", "timetz"),
    *("current_catalog", "current_role", "current_schema", "current_user", "session_user", "system_user", "user"),
}
_OPAQUE_STATEMENTS = {"execute", "show", "call", "do"}
_NOT_CATALOGUES = {"pg_catalog", "pg_temp"}


@dataclass
class Usage:
    unrepeatable: str | None = None
    """What the tokens show, as the end of the sentence "It ..."."""
    calls: set[str] = field(default_factory=set)
    """Every name that a bracket follows, without its schema. Many are only keywords."""
    fields: set[str] = field(default_factory=set)
    """Every name after a dot. `visit.los` may be the call `los(visit)`."""
    names: set[str] = field(default_factory=set)
    symbols: str = ""
    """All that is no name and no string, run together. Each operator is somewhere in it."""

    def add(self, sql: str, *, is_body: bool = False) -> None:
        try:
            tokens = tokenize(sql)
        except TokenError:
            self.unrepeatable = "has a function whose body cannot be read"
            return
        with_padding = padded(tokens)
        for index, token in enumerate(tokens):
            if token.is_name:
                self._add_name(with_padding, index, is_body)
            elif token.kind is TokenKind.SYMBOL:
                self.symbols += token.value
            elif with_padding[index - 1].bare == "as":
                self.add(token.value, is_body=True)
            elif day := _MOVING_DAY.search(token.value):
                self.unrepeatable = f"has '{day[1].lower()}' in a string, which as a date reads the clock"

    def _add_name(self, tokens: Sequence[SqlToken], index: int, is_body: bool) -> None:
        token = tokens[index]
        name = token.value
        earlier, before = tokens[index - 2].bare, tokens[index - 1].bare
        self.names.add(name)
        if token.bare in _CLOCK_AND_SESSION and before != ".":
            self.unrepeatable = f"uses {name}"
        elif is_body and token.bare in _OPAQUE_STATEMENTS and before != ".":
            self.unrepeatable = f"has a function that uses {name.upper()}"
        elif tokens[index + 1].bare == "(":
            # age(a, b) is arithmetic. Only age(b) counts from today.
            if not (name == "age" and _has_several_arguments(tokens, index + 1)):
                self.calls.add(name)
        elif (earlier, before) == (")", ".") or (before == "=" and earlier.endswith("func")):
            self.calls.add(name)  # as in `(x).f`, and in an aggregate's `sfunc = f`
        elif name.startswith("pg_") and name not in _NOT_CATALOGUES:
            self.unrepeatable = f"reads {name}"
        elif before == ".":
            self.fields.add(name)


@lru_cache(maxsize=20_000)
def usage_of(*texts: str) -> Usage:
    """What the texts use between them. Callers share the answer, so they must not add to it."""
    usage = Usage()
    for sql in texts:
        usage.add(sql)
    return usage


def _has_several_arguments(tokens: Sequence[SqlToken], opening: int) -> bool:
    depth = 0
    for token in tokens[opening : after_brackets(tokens, opening)]:
        if token.bare in ("(", "["):
            depth += 1
        elif token.bare in (")", "]"):
            depth -= 1
        elif token.bare == "," and depth == 1:
            return True
    return False
