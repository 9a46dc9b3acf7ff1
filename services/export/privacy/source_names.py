"""The names and places that the extracted tables hold, so that they are known in any other column.

Nothing in its shape tells a surname or a town from a category, but the source has them in columns of their own.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from services.export.duckdb_engine import Engine
from shared.base.identifiers import squashed
from shared.exports.studies import Privacy
from shared.sql.quoting import ident

_WHOSE = "(patient|pat|pt|home|birth|provider|doctor|physician|nurse|contact)?"
_NAMES = "(first|last|middle|maiden|given|family)(name)?|surname|fullname|street|address(line)?[12]?|employer"
_NAMED_PEOPLE = "(patient|pat|pt|provider|doctor|physician|nurse|contact)name"
# A limited data set may hold these.
_PLACES = "city|town|county|village|birthplace"


async def dump_source_names(engine: Engine, views: Iterable[str], privacy: Privacy, file: Path) -> None:
    """Writes the distinct values of each column that is named as a person's name or a place."""
    wanted = f"{_NAMES}|{_PLACES}" if privacy is Privacy.DEIDENTIFIED else _NAMES
    selects = ["select null::varchar as name"]
    for view in views:
        for column in await engine.columns(ident(view)):
            if re.fullmatch(f"{_WHOSE}({wanted})|{_NAMED_PEOPLE}", squashed(column)):
                selects.append(f"select {ident(column)}::varchar from {ident(view)}")
    await engine.dump(" union ".join(selects), file)
