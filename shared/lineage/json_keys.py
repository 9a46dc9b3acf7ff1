"""Which tasks read a column as a key of JSON, as `to_jsonb(e) ->> 'status'` does.

Without the column such a query still runs, and gives NULL.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from shared.definitions.task import Task
from shared.sql.functions import all_tokens
from shared.sql.tokens import SqlToken, TokenKind

# A call that may be given a whole row, as `e` or as `e.*`.
_PACKING = re.compile(r"\b(to_jsonb?|row_to_json|jsonb?_agg|hstore) \( (distinct )?\w+ (\. \* )?(\)|,|order)")
_BETWEEN_KEYS = re.compile(r'[{},."$\[\]]')  # as in `{visit,status}` and `$[*].status`


def key_readers(tasks: Iterable[Task], holders: Collection[str], column: str) -> Iterator[Task]:
    """Yields the tasks that have the column's name as a string, once the rows of `holders` may have become JSON.

    Each task must come after those that it reads.
    """
    packed: set[str] = set()
    for task in tasks:
        reads = {read.table for read in task.reads}
        if reads.isdisjoint(holders) and reads.isdisjoint(packed):
            continue
        scripts = filter(None, {task.script, *task.functions, *(read.script for read in task.reads)})
        tokens = [token for script in scripts for token in all_tokens(script)]
        if reads & packed or _packs_rows(tokens):
            packed.update(task.produces)
            if any(each.kind is TokenKind.STRING and column in _BETWEEN_KEYS.split(each.value) for each in tokens):
                yield task


def _packs_rows(tokens: Sequence[SqlToken]) -> bool:
    return bool(_PACKING.search(" ".join(token.bare or "quoted" for token in tokens)))
