"""Rewrites `unevaluatedProperties` and `unevaluatedItems` as ordinary terms.

Which keys count as evaluated depends on which subschemas pass. Each possibility is a *case*: a
condition (its guard), and what is evaluated if that holds. Evaluating more only ever allows more,
so a value is valid exactly if it satisfies some case, and the guards may overlap.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from formcast import limits
from formcast.errors import LimitError
from formcast.schema import dialects, fields
from formcast.schema.shapes import Array, KeyRule, Object, restricting
from formcast.schema.terms import ANYTHING, Subschema, Term, any_of, both, negate, pointer

if TYPE_CHECKING:
    from formcast.schema.keywords import SchemaParser


class _Case(NamedTuple):
    guard: Term = ANYTHING
    everything: bool = False
    names: frozenset[str] = frozenset()
    length: int = 0
    matching: tuple[Term, ...] = ()
    """Terms for keys or items that are evaluated at any position, as by `patternProperties`."""

    def joined(self, other: _Case) -> _Case:
        return _Case(
            both(self.guard, other.guard),
            self.everything or other.everything,
            self.names | other.names,
            max(self.length, other.length),
            tuple(dict.fromkeys(self.matching + other.matching)),
        )


_NONE = _Case()


def constraint(parser: SchemaParser, schema: Subschema, keyword: str) -> Term:
    """What `keyword` adds to the rest of `schema`."""
    rest = parser.child(schema, keyword)
    options = []
    for case in _Search(parser, schema, keyword).cases(schema):
        if case.everything:
            options.append(case.guard)
            continue
        if keyword == "unevaluatedItems":
            limit = restricting(Array((ANYTHING,) * case.length, any_of((*case.matching, rest))))
        else:
            others = KeyRule(negate(any_of(case.matching)), case.names, rest, True)
            limit = restricting(Object({}, {}, (others,)))
        options.append(both(case.guard, limit))
    return any_of(options)


class _Search:
    def __init__(self, parser: SchemaParser, top: Subschema, keyword: str) -> None:
        self._parser, self._top, self._keyword = parser, top, keyword
        self._known: dict[Term, list[_Case]] = {}

    def cases(self, term: Term) -> list[_Case]:
        """The cases of a term that is known to pass."""
        if not isinstance(term, Subschema):
            return [_NONE]
        if term not in self._known:
            self._parser.algebra.spend(8)
            # A cycle evaluates nothing more; the algebra reports it.
            self._known[term] = [_NONE]
            cases = [self._own(term)]
            for choices in () if cases[0].everything else self._choices(term):
                cases = self._product(cases, choices)
            self._known[term] = cases
        return self._known[term]

    def _own(self, schema: Subschema) -> _Case:
        parser, keywords = self._parser, self._parser.of(schema)
        if self._keyword in keywords and schema is not self._top:
            return _Case(everything=True)
        if self._keyword == "unevaluatedItems":
            first, rest = parser.tuple_keywords(schema)
            contains = "contains" in keywords and schema.scope.dialect.draft >= 2020
            return _Case(
                everything=rest in keywords,
                length=len(fields.array(schema, first)) if first else 0,
                matching=(parser.child(schema, "contains"),) if contains else (),
            )
        names, patterns = (
            fields.mapping(schema, keyword) if keyword in keywords else {}
            for keyword in ("properties", "patternProperties")
        )
        return _Case(
            everything="additionalProperties" in keywords,
            names=frozenset(names),
            matching=tuple(parser.key_pattern(schema, pattern) for pattern in patterns),
        )

    def _choices(self, schema: Subschema) -> Iterator[list[_Case]]:
        """For each in-place applicator, such as `anyOf` or `$ref`, its alternative cases."""
        parser, keywords = self._parser, self._parser.of(schema)
        for keyword in sorted(keywords & dialects.REFERENCES):
            yield self.cases(parser.target(schema, keyword))
        if "allOf" in keywords:
            yield from map(self.cases, parser.children(schema, "allOf"))
        if "anyOf" in keywords:
            for option in parser.children(schema, "anyOf"):
                yield self._optional(option, option)
        if "oneOf" in keywords:
            options = parser.children(schema, "oneOf")
            yield [case for option in options for case in self._under(option, option)]
        if "if" in keywords:
            condition, then, otherwise = (parser.child(schema, k) for k in ("if", "then", "else"))
            passing = self._product(self._under(condition, condition), self.cases(then))
            yield passing + self._under(negate(condition), otherwise)
        for keyword in sorted(keywords & dialects.DEPENDENCIES):
            for dependency in parser.dependencies(schema, keyword):
                yield self._optional(dependency.condition, dependency.then)

    def _under(self, guard: Term, term: Term) -> list[_Case]:
        return [case.joined(_Case(guard)) for case in self.cases(term)]

    def _optional(self, guard: Term, term: Term) -> list[_Case]:
        return [_NONE, *(case for case in self._under(guard, term) if case[1:] != _NONE[1:])]

    def _product(self, cases: list[_Case], choices: list[_Case]) -> list[_Case]:
        if all(choice[1:] == _NONE[1:] for choice in choices):
            return cases
        algebra = self._parser.algebra
        algebra.spend(len(choices) * sum(4 + len(case.names) // 16 for case in cases))
        found = dict.fromkeys(case.joined(choice) for case in cases for choice in choices)
        if len(found) > max(limits.MAX_ALTERNATIVES, len(choices)):
            raise LimitError(
                f"{pointer((self._top.place, self._keyword))}: what is evaluated depends on more "
                f"than {limits.MAX_ALTERNATIVES} combinations of branches. Use oneOf for anyOf, "
                "or list the properties here with additionalProperties."
            )
        return list(found)
