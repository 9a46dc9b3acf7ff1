"""Where a plan does not fit its source, said before anything is copied."""

from collections.abc import Iterator, Mapping

from shared.base.problems import did_you_mean
from shared.sources.plans import AcquisitionPlan, TablePlan, column_matches, is_pattern
from shared.sources.source import Source, SourceTable


def table_mismatches(plan: AcquisitionPlan, source: Source) -> Iterator[str]:
    """Yields a message for each table, pattern or exclusion of the plan that the source lacks.

    If that is because a folder has nothing to read, one message says so instead.
    """
    missing = list(_missing_tables(plan, source))
    why_empty = source.why_empty if missing else None
    yield from [why_empty] if why_empty else missing
    entries = {name: plan.entry_for(name) for name in source.tables}
    for entry, table in (plan.tables or {}).items():
        own = {name: found for name, found in source.tables.items() if entries[name] == entry}
        yield from _unmatched_exclusions(table.exclude_columns, own, entry)
    yield from _unmatched_exclusions(plan.exclude_columns, source.tables, "the source")


def _missing_tables(plan: AcquisitionPlan, source: Source) -> Iterator[str]:
    for name, table in plan.named.items():
        if name not in source.tables and not table.optional:
            wanted = table.source or name
            what = f'file "{table.file}", for the table "{name}"' if table.file else f'table "{wanted}"'
            yield f"the source has no {what}.{did_you_mean(wanted, source.available)}"
    used = {plan.entry_for(name) for name in source.tables}
    for pattern, table in plan.patterns.items():
        if pattern in used or table.optional:
            continue
        if plan.tables:
            yield f'no table of the source fits "{pattern}".'
        elif not source.tables:
            yield "the source has no tables."


def _unmatched_exclusions(patterns: tuple[str, ...], tables: Mapping[str, SourceTable], place: str) -> Iterator[str]:
    """Reports excluded names that fit no column: a misspelt or renamed one would be copied."""
    columns = {column for table in tables.values() for column in table.columns}
    for name in patterns:
        if tables and not is_pattern(name) and not any(column_matches(column, name) for column in columns):
            yield (
                f'exclude_columns: {place} has no column "{name}", so what it was meant to keep out might land.'
                + did_you_mean(name, columns)
            )


def absent_columns(table: str, settings: TablePlan, kept: Mapping[str, str], place: str) -> Iterator[str]:
    """Yields a message for each column that the copy needs and does not have."""
    needed = [name for name, column in settings.columns.items() if not column.optional]
    if settings.incremental:
        needed += [*settings.key, settings.incremental.cursor]
    if settings.freshness and settings.freshness.column:
        needed.append(settings.freshness.column)
    for name in dict.fromkeys(needed):
        if name not in kept:
            yield f'{place} has no column "{name}", or the plan excludes it.{did_you_mean(name, kept)}'
    if not kept:
        yield f"the plan excludes every column of {table}."
