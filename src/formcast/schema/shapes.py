"""The normal form: a union of shapes, each a conjunction of constraints on one JSON type."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import inf
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from formcast.schema.terms import ANYTHING, Atom, Term

if TYPE_CHECKING:
    from formcast.schema.patterns import Language

_EMPTY: Mapping[str, Any] = MappingProxyType({})


class LiteralName(NamedTuple):
    """Some of `null`, `true` and `false`."""

    values: tuple[bool | None, ...] = (None, True, False)


class Number(NamedTuple):
    """A set of numbers. The bounds' flags are chosen so that `max` and `min` pick the tighter."""

    low: tuple[float, bool] = (-inf, False)
    """The least value, and whether it is left out."""
    high: tuple[float, bool] = (inf, True)
    """The greatest value, and whether it is included."""
    integer: bool = False
    step: Fraction | None = None
    excluded_steps: tuple[Fraction, ...] = ()
    """The number is a multiple of none of these. They come from a negated `multipleOf`."""
    values: tuple[float, ...] | None = None
    excluded: tuple[float, ...] = ()


class String(NamedTuple):
    """A set of strings, which are in each language of `within` and in none of `outside`."""

    min: int = 0
    max: int | None = None
    within: tuple[Language, ...] = ()
    outside: tuple[Language, ...] = ()
    values: tuple[str, ...] | None = None
    excluded: tuple[str, ...] = ()


class Count(NamedTuple):
    """From `min` to `max` of the items from index `start` on are in `term`."""

    term: Term
    start: int = 0
    min: int = 1
    max: int | None = None


@dataclass(slots=True, eq=False)
class Array:
    prefix: tuple[Term, ...] = ()
    rest: Term = ANYTHING
    min: int = 0
    max: int | None = None
    counts: tuple[Count, ...] = ()
    unique: bool = False
    repeats: bool = False
    """Whether some two items must be equal."""

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class KeyRule(NamedTuple):
    """A constraint on the values of members whose key is in `keys` and not in `exempt`."""

    keys: Term
    exempt: frozenset[str]
    value: Term
    invites: bool = False
    """Whether the schema asks for such keys, so that `extra_keys=False` keeps them."""


@dataclass(slots=True, eq=False)
class Object:
    properties: Mapping[str, Term]
    required: Mapping[str, None]
    """The required keys, as an ordered set."""
    every: tuple[KeyRule, ...] = ()
    """Rules that every matching member must meet, as from `patternProperties`."""
    some: tuple[KeyRule, ...] = ()
    """Rules that at least one member must match and meet. They come from negating `every`."""
    min: int = 0
    max: int | None = None
    lists_properties: bool = False
    incidental: frozenset[str] = frozenset()
    """The names that only a negation mentions. `extra_keys=False` counts them as extra."""


Shape: TypeAlias = LiteralName | Number | String | Array | Object
NormalForm: TypeAlias = tuple[Shape, ...]

ANY_LITERAL, ANY_NUMBER, ANY_STRING = LiteralName(), Number(), String()
ANY_ARRAY, ANY_OBJECT = Array(), Object(_EMPTY, _EMPTY)
EVERYTHING: NormalForm = (ANY_OBJECT, ANY_ARRAY, ANY_STRING, ANY_NUMBER, ANY_LITERAL)

TYPES: Mapping[str, Shape] = {
    "object": ANY_OBJECT,
    "array": ANY_ARRAY,
    "string": ANY_STRING,
    "number": ANY_NUMBER,
    "integer": Number(integer=True),
    "boolean": LiteralName((True, False)),
    "null": LiteralName((None,)),
}
BARE_TYPES: Mapping[str, Atom] = {name: Atom((shape,)) for name, shape in TYPES.items()}
"""The schemas that say nothing but a type, which are most of them."""


def least(first: int | None, second: int | None) -> int | None:
    """The tighter of two upper limits."""
    return second if first is None else first if second is None else min(first, second)


def restricting(shape: Shape) -> Atom:
    """`shape`, or any value of another type. That is how `minLength` acts without a `type`."""
    return Atom(tuple(shape if type(other) is type(shape) else other for other in EVERYTHING))


def constants(values: Iterable[Any]) -> Atom:
    """Exactly these JSON values."""
    strings: dict[str, None] = {}
    numbers: dict[float, None] = {}
    words: dict[bool | None, None] = {}
    shapes: list[Shape] = []
    for value in values:
        if isinstance(value, str):
            strings[value] = None
        elif value is None or isinstance(value, bool):
            words[value] = None
        elif isinstance(value, dict):
            members = {name: constants([member]) for name, member in value.items()}
            shapes.append(Object(members, dict.fromkeys(members), max=len(members)))
        elif isinstance(value, list | tuple):
            items = tuple(constants([item]) for item in value)
            shapes.append(Array(items, ANYTHING, len(items), len(items)))
        else:
            numbers[value] = None
    if strings:
        shapes.append(String(values=tuple(strings)))
    if numbers:
        shapes.append(Number(values=tuple(numbers)))
    if words:
        shapes.append(LiteralName(tuple(words)))
    return Atom(tuple(shapes))
