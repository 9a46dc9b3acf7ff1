"""Which tasks read one column of a source's table.

A task's SQL may use the column's name for another table's column. It is cleared only if the
tracer accounts for every place where it has that name, and none of them can be this column.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from shared.definitions.task import Task
from shared.lineage.columns import Tracer
from shared.lineage.json_keys import asks_for_key, may_make_json
from shared.lineage.shapes import ColumnSource, Shape, Untraceable
from shared.pipeline.loading import Pipeline
from shared.sql.functions import all_tokens
from shared.sql.references import find_table_queries
from shared.sql.script import Script
from shared.sql.tokens import SqlToken

_BEFORE_A_STAR = ("select", "all", "distinct", ",", ".", ")")


class _Use(NamedTuple):
    names_it: bool
    passes_it_on: bool
    """As `select *` does."""
    packs_it: bool
    """Into JSON, with the rest of its row."""


@dataclass(frozen=True)
class ColumnReaders:
    pipeline: Pipeline
    known_columns: Callable[[str], Collection[str]]
    """Gives columns that a table is known to have. It may have more."""

    def of(self, table: str, column: str) -> tuple[bool, tuple[str, ...]]:
        """Whether any task names the column, and every task that may read it, followed through `select *`.

        A report is listed, but does not count as naming it: it must fail alone, and not stop the source's copy.
        """
        holders = {table}  # the tables that may have the column
        packed: set[str] = set()  # and those that may have it as a key of JSON
        readers = []
        is_named = False
        for task in self.pipeline.tasks.values():
            reads = [read for read in task.reads if read.table in holders]
            reads_json = any(read.table in packed for read in task.reads)
            if not reads and not reads_json:
                continue
            scripts = {read.script.text: read.script for read in reads if read.script}
            uses = [self._use(task, script, holders, column) for script in scripts.values()]
            if task.script and task.script.text not in scripts and any(script.defines for script in scripts.values()):
                # The query does not read the table itself, but a function may hand it the table's rows.
                uses.append(self._use(task, task.script, holders, column))
            names_it = any(use.names_it for use in uses)
            passes_it_on = any(use.passes_it_on for use in uses)
            if reads_json or any(use.packs_it for use in uses):
                packed.update(task.produces)
                every_script = filter(None, {task.script, *task.functions, *(read.script for read in task.reads)})
                names_it |= any(asks_for_key(all_tokens(script), column) for script in every_script)
            # An OMOP step may read one table both in a query and in an arrow, which has no script.
            in_no_script = any(not read.script and not (read.for_check and scripts) for read in reads)
            if names_it or passes_it_on or in_no_script:
                readers.append(task.id)
            if passes_it_on:
                holders.update(task.produces)
            is_named |= names_it and task.settings.enabled and task.stage != "reports"
        return is_named, tuple(readers)

    def _use(self, task: Task, script: Script, holders: Collection[str], column: str) -> _Use:
        tokens = all_tokens(script)
        places = sum(token.is_name and token.value == column for token in tokens)
        has_star = _selects_every_column(tokens)
        has_natural_join = any(token.bare == "natural" for token in tokens)
        going_by_tokens = _Use(places > 0 or has_natural_join, has_star, may_make_json(tokens))
        if not any(going_by_tokens) or script.defines:
            return going_by_tokens

        def shape_of(name: str) -> Shape:
            own = [column] if name in holders else []
            return Shape.of_table(name, [*self.known_columns(name), *own], complete=False)

        def may_be_it(sources: Collection[ColumnSource]) -> bool:
            # A source that is certain and has no name stands for a table's other columns.
            return any(
                each.table in holders and (each.column == column or (each.column is None and not each.certain))
                for each in sources
            )

        tracer = Tracer(script, task.functions, shape_of)
        try:
            result = tracer.trace()
        except (Untraceable, KeyError):
            return going_by_tokens
        mentions = tracer.mentions(column)
        names_it = len(mentions) < places or any(map(may_be_it, [*mentions, tracer.joined_naturally]))
        packs_it = going_by_tokens.packs_it and may_be_it(tracer.in_whole_rows)
        return _Use(names_it, has_star and may_be_it(result.everything), packs_it)


def _selects_every_column(tokens: Sequence[SqlToken]) -> bool:
    """Looks for `select *`, `t.*` and `table t`, but not for `count(*)`."""
    has_star = any(token.bare == "*" and before.bare in _BEFORE_A_STAR for before, token in pairwise(tokens))
    return has_star or bool(find_table_queries(tokens))
