"""Brings terms to normal form: evaluates `and`, `or` and `not` to a union of shapes.

Negation is pushed down to the atoms, whose complements are exact. So no union computed here is
negated later, and one that grows too large can be truncated: that allows fewer values, never more.
A truncated union is never taken as proof that a term has no value.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, cast

from formcast import limits
from formcast.errors import GrammarError, LimitError
from formcast.schema import containers, scalars
from formcast.schema.discriminators import DiscriminatorIndex
from formcast.schema.shapes import (
    BARE_TYPES,
    EVERYTHING,
    Array,
    LiteralName,
    NormalForm,
    Number,
    Object,
    Shape,
    String,
)
from formcast.schema.terms import (
    ANYTHING,
    NO_VALUE,
    AllOf,
    AnyOf,
    Atom,
    If,
    Not,
    OneOf,
    Place,
    Subschema,
    Term,
    place_of,
    pointer,
)
from formcast.schema.work import KERNEL_CALL, SchemaMeter, too_deep

_MAX_PIECES = 64
"""The most pieces that one shape may be split into when other shapes are subtracted from it."""

_KEPT_PIECES = 4
"""How many pieces are kept after an overflow. The first ones lack the other branches' keys."""

_MAX_LOOKAHEAD = 4
"""How many levels into members and items a proof of emptiness goes."""

_EVALUATION_ORDER = {Atom: 0, AnyOf: 1, OneOf: 2, If: 3, Not: 4}
"""Negations come last, because a shape that is already narrow splits into fewer pieces."""


class CycleError(GrammarError):
    """A term's form depends on itself."""


