"""Follows each column of a script's result back to the tables that the script reads.

sqlglot parses the SQL, and the tracer evaluates it much as a database would, but over shapes in
place of rows: a query gives a `Shape`, and an expression gives the set of source columns that
it uses. Columns that only decide which rows there are, as in a join or a WHERE, are collected
apart, in `Tracer.filters`.
"""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from shared.definitions.variables import RUN_PARAMETERS
from shared.lineage.shapes import NO_SOURCES, ColumnSource, Shape, Sources, Untraceable, some_columns_of, uncertain
from shared.sql.functions import Signature, signatures
from shared.sql.references import find_table_queries
from shared.sql.script import Script
from shared.sql.synonyms import own_name
from shared.sql.tokens import tokenize

_PLACEHOLDER_DATES = dict.fromkeys(RUN_PARAMETERS, date(2000, 1, 1))
_MOVES_NO_VALUES = re.compile(r"(analy[sz]e|set|drop|truncate|create\s+(unique\s+)?index)\b", re.IGNORECASE)
_ON_COMMIT = re.compile(r"\bon\s+commit\s+(drop|\w+\s+rows)\b", re.IGNORECASE)
_ROW_FILTER_CLAUSES = ("where", "group", "having", "distinct", "order", "windows")

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # what it cannot parse is said in a note instead


@dataclass(frozen=True)
class _Scope:
    tables: Mapping[str, Shape] = field(default_factory=dict)
    """Temporary tables and common table expressions."""
    levels: tuple[Mapping[str, Shape], ...] = ()
    """The FROM list of each enclosing query, by alias, the innermost first."""

    def within(self, level: Mapping[str, Shape]) -> "_Scope":
        return replace(self, levels=(level, *self.levels))

    def column(self, qualifier: str, name: str) -> Sources:
        """Returns the sources of a column reference, resolved from the innermost query outwards."""
        if qualifier:
            shape = next((level[qualifier] for level in self.levels if qualifier in level), Shape())
            return shape.everything if name == "*" else shape.sources(name)
        for level in self.levels:
            if holders := [shape for shape in level.values() if name in shape.columns]:
                return NO_SOURCES.union(*(shape.columns[name] for shape in holders))
            if name in level:
                return level[name].everything
        candidates = [shape for level in self.levels for shape in level.values() if shape.is_open]
        found = NO_SOURCES.union(*(shape.sources(name) for shape in candidates))
        return found if len(candidates) == 1 else uncertain(found)


