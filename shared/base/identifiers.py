"""Names of tables, columns and the like: PostgreSQL's limit on them, and a form in which to compare them."""

import re

MAX_NAME_BYTES = 63
"""The server cuts a longer name short, and raises no error."""


def squashed(name: str) -> str:
    """Returns a name in lower case, without spaces, underscores or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())
