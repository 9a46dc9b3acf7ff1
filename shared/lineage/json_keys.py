"""Whether SQL may read a column as a key of JSON, as `to_jsonb(e) ->> 'status'` does.

Without the column such a query still runs, and gives NULL.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from shared.sql.tokens import SqlToken, TokenKind

_MAKES = re.compile(r"json|^hstore$")
_OPERATOR = re.compile(r"->|#>|@>|<@|@@|\?")
_FUNCTION = re.compile(r"jsonb?_(extract_path|path|each|value|query|exists).*")
_INTO_COLUMNS = re.compile(r"jsonb?_(to_record|populate_record|table).*")


def may_make_json(tokens: Sequence[SqlToken]) -> bool:
    return any(_MAKES.search(token.bare) for token in tokens)


def asks_for_key(tokens: Sequence[SqlToken], key: str) -> bool:
    """Whether the SQL takes JSON apart, and has the key in a string or among the columns that it makes of it."""
    word = re.compile(rf"(?<!\w){re.escape(key)}(?!\w)")
    makes_columns = any(_INTO_COLUMNS.fullmatch(token.bare) for token in tokens)
    takes_apart = makes_columns or any(_OPERATOR.search(each.bare) or _FUNCTION.fullmatch(each.bare) for each in tokens)
    strings = [(before, token.value) for before, token in pairwise(tokens) if token.kind is TokenKind.STRING]
    return (
        any(before.bare == "[" and text == key for before, text in strings)
        or (takes_apart and any(word.search(text) for _, text in strings))
        or (makes_columns and any(token.is_name and token.value == key for token in tokens))
    )
