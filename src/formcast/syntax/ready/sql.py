"""A grammar of SQL `SELECT` queries that use only the given tables and their columns.

A query names its columns before its tables. So each table, and each pair of tables, has a rule of
its own. As the query grows, the parser drops the rules that lack a column that it names.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

from formcast import limits
from formcast.errors import GrammarError, LimitError
from formcast.ir import Grammar, Note
from formcast.ir.builders import choice, concat, optional
from formcast.ir.nodes import Node, Repeat, Rule, Terminal
from formcast.syntax import charsets
from formcast.syntax.choice import utf8
from formcast.syntax.pattern.lower import in_utf8

_MAX_JOINED = 12
"""With more tables than this there are no joins, whose number grows with the square."""

_BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_KEYWORDS = re.compile(
    """add|all|alter|and|as|asc|autoincrement|between|by|case|cast|check|collate|column|commit
    |constraint|create|cross|current_date|current_time|current_timestamp|default|deferrable|delete
    |desc|distinct|drop|else|end|escape|except|exists|false|filter|for|foreign|from|full|glob|group
    |having|if|in|index|indexed|inner|insert|intersect|into|is|isnull|join|left|like|limit|match
    |natural|not|nothing|notnull|null|offset|on|or|order|outer|over|primary|raise|recursive
    |references|regexp|returning|right|select|set|table|then|to|transaction|true|union|unique
    |update|user|using|values|when|where|window|with""",
    re.VERBOSE | re.IGNORECASE,
)


def _seq(*parts: Node) -> Node:
    return concat(parts)


def _words(*phrases: str) -> Node:
    """One of the phrases, in upper or in lower case."""
    return choice(cased.encode() for phrase in phrases for cased in (phrase, phrase.lower()))


_GAP = choice((b" ", _seq(b"\n", Repeat(b" ", 0, 8))))
_PAD = optional(b" ")
_DIGIT = in_utf8(charsets.of("0123456789"))
_COUNT = Repeat(_DIGIT, 1, 9)
_NUMBER = _seq(optional(b"-"), Repeat(_DIGIT, 1, 15), optional(b".", Repeat(_DIGIT, 1, 15)))
_IN_STRING = choice((in_utf8(charsets.complement(((0, 31), (39, 39)))), b"''"))
_LITERAL = choice((Terminal(_NUMBER), Terminal(_seq(b"'", Repeat(_IN_STRING), b"'"))))
_OPERATOR = Terminal(_seq(b" ", in_utf8(charsets.of("+-*/%")), b" "))
_COMPARISON = Terminal(_seq(_PAD, _words("=", "!=", "<>", "<", "<=", ">", ">="), _PAD))
_COMMA = Terminal(_seq(b",", optional(_GAP)))


def _clause(*phrases: str) -> Node:
    return Terminal(_seq(_GAP, _words(*phrases), _GAP))


def _listed(item: Node, separator: Node = _COMMA) -> Node:
    return _seq(item, Repeat(_seq(separator, item)))


_SELECT = Terminal(_seq(_words("SELECT"), _GAP, optional(_words("DISTINCT "))))
_FROM, _WHERE, _ON = _clause("FROM"), _clause("WHERE"), _clause("ON")
_JOIN = _clause("JOIN", "INNER JOIN", "LEFT JOIN")
_GROUP_BY, _HAVING, _ORDER_BY = _clause("GROUP BY"), _clause("HAVING"), _clause("ORDER BY")
_AND_OR = _clause("AND", "OR")
_LIMIT = Terminal(_seq(_clause("LIMIT"), _COUNT, optional(_clause("OFFSET"), _COUNT)))
_DIRECTION = Terminal(_words(" ASC", " DESC"))
_FUNCTION = Terminal(_words("(", "ABS(", "LENGTH(", "LOWER(", "UPPER(", "ROUND(", "TRIM("))
_AGGREGATE = Terminal(
    _seq(_words("COUNT(", "SUM(", "AVG(", "MIN(", "MAX("), optional(_words("DISTINCT ")))
)
_COUNT_ROWS = Terminal(_words("COUNT(*)"))
_NOT = Terminal(_words("NOT "))
_LIKE = Terminal(_words(" LIKE ", " NOT LIKE "))
_IN = Terminal(_words(" IN (", " NOT IN ("))
_BETWEEN = Terminal(_words(" BETWEEN ", " NOT BETWEEN "))
_AND = Terminal(_words(" AND "))
_IS_NULL = Terminal(_words(" IS NULL", " IS NOT NULL"))


def sql_select(tables: Mapping[str, Sequence[str]]) -> Grammar:
    """The text of a `SELECT` that uses only these tables, and only their own columns.

    `tables` maps each table's name to the names of its columns.
    """
    known = _checked(tables)
    subquery = Rule("subquery")
    alone = [_TableScope({name: columns}, subquery) for name, columns in known.items()]
    subquery.body = choice(scope.subquery() for scope in alone)
    scopes = list(alone)
    notes: tuple[Note, ...] = ()
    if len(known) <= _MAX_JOINED:
        scopes += [_TableScope(dict(pair), subquery) for pair in combinations(known.items(), 2)]
    else:
        notes = (Note("tables", f"no joins among more than {_MAX_JOINED} tables"),)
    query = choice(scope.query() for scope in scopes)
    return Grammar(_seq(_SELECT, query, optional(_LIMIT), optional(b";")), notes)


class _TableScope:
    """Builds the queries over one table, or over two that are joined."""

    def __init__(self, tables: Mapping[str, Sequence[str]], subquery: Rule) -> None:
        self._subquery = _seq(_SELECT, subquery, b")")
        uses = Counter(column.lower() for columns in tables.values() for column in columns)
        spellings = []
        for table, columns in tables.items():
            spellings += [_name(table) + b"." + _name(column) for column in columns]
            spellings += [_name(column) for column in columns if uses[column.lower()] == 1]
        self._column = Terminal(choice(spellings))
        plain = self._value(self._column)
        self._aggregate = choice((_COUNT_ROWS, _seq(_AGGREGATE, plain, b")")))
        self._result = self._value(choice((self._column, self._aggregate)))
        first, *others = map(_name, tables)
        source: Node = first
        for second in others:
            joined = choice((_seq(first, _JOIN, second), _seq(second, _JOIN, first)))
            source = _seq(joined, _ON, self._column, _COMPARISON, self._column)
        self._rows = _seq(_FROM, source, optional(_WHERE, self._condition(plain)))

    def query(self) -> Node:
        """From after `SELECT` up to `LIMIT`. Only groups may be ordered by an aggregate."""
        grouped = _seq(
            _GROUP_BY,
            _listed(self._column),
            optional(_HAVING, self._condition(self._result)),
            _order(choice((self._column, self._aggregate))),
        )
        results = choice((b"*", _listed(self._result)))
        return _seq(results, self._rows, choice((grouped, _order(self._column))))

    def subquery(self) -> Node:
        """The same for a query of one column, within another."""
        return _seq(self._result, self._rows)

    def _value(self, operand: Node) -> Rule:
        value = Rule("value")
        value.body = _listed(choice((operand, _LITERAL, _seq(_FUNCTION, value, b")"))), _OPERATOR)
        return value

    def _condition(self, value: Node) -> Rule:
        condition = Rule("condition")
        test = choice(
            (
                _seq(_COMPARISON, choice((value, _seq(b"(", self._subquery)))),
                _seq(_LIKE, value),
                _seq(_IN, choice((_seq(_listed(_LITERAL), b")"), self._subquery))),
                _seq(_BETWEEN, value, _AND, value),
                _IS_NULL,
            )
        )
        one = _seq(optional(_NOT), choice((_seq(value, test), _seq(b"(", condition, b")"))))
        condition.body = _listed(one, _AND_OR)
        return condition


def _order(key: Node) -> Node:
    return optional(_ORDER_BY, _listed(_seq(key, optional(_DIRECTION))))


def _name(name: str) -> bytes:
    bare = _BARE_NAME.fullmatch(name) and not _KEYWORDS.fullmatch(name)
    return name.encode() if bare else b'"' + name.encode().replace(b'"', b'""') + b'"'


def _checked(tables: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    example = 'such as {"users": ["id", "name"]}'
    if not isinstance(tables, Mapping) or not tables:
        raise GrammarError(f"give at least one table with its columns, {example}")
    if len(tables) > limits.MAX_SQL_TABLES:
        raise LimitError(f"more than {limits.MAX_SQL_TABLES} tables (MAX_SQL_TABLES): give fewer")
    known: dict[str, Sequence[str]] = {}
    for table, columns in tables.items():
        if isinstance(columns, str) or not isinstance(columns, Collection) or not columns:
            raise GrammarError(f"the table {table!r} needs a list of columns, {example}")
        for name in (table, *columns):
            data = utf8(name, f"a name in the table {table!r}")
            if not data or b"\0" in data:
                raise GrammarError(f"{name!r} cannot be a name in SQL: rename it")
        known[table] = list(dict.fromkeys(columns))
    return known
