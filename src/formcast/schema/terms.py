"""Terms: sets of JSON values as unevaluated formulas. `Algebra` brings them to a normal form."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from formcast.pointers import segment

if TYPE_CHECKING:
    from formcast.schema.references import Scope
    from formcast.schema.shapes import NormalForm

Place: TypeAlias = str | tuple[Any, ...]
"""A location in a schema: a JSON pointer, or (parent, step, ...), joined only for messages."""


def pointer(place: Place) -> str:
    steps: list[str | int] = []
    while isinstance(place, tuple):
        steps += reversed(place[1:])
        place = place[0]
    return place + "".join(map(segment, reversed(steps)))


@dataclass(slots=True, eq=False)
class Atom:
    """A union of shapes straight from keywords. Only these shapes are ever complemented."""

    shapes: NormalForm


@dataclass(slots=True, eq=False, repr=False)
class Subschema:
    """A schema object. It is read on first use, which is what lets it refer to itself."""

    value: dict[str, Any]
    place: Place
    scope: Scope
    depth: int
    read: Callable[[Subschema], list[Term]]
    parts: list[Term] | None = None

    def conjuncts(self) -> list[Term]:
        if self.parts is None:
            self.parts = self.read(self)
        return self.parts


@dataclass(slots=True, eq=False)
class AnyOf:
    options: tuple[Term, ...]


@dataclass(slots=True, eq=False)
class OneOf:
    options: tuple[Term, ...]


@dataclass(slots=True, eq=False)
class If:
    condition: Term
    then: Term
    otherwise: Term


# The algebra creates these two itself. They compare by value, so that a recursive schema gives only
# finitely many different terms.


class AllOf(NamedTuple):
    parts: tuple[Term, ...]


class Not(NamedTuple):
    term: Term


Term: TypeAlias = Atom | Subschema | AnyOf | OneOf | If | AllOf | Not

ANYTHING = AllOf(())
NO_VALUE = Atom(())


def negate(term: Term) -> Term:
    if term is ANYTHING:
        return NO_VALUE
    if term is NO_VALUE:
        return ANYTHING
    return term.term if isinstance(term, Not) else Not(term)


def both(first: Term, second: Term) -> Term:
    if first is ANYTHING or second is NO_VALUE:
        return second
    if second is ANYTHING or first is NO_VALUE or first is second:
        return first
    parts = first.parts if isinstance(first, AllOf) else (first,)
    for part in second.parts if isinstance(second, AllOf) else (second,):
        if negate(part) in parts:
            return NO_VALUE
        if part not in parts:
            parts += (part,)
    return AllOf(parts) if len(parts) > 1 else parts[0]


def all_of(terms: Iterable[Term]) -> Term:
    result: Term = ANYTHING
    for term in terms:
        result = both(result, term)
    return result


def any_of(terms: Iterable[Term]) -> Term:
    options = tuple(dict.fromkeys(term for term in terms if term is not NO_VALUE))
    if ANYTHING in options:
        return ANYTHING
    return AnyOf(options) if len(options) > 1 else options[0] if options else NO_VALUE


def place_of(term: Term) -> Place | None:
    """Where a term comes from, as nearly as can be told."""
    match term:
        case Subschema():
            return term.place
        case Not(inner):
            return place_of(inner)
        case AllOf(parts) | AnyOf(parts):
            return next(filter(None, map(place_of, parts)), None)
    return None
