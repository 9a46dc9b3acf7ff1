"""A step.yml to fill in: a line for each field of a design that needs a rule, beneath the designer's prose."""

import json
import re
from itertools import groupby

from shared.omop.arrows import NeedsRule, StepMapping
from shared.omop.step_file import TODO

_HEAD = f"""\
# Replace each {TODO} with a rule, or with null to leave the field empty. `skip: true` turns a table arrow off.
# To give a rule once for every arrow, put it under `defaults:` and delete the field's lines below.
order: {{order}}
# source_schema: ehr
defaults:
tables:
"""


def scaffold(mapping: StepMapping, order: int = 10) -> str:
    lines = []
    for (source, table), needs in groupby(mapping.needs_rule, lambda need: (need.source, need.table)):
        own, fields = [], []
        for need in needs:
            if need.field:
                fields += [*_comments(need, "      "), f"      {_name(need.field)}: {TODO}"]
            else:
                own += _comments(need, "  ")
        lines += own
        if source:
            lines += [
                f"  - from: {_name(source)}",
                f"    to: {_name(table)}",
                *(["    fields:"] if fields else []),
                *fields,
            ]
    return _HEAD.format(order=order) + "".join(f"{line}\n" for line in lines)


def _comments(need: NeedsRule, indent: str) -> list[str]:
    origin = f"From {', '.join(need.source_fields)}; " if need.source_fields else ""
    lines = f"{origin}{need.reason}.\n{need.prose}".expandtabs(4).splitlines()
    printable = ("".join(each if each.isprintable() else " " for each in line).rstrip() for line in lines)
    return [f"{indent}# {line}" for line in printable if line]


def _name(name: str) -> str:
    return (
        name if re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in ("null", "true", "false") else json.dumps(name)
    )
