"""Users' text, made safe to stand in a statement."""


def ident(*parts: str) -> str:
    """`ident("ehr", "patients")` is `"ehr"."patients"`."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def idents(names: list[str] | tuple[str, ...]) -> str:
    return ", ".join(map(ident, names))


def literal(text: str) -> str:
    """Right whatever `standard_conforming_strings` is."""
    escaped = text.replace("'", "''")
    return "E'" + escaped.replace("\\", "\\\\") + "'" if "\\" in text else f"'{escaped}'"


def split_name(name: str) -> tuple[str, str]:
    """A table's name is `schema.table`, and only the table's part may hold a dot."""
    schema, _, table = name.partition(".")
    return schema, table
