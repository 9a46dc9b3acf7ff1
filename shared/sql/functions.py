"""A file of CREATE FUNCTION statements, with the tables and functions that their bodies name."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from shared.base.problems import Problem, Refused
from shared.sql.preparation import created_table
from shared.sql.references import Call, after_brackets, find_calls, find_parameters, find_references
from shared.sql.script import Script, Statement, read_tokens, split_statements
from shared.sql.tokens import SqlToken, TokenKind, tokenize

_ALWAYS_FOUND_IN = ("functions", "public")


@lru_cache(maxsize=20_000)
def parse_functions(path: str, text: str) -> Script:
    statements = []
    defines = set()
    for tokens in _definitions(read_tokens(path, text)):
        words = [token.bare for token in tokens]
        calls = find_calls(tokens)
        match [word for word in words[:4] if word not in ("or", "replace")]:
            case ["create", "function", *_] if calls:
                body = _body(path, text, tokens)
            case ["create", "aggregate", *_] if calls:
                body = []
                calls += _support_functions(tokens)
            case ["drop" | "comment" | "grant" | "revoke" | "begin" | "commit", *_]:
                continue  # each task has a new copy of its own, so there is nothing for these to do
            case ["alter", "function", *_] if words[-3:-1] == ["owner", "to"]:
                continue
            case _:
                message = "a file in functions/ holds create function statements, and this is none"
                raise Refused(Problem.at(message, path, text, tokens[0].start))
        if parameters := [*find_parameters(tokens), *find_parameters(body)]:
            message = f"a function cannot use :{parameters[0].name}; pass it as an argument"
            raise Refused(Problem.at(message, path, text, parameters[0].start))
        name = calls[0].name  # the first name before a bracket is the one being defined
        bare = name.rpartition(".")[2]
        defines |= {name, bare, *(f"{schema}.{bare}" for schema in _ALWAYS_FOUND_IN)}
        references = [*find_references(tokens), *find_references(body, _temporary_tables(body))]
        calls += find_calls(body)
        statements.append(Statement(tokens[0].start, tokens[-1].end, tuple(references), (), tuple(calls)))
    if not statements:
        raise Refused(Problem("the file creates no function", path, 1))
    return Script(path, text, tuple(statements), defines=frozenset(defines))


def _definitions(tokens: Sequence[SqlToken]) -> Iterator[Sequence[SqlToken]]:
    """Splits tokens into statements. A semicolon between BEGIN ATOMIC and its END does not end one."""
    start = depth = 0
    for index, token in enumerate(tokens):
        if (token.bare == "atomic" and tokens[index - 1].bare == "begin") or (depth and token.bare == "case"):
            depth += 1
        elif depth and token.bare == "end":
            depth -= 1
        elif token.bare == ";" and not depth:
            if index > start:
                yield tokens[start:index]
            start = index + 1
    if start < len(tokens):
        yield tokens[start:]


def _body(path: str, text: str, tokens: Sequence[SqlToken]) -> list[SqlToken]:
    """Returns the tokens inside the string after AS, with their positions in the file."""
    string = _string_after_as(tokens)
    if string is None:
        return []
    if text[string.start] == "$":
        start, end = _between_dollar_quotes(text, string)
        return read_tokens(path, text[start:end], start)
    start = text.index("'", string.start) + 1
    # A space stands in for the second of each doubled quote, so that nothing moves.
    return read_tokens(path, text[start : string.end - 1].replace("''", "' "), start)


def _string_after_as(tokens: Sequence[SqlToken]) -> SqlToken | None:
    for before, token in pairwise(tokens):
        if before.bare == "as" and token.kind is TokenKind.STRING:
            return token
    return None


def _between_dollar_quotes(text: str, string: SqlToken) -> tuple[int, int]:
    start = text.index("$", string.start + 1) + 1
    quote_length = start - string.start
    return start, string.end - quote_length


def all_tokens(file: Script) -> list[SqlToken]:
    """Returns a file's tokens, and those inside each function's body, which is otherwise one string."""
    if not file.defines:
        return tokenize(file.text)
    found: list[SqlToken] = []
    for tokens in _definitions(tokenize(file.text)):
        found += [*tokens, *_body(file.path, file.text, tokens)]
    return found


def _temporary_tables(body: Sequence[SqlToken]) -> set[str]:
    names = set()
    for tokens in split_statements(body):
        for index, token in enumerate(tokens):
            # In PL/pgSQL a statement may follow BEGIN or THEN with no semicolon between.
            name = created_table(tokens[index:]) if token.bare == "create" else None
            if name:
                names.add(name)
    return names


def _support_functions(tokens: Sequence[SqlToken]) -> Iterator[Call]:
    """Yields the functions that an aggregate names in options such as `sfunc = util.add_one`."""
    for index, token in enumerate(tokens[:-3]):
        if token.bare.endswith("func") and tokens[index + 1].bare == "=":
            has_schema = tokens[index + 3].bare == "."
            name = tokens[index + 2 : index + (5 if has_schema else 3)]
            yield Call("".join(part.value for part in name), name[0].start, name[-1].start)


def sql_bodies(text: str) -> Iterator[str]:
    """Yields each dollar-quoted SQL body, padded with blanks so that positions match the file."""
    for tokens in _definitions(tokenize(text)):
        is_sql = ("language", "sql") in pairwise(token.value.lower() for token in tokens)
        string = _string_after_as(tokens)
        if is_sql and string and text[string.start] == "$":
            start, end = _between_dollar_quotes(text, string)
            blanks = re.sub(r"[^\n]", " ", text[:start])
            yield blanks + text[start:end]


@dataclass(frozen=True)
class Signature:
    name: str
    arguments: tuple[str, ...]
    results: tuple[str, ...]
    """The columns of RETURNS TABLE."""
    query: str | None
    """The body, if it is one query in SQL and the function has no overload."""


def signatures(file: Script) -> list[Signature]:
    found: dict[str, Signature] = {}
    for statement in file.statements:
        tokens = read_tokens(file.path, file.text[statement.start : statement.end], statement.start)
        words = [token.bare for token in tokens]
        name = statement.calls[0].name.rpartition(".")[2]
        returns_table = ("returns", "table") in pairwise(words)
        results = _declared_names(tokens, words.index("table") + 1) if returns_table else ()
        query = None if name in found else _one_query(file, tokens)
        found[name] = Signature(name, _declared_names(tokens, words.index("(")), results, query)
    return list(found.values())


def _one_query(file: Script, tokens: Sequence[SqlToken]) -> str | None:
    """Returns a function's body if it is a single query."""
    words = [token.bare for token in tokens]
    body = _body(file.path, file.text, tokens)
    if "atomic" in words:
        body = list(tokens[words.index("atomic") + 1 : -1])
    elif "return" in words:
        return "select" + file.text[tokens[words.index("return")].end : tokens[-1].end]
    statements = split_statements(body)
    if len(statements) == 1 and body[0].bare in ("select", "with"):
        return file.text[body[0].start : statements[0][-1].end]
    return None


def _declared_names(tokens: Sequence[SqlToken], opening: int) -> tuple[str, ...]:
    """Returns the name of each argument or column in the brackets at `opening`."""
    names = []
    index = opening + 1
    end = after_brackets(tokens, opening) - 1
    while index < end:
        if tokens[index - 1].bare in ("(", ","):
            has_mode = tokens[index].bare in ("in", "variadic")
            names.append(tokens[index + 1 if has_mode else index].value)
        index = max(after_brackets(tokens, index), index + 1)
    return tuple(names)
