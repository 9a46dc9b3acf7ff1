"""Writes a Rabbit-in-a-Hat file, in the layout in which that program saves one."""

import gzip
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shared.omop.spec import target_tables

_PACKAGE = "org.ohdsi.rabbitInAHat.dataModel"


class Drawn(NamedTuple):
    source: str
    target: str
    fields: Sequence[tuple[str, str, str]]
    """A source field, a CDM field, and the arrow's logic."""
    logic: str = ""


def draw(version: str, arrows: Sequence[Drawn], comments: Mapping[str, str] = {}) -> bytes:
    """`comments` are by CDM table, or by `table.field`."""
    ids: dict[tuple[str, ...], int] = {}

    def id_of(*name: str) -> int:
        return ids.setdefault(name, len(ids) + 1)

    def database(side: str, name: str, tables: Mapping[str, Sequence[str]]) -> dict[str, Any]:
        def item(kind: str, *path: str, **members: Any) -> dict[str, Any]:
            comment = comments.get(".".join(path), "") if side == "cdm" else ""
            return {
                "@id": id_of(side, *path),
                "@type": f"{_PACKAGE}.{kind}",
                "name": path[-1],
                "comment": comment,
                **members,
            }

        def table(name: str) -> dict[str, Any]:
            fields = [
                item("Field", name, each, table={"@ref": id_of(side, name)}) for each in dict.fromkeys(tables[name])
            ]
            return item("Table", name, db={"@ref": id_of(side)}, fields=_list(fields))

        return {"@id": id_of(side), "dbName": name, "tables": _list([table(each) for each in tables])}

    def link(source: tuple[str, ...], target: tuple[str, ...], logic: str) -> dict[str, Any]:
        ends = {"sourceItem": {"@ref": id_of("source", *source)}, "cdmItem": {"@ref": id_of("cdm", *target)}}
        return {"@type": f"{_PACKAGE}.ItemToItemMap", **ends, "logic": logic, "comment": ""}

    sources: dict[str, list[str]] = {}
    targets = {name: list(table.fields) for name, table in target_tables(version).items()}
    for arrow in arrows:
        sources.setdefault(arrow.source, []).extend(field[0] for field in arrow.fields)
        targets.setdefault(arrow.target, []).extend(field[1] for field in arrow.fields)
    document = {
        "@type": f"{_PACKAGE}.ETL",
        "sourceDb": database("source", "Source", sources),
        "cdmDb": database("cdm", f"CDMV{version}", targets),
        "tableToTableMaps": _list([link((each.source,), (each.target,), each.logic) for each in arrows]),
        "tableMapToFieldToFieldMaps": {
            "@type": "java.util.HashMap",
            "@keys": [link((each.source,), (each.target,), "") for each in arrows],
            "@items": [
                _list(
                    [link((each.source, source), (each.target, target), logic) for source, target, logic in each.fields]
                )
                for each in arrows
            ],
        },
    }
    return gzip.compress(json.dumps(document, indent=2).encode(), mtime=0)


def _list(items: list[dict[str, Any]]) -> dict[str, Any]:
    return {"@type": "java.util.ArrayList", **({"@items": items} if items else {})}