class Algebra(SchemaMeter):
    """Computes and caches the normal forms of one schema's terms, within the limit on work."""

    def __init__(self) -> None:
        self.truncated: set[Term] = set()
        """The terms whose normal forms were truncated, and so lack some of their values."""
        self._forms: dict[Term, NormalForm] = {ANYTHING: EVERYTHING}
        self._conjuncts: dict[Term, list[Term]] = {}
        self._complements: dict[Shape, NormalForm] = {}
        self._admitted: dict[tuple[Term, str], bool] = {}
        self._active: set[Term] = set()
        self._truncations = self._lookahead = 0

    def form(self, term: Term) -> NormalForm:
        """The values of `term`, as a union of shapes."""
        if type(term) is Atom:
            return term.shapes
        if type(term) is Subschema:
            parts = term.conjuncts()
            if len(parts) == 1 and type(parts[0]) is Atom:
                return parts[0].shapes
        form = self._forms.get(term)
        if form is None:
            truncations = self._truncations
            form = self._forms[term] = self._evaluate(term)
            if self._truncations != truncations:
                self.truncated.add(term)
        elif term in self.truncated:
            self._truncations += 1
        return form

    def alias(self, term: Term) -> Term:
        """The subschema that `term` merely refers to, so that the two share one node."""
        seen: set[Term] | None = None
        while type(term) is Subschema:
            parts = term.conjuncts()
            if len(parts) != 1 or not (type(parts[0]) is Subschema or parts[0] in _SHARED):
                break
            seen = seen or set()
            if term in seen:
                raise _circular(term.place)
            seen.add(term)
            self.spend(1)
            term = parts[0]
        return term

    def complete_form(self, term: Term) -> NormalForm | None:
        """The normal form, or `None` if it is truncated, recursive or too deep to look into now."""
        self.spend(1)
        if term in self._forms:
            return None if term in self.truncated else self._forms[term]
        if self._lookahead >= _MAX_LOOKAHEAD:
            return None
        truncations, active = self._truncations, self._active
        self._lookahead += 1
        self._active = set(active)
        try:
            form = self.form(term)
        except CycleError:
            # Recursion through a member is legal; a true cycle is met again when it is lowered.
            return None
        finally:
            self._truncations, self._active = truncations, active
            self._lookahead -= 1
        return None if term in self.truncated else form

    def has_no_value(self, term: Term) -> bool:
        """Whether `term` is known to have no value. `False` may also mean that it is unknown."""
        return self.complete_form(term) == ()

    def admits(self, term: Term, text: str) -> bool:
        """Whether the string `text` is surely a value of `term`."""
        if term is NO_VALUE or term is ANYTHING:
            return term is ANYTHING
        known = self._admitted.get((term, text))
        if known is None:
            strings = [shape for shape in self.form(term) if isinstance(shape, String)]
            self.spend(sum(map(_size, strings)))
            known = any(scalars.has_string(shape, text) for shape in strings)
            self._admitted[term, text] = known
        return known

    def intersect(self, a: Shape, b: Any) -> Shape | None:
        """The intersection of two shapes of one type, or `None` if it is plainly empty."""
        if a is b or id(b) in _UNIVERSAL:
            return a
        if id(a) in _UNIVERSAL:
            return cast(Shape, b)
        self.spend(4)
        match a:
            case Object():
                return containers.intersect_objects(a, b, self)
            case Array():
                return containers.intersect_arrays(a, b, self)
            case LiteralName():
                return scalars.intersect_literals(a, b)
        self.spend(_size(a) + _size(b))
        if isinstance(a, Number):
            return scalars.intersect_numbers(a, b)
        self.spend(KERNEL_CALL * len(a.within) * len(b.within))
        return scalars.intersect_strings(a, b, self)

    def _evaluate(self, term: Term) -> NormalForm:
        outer, self.place = self.place, place_of(term) or self.place
        wraps = isinstance(term, Subschema | AllOf)
        if wraps:
            self._enter(term)
        shapes: Sequence[Shape] = EVERYTHING
        for part in self._flatten(term):
            if isinstance(part, Atom):
                shapes = self._within(shapes, part)
            else:
                self._enter(part)
                shapes = self._bounded(shapes, self._restrict(shapes, part), part)
                self._active.remove(part)
        if wraps:
            self._active.remove(term)
        self.place = outer
        return tuple(shapes)

    def _enter(self, term: Term) -> None:
        if term in self._active:
            raise _circular(self.place)
        if len(self._active) > limits.MAX_NESTING:
            raise too_deep(self.place)
        self._active.add(term)

    def _flatten(self, term: Term) -> list[Term]:
        """The conjuncts below all `$ref` and `allOf`, each once, and without recursion."""
        if (known := self._conjuncts.get(term)) is not None:
            return known
        found: list[Term] = []
        finished: dict[Term, bool] = {}
        stack: list[tuple[Term | None, Iterator[Term]]] = [(None, iter((term,)))]
        while stack:
            for part in stack[-1][1]:
                if part in finished:
                    if not finished[part]:
                        raise _circular(place_of(part) or self.place)
                elif isinstance(part, Subschema | AllOf):
                    finished[part] = False
                    inner = part.parts if isinstance(part, AllOf) else part.conjuncts()
                    stack.append((part, iter(inner)))
                    break
                else:
                    finished[part] = True
                    found.append(part)
            else:
                if (parent := stack.pop()[0]) is not None:
                    finished[parent] = True
        self.spend(len(finished))
        found.sort(key=lambda part: _EVALUATION_ORDER[type(part)])
        self._conjuncts[term] = found
        return found

    def _bounded(self, before: Sequence[Shape], after: list[Shape], part: Term) -> list[Shape]:
        """Caps a union that multiplies with each conjunct. One long `anyOf` is left whole."""
        after = list(dict.fromkeys(after))
        limit = max(limits.MAX_ALTERNATIVES, len(before) + len(before) // 8)
        if len(after) <= limit or len(before) <= len(EVERYTHING):
            return after
        if isinstance(part, AnyOf):
            raise LimitError(
                f"{pointer(self.place)}: these anyOf multiply out to more than "
                f"{limits.MAX_ALTERNATIVES} alternatives. Move each one into the property that it "
                "is about, or require one of its branches outright."
            )
        return self._first(after, max(limits.MAX_ALTERNATIVES, len(before)))

    def _first(self, shapes: list[Shape], count: int) -> list[Shape]:
        self._truncations += len(shapes) > count
        return shapes[:count]

    def _restrict(self, shapes: Sequence[Shape], part: Term) -> list[Shape]:
        match part:
            case AnyOf(options):
                return [piece for shape in shapes for piece in self._any(shape, options)]
            case OneOf(options):
                return [piece for shape in shapes for piece in self._one(shape, options)]
            case If():
                return [piece for shape in shapes for piece in self._if(shape, part)]
        assert isinstance(part, Not)
        return [piece for shape in shapes for piece in self._excluding(shape, [part.term])]

    def _within(self, shapes: Iterable[Shape], term: Term) -> list[Shape]:
        form = self.form(term)
        if shapes is EVERYTHING:
            return list(form)
        found = []
        for shape in shapes:
            self.spend(1 + len(form) // 8)
            kind = type(shape)
            for other in form:
                if type(other) is kind and (piece := self.intersect(shape, other)) is not None:
                    found.append(piece)
        return found

    def _any(self, shape: Shape, options: Sequence[Term]) -> list[Shape]:
        pieces = [piece for option in options for piece in self._within([shape], option)]
        return [shape] if shape in pieces else pieces

    def _one(self, shape: Shape, options: Sequence[Term]) -> Iterator[Shape]:
        truncations = self._truncations
        branches = [self._within([shape], option) for option in options]
        overlapping = DiscriminatorIndex(branches, self, trusted=self._truncations == truncations)
        for index, pieces in enumerate(branches):
            for piece in pieces:
                yield from self._excluding(
                    piece, (options[i] for i in overlapping.of(piece, index))
                )

    def _if(self, shape: Shape, term: If) -> list[Shape]:
        failing = self._excluding(shape, [term.condition])
        if failing == [shape]:
            return self._within(failing, term.otherwise)
        if term.otherwise is ANYTHING and shape in self._within([shape], term.then):
            return [shape]
        passing = self._within([shape], term.condition)
        return self._within(failing, term.otherwise) + self._within(passing, term.then)

    def _excluding(self, shape: Shape, terms: Iterable[Term]) -> list[Shape]:
        """The pieces of `shape` that are in none of `terms`."""
        pieces = [shape]
        limit = _KEPT_PIECES if self.half_spent else _MAX_PIECES
        for term in terms:
            split = dict.fromkeys(new for piece in pieces for new in self._outside(piece, term))
            if len(split) > limit:
                limit = _KEPT_PIECES
            pieces = self._first(list(split), limit)
            if not pieces:
                break
        return pieces

    def _outside(self, shape: Shape, term: Term) -> list[Shape]:
        truncations = self._truncations
        form = self.form(term)
        whole, self._truncations = self._truncations == truncations, truncations
        self.spend(1 + len(form) // 8)
        if whole and not any(self._overlap(shape, other) for other in form):
            return [shape]
        pieces = [piece for part in self._flatten(term) for piece in self._failing(shape, part)]
        return [shape] if shape in pieces else pieces

    def _overlap(self, a: Shape, b: Shape) -> bool:
        if isinstance(a, Object) and isinstance(b, Object):
            return not containers.objects_are_disjoint(a, b, self)
        return type(a) is type(b) and self.intersect(a, b) is not None

    def _failing(self, shape: Shape, part: Term) -> list[Shape]:
        """The pieces of `shape` that are not in one conjunct."""
        match part:
            case Atom(others):
                pieces = [shape]
                for other in others:
                    if type(other) is type(shape):
                        split = [new for piece in pieces for new in self._minus(piece, other)]
                        pieces = self._first(split, max(_MAX_PIECES, len(self._complement(other))))
                return pieces
            case AnyOf(options):
                return self._excluding(shape, options)
            case OneOf(options):
                branches = [(self._within([shape], option), option) for option in options]
                pairs = combinations([branch for branch in branches if branch[0]], 2)
                twice = [new for (pieces, _), (_, b) in pairs for new in self._within(pieces, b)]
                return self._excluding(shape, options) + twice
            case If(condition, then, otherwise):
                sides = (
                    (self._within([shape], condition), then),
                    (self._excluding(shape, [condition]), otherwise),
                )
                return [new for side, t in sides for old in side for new in self._outside(old, t)]
        assert isinstance(part, Not)
        return self._within([shape], part.term)

    def _minus(self, shape: Shape, other: Shape) -> list[Shape]:
        if not self._overlap(shape, other):
            return [shape]
        pieces = (self.intersect(shape, rest) for rest in self._complement(other))
        return [piece for piece in pieces if piece is not None]

    def _complement(self, shape: Any) -> NormalForm:
        if shape not in self._complements:
            pieces = []
            for piece in _COMPLEMENTS[type(shape)](shape):
                self.spend(1 + len(getattr(piece, "required", getattr(piece, "prefix", ()))) // 2)
                pieces.append(piece)
            self._complements[shape] = tuple(pieces)
        return self._complements[shape]


_SHARED = frozenset((ANYTHING, *BARE_TYPES.values()))
_UNIVERSAL = frozenset(map(id, EVERYTHING))

_COMPLEMENTS: dict[type, Any] = {
    LiteralName: scalars.literal_complement,
    Number: scalars.number_complement,
    String: scalars.string_complement,
    Array: containers.array_complement,
    Object: containers.object_complement,
}


def _size(shape: Number | String) -> int:
    listed = (len(shape.values or ()) + len(shape.excluded)) // 4
    if isinstance(shape, Number):
        return listed + 2 * len(shape.excluded_steps)
    return listed + len(shape.within) + len(shape.outside)


def _circular(place: Place) -> GrammarError:
    return CycleError(
        f"{pointer(place)}: the schema refers to itself without entering a property or an item, "
        'so no validator could finish. Put the $ref under "properties" or "items".'
    )
