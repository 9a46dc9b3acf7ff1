"""From a rule's value to its field's type. A cast that would guess or round raises an error instead."""

_WHOLE = {"smallint", "integer", "bigint"}
_NUMBERS = {*_WHOLE, "numeric", "real", "double precision"}
_MOMENTS = {"date", "timestamp without time zone", "timestamp with time zone"}


def always_casts(kind: str, wanted: str) -> bool:
    if wanted in ("date", "timestamp"):
        return kind in _MOMENTS
    return wanted in (kind, "text", "varchar") or (kind in _WHOLE and wanted in ("bigint", "numeric"))


def cast(value: str, kind: str, wanted: str) -> str:
    """`kind` is the type of `value`."""
    text = f"({value})::text"
    is_moment = wanted in ("date", "timestamp")
    if wanted in ("text", "varchar", "boolean") or kind in (_MOMENTS if is_moment else _WHOLE):
        return f"({value})::{wanted}"
    if is_moment:
        # By way of timestamptz, or a zone in the text would be ignored. 01/02/2024 could be either of two days.
        return rf"""(case
            when {text} like '____-__-__%' or {text} ~ '^\s*\d{{4}}|[A-Za-z]{{3}}.*\d{{4}}' then {text}
            when btrim({text}) <> '' then 'ambiguous ' || {text}
        end)::timestamptz::{wanted}"""
    if kind == "boolean":
        return f"({value})::integer::{wanted}"
    exact = f"({value})" if kind in _NUMBERS else f"nullif(btrim({text}), '')"
    number = f"nullif({exact}::numeric, 'NaN')"
    return number if wanted == "numeric" else f"trim_scale({number})::text::{wanted}"
