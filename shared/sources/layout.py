"""What a CSV file or a workbook may leave in doubt, and the settings that decide it."""

import codecs
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from shared.definitions.documents import Definition
from shared.tabular.sheet import Layout


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding; cp1252 and utf-16 are') from None
    return codecs.lookup(name).name


def _delimiter(written: str) -> str:
    delimiter = "\t" if written in ("tab", r"\t") else written
    if not re.fullmatch(r'[^\w"\r\n\0]', delimiter):
        raise ValueError("a delimiter is `tab`, or one character such as , ; or |")
    return delimiter


class LayoutSettings(Definition):
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    header_line: int | None = Field(default=None, ge=1, le=1000)
    sheet: str | None = None
    """Of a workbook that has several in use."""
    quoted: bool | None = None
    """False where a quotation mark is data. True also allows a quoted value whose lines look like rows."""
    short_rows: bool = False
    """Lets a row end early. Its last fields are then NULL."""
    total_rows: Literal["skip", "keep"] | None = None
    """What to do with a row that has a word such as Total or Sum, and otherwise only numbers and gaps."""
    units_row: Literal["skip", "keep"] | None = None
    """What to do with the first row under the header, where that may hold the columns' units."""
    note_rows: Literal["skip", "keep"] | None = None
    """What to do with a row that has one field, where that reads as a footnote."""
    header_rows: Literal["skip", "keep"] | None = None
    """What to do with a row that looks like the header again, with some columns renamed."""

    @property
    def layout(self) -> Layout:
        return Layout(**self.model_dump(include=LayoutSettings.model_fields.keys() - {"encoding"}))
