"""A SQL file as statements, and each statement as the text that PostgreSQL is sent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from sqlglot.errors import TokenError

from shared.problems import Problem, Refused
from shared.sql.references import Parameter, Reference, find_parameters, find_references
from shared.sql.tokens import Token, tokenize

_QUERY = {"select", "with", "values", "table", "("}
_BEFORE_THE_QUERY = "only create temp table, create index and analyze may come before the final query"


@dataclass(frozen=True)
class Statement:
    start: int
    end: int
    references: tuple[Reference, ...]
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Script:
    path: str
    text: str
    statements: tuple[Statement, ...]
    """The last one is the query."""
    schema: str | None = None
    """What a table's name means when it stands without a schema."""

    def name_of(self, reference: Reference) -> str:
        return f"{reference.schema or self.schema or ''}.{reference.table}"

    @property
    def reads(self) -> list[Reference]:
        references = (each for statement in self.statements for each in statement.references)
        return [each for each in references if not each.qualifies_column]

    def problem(self, message: str, offset: int) -> Problem:
        return Problem.at(message, self.path, self.text, offset)

    def render(self, tables: Mapping[str, str], parameters: Mapping[str, date]) -> list["Rendered"]:
        """Replaces names and parameters by position. Every other byte stays as the user wrote it."""
        rendered = []
        for statement in self.statements:
            edits = [
                *(
                    _Edit(each.start, each.end, tables[name])
                    for each in statement.references
                    if (name := self.name_of(each)) in tables
                ),
                *(
                    _Edit(each.start, each.end, f"('{parameters[each.name]}'::date)")
                    for each in statement.parameters
                ),
            ]
            rendered.append(Rendered(self, statement, tuple(sorted(edits))))
        return rendered


@dataclass(frozen=True, order=True)
class _Edit:
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Rendered:
    """One statement ready to send, which can trace a position in what was sent back to the file."""

    script: Script
    statement: Statement
    edits: tuple[_Edit, ...]

    @property
    def sql(self) -> str:
        pieces, position = [], self.statement.start
        for edit in self.edits:
            pieces += [self.script.text[position : edit.start], edit.text]
            position = edit.end
        return "".join([*pieces, self.script.text[position : self.statement.end]])

    def problem(self, message: str, sent_offset: int | None) -> Problem:
        if sent_offset is None or sent_offset < 0:
            return Problem(message, self.script.path, self.script.problem("", self.statement.start).line)
        offset = self.statement.start + sent_offset
        for edit in self.edits:
            if offset < edit.start + len(edit.text):
                offset = min(offset, edit.start)
                break
            offset -= len(edit.text) - (edit.end - edit.start)
        return self.script.problem(message, min(offset, self.statement.end))


@lru_cache(maxsize=20_000)
def parse_script(path: str, text: str, schema: str | None = None) -> Script:
    try:
        pieces = list(_split(tokenize(text)))
    except TokenError:
        raise Refused(Problem("a quote or a comment never closes", path)) from None
    if not pieces:
        raise Refused(Problem("the file has no query", path, 1))
    temporary: set[str] = set()
    statements = []
    for tokens in pieces:
        references, parameters = find_references(tokens, temporary), find_parameters(tokens)
        statements.append(Statement(tokens[0].start, tokens[-1].end, tuple(references), tuple(parameters)))
        if tokens is pieces[-1]:
            if tokens[0].bare not in _QUERY:
                raise Refused(Problem.at("the last statement must be a query", path, text, tokens[0].start))
        elif (name := _temporary_table(tokens)) is not None:
            temporary.add(name)
        elif not _prepares_a_table(tokens):
            raise Refused(Problem.at(_BEFORE_THE_QUERY, path, text, tokens[0].start))
    return Script(path, text, tuple(statements), schema)


def _split(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    start = 0
    for end in [*(index for index, token in enumerate(tokens) if token.bare == ";"), len(tokens)]:
        if end > start:
            yield tokens[start:end]
        start = end + 1


def _temporary_table(tokens: Sequence[Token]) -> str | None:
    match [token.bare or token.value for token in tokens[:8] if token.bare not in ("local", "global")]:
        case ["create", "temp" | "temporary", "table", "if", "not", "exists", name, *_]:
            return name
        case ["create", "temp" | "temporary", "table", name, *_]:
            return name
    return None


def _prepares_a_table(tokens: Sequence[Token]) -> bool:
    match [token.bare for token in tokens[:3]]:
        case ["create", "index", *_] | ["create", "unique", "index"] | ["analyze" | "analyse", *_]:
            return True
    return False