class Tracer:
    def __init__(self, script: Script, functions: Sequence[Script], shape_of: Callable[[str], Shape]) -> None:
        self._script = script
        self._shape_of = shape_of
        self._functions = {each.name: (each, file) for file in functions for each in signatures(file)}
        self._calling: set[str] = set()
        self.filters: set[ColumnSource] = set()
        """The columns that decide which rows there are."""
        self.notes: set[str] = set()
        self._mentions: dict[int, tuple[exp.Expr, Sources]] = {}
        self.joined_naturally: set[ColumnSource] = set()
        """The columns that a NATURAL JOIN may compare without naming them."""
        self.in_whole_rows: set[ColumnSource] = set()
        """The columns of the rows that are used as one value, as in `to_jsonb(e)`."""

    def mentions(self, name: str) -> list[Sources]:
        """Returns what a name stands for, at each place in the script where the trace met it."""
        return [sources for node, sources in self._mentions.values() if node.name == name]

    def _mention(self, name: exp.Expr, sources: Sources) -> Sources:
        if not self._calling:
            # By identity, since nodes that are alike are equal, and a recursive query is traced several times.
            _, before = self._mentions.get(id(name), (name, NO_SOURCES))
            self._mentions[id(name)] = (name, before | sources)
        return sources

    def trace(self) -> Shape:
        """Returns the shape of the script's final query. Raises `Untraceable`."""
        *preparation, query = (statement.sql for statement in self._script.render({}, _PLACEHOLDER_DATES))
        temporary: dict[str, Shape] = {}
        try:
            for sql in preparation:
                if not _MOVES_NO_VALUES.match(sql):
                    self._apply_statement(_parse(_ON_COMMIT.sub("", sql)), temporary)
            return self._query(_parse(query), _Scope(temporary))
        except RecursionError:
            raise Untraceable from None

    def _apply_statement(self, statement: exp.Expr, temporary: dict[str, Shape]) -> None:
        """Records in `temporary` what a statement before the final query does to a temporary table."""
        scope = _Scope(dict(temporary))
        target = statement.args["into"].this if statement.args.get("into") else statement.this
        names = [each.name for each in target.expressions] if isinstance(target, exp.Schema) else []
        table = target.this if isinstance(target, exp.Schema) else target
        if not isinstance(table, exp.Table):
            raise Untraceable
        match statement:
            case exp.Select():
                temporary[table.name] = self._query(statement, scope)
            case exp.Create() if like := statement.find(exp.LikeProperty):
                temporary[table.name] = Shape(dict.fromkeys(self._source(like.this, scope).columns, NO_SOURCES))
            case exp.Create():
                made = self._query(statement.expression, scope) if statement.expression else Shape()
                temporary[table.name] = made.renamed(names)
            case exp.Insert() if not statement.args.get("conflict"):
                added = self._query(statement.expression, self._with(statement, scope))
                before = temporary[table.name]
                temporary[table.name] = before.merge(added.renamed(names)) if names else before.union(added)
            case exp.Update() | exp.Delete():
                scope = self._with(statement, scope)
                scope = self._from(statement, scope, [table, *(statement.args.get("using") or [])])
                self._record_filters(statement, scope)
                for each in statement.expressions:
                    if not isinstance(each.this, exp.Column):
                        raise Untraceable
                    name = each.this.name
                    before = temporary[table.name]
                    sources = before.sources(name) | self._value(each.expression, scope)
                    temporary[table.name] = before.merge(Shape({name: sources}))
            case _:
                raise Untraceable

    def _query(self, node: exp.Expr | None, scope: _Scope) -> Shape:
        if node is None:
            raise Untraceable
        scope = self._with(node, scope)
        match node:
            case exp.Subquery() | exp.Paren() if not isinstance(node.this, exp.Table):
                return self._query(node.this, scope)
            case exp.Except():
                self.filters |= self._query(node.expression, scope).everything
                return self._query(node.this, scope)
            case exp.SetOperation():
                return self._query(node.this, scope).union(self._query(node.expression, scope))
            case exp.Values():
                return self._values(node, scope)
            case exp.Select():
                return self._select(node, self._from(node, scope))
        raise Untraceable

    def _values(self, node: exp.Values, scope: _Scope) -> Shape:
        rows = [row.expressions for row in node.expressions]
        columns = {}
        for number, cells in enumerate(zip(*rows, strict=False), 1):
            columns[f"column{number}"] = NO_SOURCES.union(*(self._value(cell, scope) for cell in cells))
        return Shape(columns)

    def _with(self, node: exp.Expr, scope: _Scope) -> _Scope:
        """Returns the scope with the node's common table expressions added."""
        with_clause = node.args.get("with_")
        if not with_clause:
            return scope
        for each in with_clause.expressions:
            rounds = [each.this]
            if with_clause.recursive and isinstance(each.this, exp.Union):
                # Each round carries values one step further, and none can take more steps than there are columns.
                rounds = [each.this.this, *rounds * len(each.this.selects)]
            for query in rounds:
                shape = self._query(query, scope).renamed(each.alias_column_names)
                scope = replace(scope, tables={**scope.tables, each.alias: shape})
        return scope

    def _from(self, node: exp.Expr, scope: _Scope, first: Sequence[exp.Expr] = ()) -> _Scope:
        """Returns the scope with the node's FROM list added. `first` has an UPDATE's or DELETE's tables."""
        level: dict[str, Shape] = {}
        inner = scope.within(level)  # it fills as we go, so that a lateral query sees what precedes it

        def add(item: exp.Expr) -> None:
            if isinstance(item, exp.Subquery) and isinstance(item.this, exp.Table) and not item.alias:
                add(item.this)
            else:
                shape = self._source(item, inner).renamed(item.alias_column_names)
                level[item.alias_or_name or _default_name(item.this) or f"item {len(level)}"] = shape
            if not isinstance(item, exp.Select):
                for join in item.args.get("joins") or ():
                    add_join(join)

        def add_join(join: exp.Join) -> None:
            add(join.this)
            if condition := join.args.get("on"):
                self.filters |= self._value(condition, inner)
            *aliases, last = level
            left = _Scope(levels=({alias: level[alias] for alias in aliases},))
            for each in join.args.get("using") or ():
                self.filters |= self._mention(each, left.column("", each.name) | level[last].sources(each.name))
            if join.method.lower() == "natural":
                for name in level[last].columns:
                    if on_the_left := left.column("", name):
                        self.filters |= on_the_left | level[last].sources(name)
                self.joined_naturally.update(*(shape.everything for shape in level.values()))

        for item in first:
            add(item)
        if from_clause := node.args.get("from_"):
            add(from_clause.this)
        for join in node.args.get("joins") or ():
            add_join(join)
        return inner

    def _source(self, item: exp.Expr, scope: _Scope) -> Shape:
        """Returns the shape of one item of a FROM list."""
        if isinstance(item, exp.Table) and isinstance(item.this, exp.Identifier):
            if item.db in ("", "pg_temp") and item.name in scope.tables:
                return scope.tables[item.name]
            if not item.db and item.name.startswith("pg_"):
                return Shape()
            return self._shape_of(own_name(f"{item.db or self._script.schema}.{item.name}"))
        inside = item.this if isinstance(item, exp.Table | exp.Lateral) else item
        if inside is None:
            raise Untraceable
        if isinstance(inside, exp.Query | exp.Values):
            return self._query(inside, scope)
        if isinstance(inside, exp.Anonymous) and _default_name(inside) in self._functions:
            return self._call(inside, scope)
        sources = self._value(inside, scope)  # unnest, generate_series and their like
        names = item.alias_column_names or [item.alias or _default_name(inside)]
        return Shape(dict.fromkeys(names, sources), opaque=NO_SOURCES if item.alias_column_names else sources)

    def _select(self, node: exp.Select, scope: _Scope) -> Shape:
        result = Shape()
        level = scope.levels[0]
        for number, item in enumerate(node.expressions, 1):
            if isinstance(item, exp.Star):
                for shape in level.values():
                    result = result.merge(shape)
            elif isinstance(item, exp.Column) and item.is_star:
                result = result.merge(level.get(item.table, Shape()))
            else:
                name = _default_name(item)
                if isinstance(item, exp.Alias):
                    self._mention(item.args["alias"], NO_SOURCES)
                if not name or name in result.columns:
                    name = f"column{number}"
                result = result.merge(Shape({name: self._value(item, scope)}))
        self._record_filters(node, scope, result)
        return result

    def _record_filters(self, node: exp.Expr, scope: _Scope, result: Shape | None = None) -> None:
        for clause in _ROW_FILTER_CLAUSES:
            # GROUP BY and ORDER BY may name a column of the result.
            visible = scope
            if result and clause in ("group", "order", "distinct"):
                visible = scope.within({"": Shape(result.columns)})
            parts = node.args.get(clause) or []
            for part in parts if isinstance(parts, list) else [parts]:
                self.filters |= self._value(part, visible)

    def _value(self, node: exp.Expr, scope: _Scope) -> Sources:
        """Returns the source columns that an expression uses."""
        # What chooses the rows of a subquery here decides this value, and not the rows of the whole.
        outer = self.filters
        self.filters = set()
        found: set[ColumnSource] = set()
        pending = [node]
        while pending:
            match each := pending.pop():
                case exp.Column():
                    sources = self._mention(each, scope.column(each.table, each.name))
                    found |= sources
                    if each.is_star or (not each.table and any(each.name in level for level in scope.levels)):
                        self.in_whole_rows |= sources
                case exp.Query():
                    found |= self._query(each, scope).everything
                case exp.Anonymous() if _default_name(each) in self._functions:
                    found |= self._call(each, scope).everything
                case _:
                    pending += each.iter_expressions()
        inner = self.filters
        self.filters = outer
        return frozenset(found | inner)

    def _call(self, call: exp.Anonymous, scope: _Scope) -> Shape:
        """Traces a call of one of the pipeline's functions, through its body where that is possible."""
        signature, file = self._functions[_default_name(call)]
        given = [self._value(each, scope) for each in call.expressions]
        by_position = not any(isinstance(each, exp.Kwarg) for each in call.expressions)
        if signature.query and by_position and signature.name not in self._calling:
            self._calling.add(signature.name)
            filters = self.filters
            try:
                return self._body(signature, given)
            except Untraceable:
                self.filters = filters
            finally:
                self._calling.remove(signature.name)
        unknown = some_columns_of(map(file.name_of, file.reads))
        if unknown:
            self.notes.add(f"the columns that the function {signature.name} reads are not known")
        sources = NO_SOURCES.union(*given, unknown)
        return Shape(dict.fromkeys(signature.results, sources), opaque=NO_SOURCES if signature.results else sources)

    def _body(self, signature: Signature, given: list[Sources]) -> Shape:
        arguments = dict.fromkeys(signature.arguments, NO_SOURCES)  # those left to their defaults have none
        arguments.update(zip(signature.arguments, given, strict=False))
        body = _parse(signature.query or "")
        if body.find(exp.Parameter, exp.Placeholder):
            raise Untraceable
        scope = _Scope().within({signature.name: Shape(arguments)})
        return self._query(body, scope).renamed(signature.results)


def _parse(sql: str) -> exp.Expr:
    # From the end, so that each replacement leaves the earlier positions as they are.
    for token in reversed(find_table_queries(tokenize(sql))):
        sql = f"{sql[: token.start]}select * from{sql[token.end :]}"  # sqlglot does not know TABLE
    try:
        return normalize_identifiers(sqlglot.parse_one(sql, dialect="postgres"), dialect="postgres")
    except SqlglotError:
        raise Untraceable from None


def _default_name(node: object) -> str:
    """Returns the name that PostgreSQL gives a column or a function's rows, in the usual cases."""
    match node:
        case exp.Alias():
            return node.alias
        case exp.Column():
            return node.name
        case exp.Cast() | exp.Paren() | exp.Window() | exp.Filter():
            return _default_name(node.this)
        case exp.Dot():
            return _default_name(node.expression)
        case exp.Anonymous() | exp.Identifier():
            return node.name.lower()
        case exp.Func():
            return node.sql_name().lower()
    return ""
