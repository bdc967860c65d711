"""Refuses a schema that no value satisfies, and names the part that is to blame."""

from math import inf

from formcast.errors import GrammarError
from formcast.grammar import Grammar
from formcast.schema.algebra import Algebra
from formcast.schema.containers import value_of
from formcast.schema.lower import Lowering
from formcast.schema.shapes import BARE_TYPES, Array, Number, Object, Shape, String
from formcast.schema.terms import ANYTHING, Atom, Place, Term, place_of, pointer

_MAX_DEPTH = 12

_INHABITED: dict[Term, bool] = dict.fromkeys((ANYTHING, *BARE_TYPES.values()), True)

_ADVICE = {
    Number: "no number is in its range and meets its other keywords",
    String: "no string meets its pattern, format and lengths together",
    Array: "no array has the items and the length that it asks for",
    Object: "no object has the properties and the size that it asks for",
}


def is_empty(grammar: Grammar, root: Term, algebra: Algebra) -> bool:
    # The kernel knows for sure, but most schemas show a value at a glance, which is quicker.
    return not _Glance(algebra).has_value(root, _MAX_DEPTH) and grammar.is_empty()


def unsatisfiable(grammar: Grammar, root: Term, lowering: Lowering) -> GrammarError:
    place, reason = _blame(root, lowering)
    if grammar.notes:
        return GrammarError(
            f"{pointer(place)}: the schema is unsatisfiable, or has only values that are out of "
            f"reach ({grammar.notes[0]}). Say what is wanted rather than what is not."
        )
    return GrammarError(
        f"{pointer(place)}: the schema is unsatisfiable: {reason}. Loosen or remove a keyword."
    )


class _Glance:
    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._known = _INHABITED.copy()

    def has_value(self, term: Term, depth: int) -> bool:
        """Whether the term's node surely matches something."""
        known = self._known.get(term)
        if known is None:
            self._known[term] = known = False
            for shape in self._algebra.form(term) if depth else ():
                if self._is_inhabited(shape, depth - 1):
                    self._known[term] = known = True
                    break
        return known

    def _is_inhabited(self, shape: Shape, depth: int) -> bool:
        if isinstance(shape, Object):
            counted = shape.min > len(shape.required) or shape.max is not None
            if counted or shape.some or not shape.incidental.isdisjoint(shape.required):
                return False
            for name in shape.required:
                if not self.has_value(value_of(shape, name, self._algebra), depth):
                    return False
            return True
        if isinstance(shape, Array):
            if (
                shape.counts
                or shape.repeats
                or (shape.unique and (shape.min > 1 or bool(shape.prefix)))
            ):
                return False
            return not shape.min or (
                not shape.prefix
                and (shape.max is None or shape.min <= shape.max)
                and self.has_value(shape.rest, depth)
            )
        if isinstance(shape, String):
            if shape.outside or shape.excluded:
                return False
            if not shape.within:
                return True
            return shape == String(within=shape.within[:1]) and shape.within[0].inhabited
        if isinstance(shape, Number) and shape.values is None:
            low, high = shape.low[0], shape.high[0]
            roomy = high == inf or low == -inf or (-1e15 < low < high - 2 and high < 1e15)
            return roomy and not (shape.step or shape.off_steps or shape.excluded)
        return True


def _blame(term: Term, lowering: Lowering) -> tuple[Place, str]:
    """Follows required members and items that have no value either, as far as they lead."""
    algebra = lowering.algebra
    place: Place = "#"
    seen: set[Term] = set()
    while term not in seen and len(seen) < _MAX_DEPTH:
        seen.add(term)
        place = place_of(term) or place
        form = algebra.form(term)
        if len(form) != 1:
            nothing = (
                "it allows nothing"
                if isinstance(term, Atom)
                else "its keywords contradict one another"
            )
            return place, "none of its alternatives has a value" if form else nothing
        for steps, part in _needed(form[0], algebra)[:64]:
            if Grammar(lowering.finish(part)).is_empty():
                place, term = (place, *steps), algebra.alias(part)
                break
        else:
            return place, _ADVICE[type(form[0])]
    if term in seen:
        return place_of(
            term
        ) or place, "it requires a value of its own kind within itself, without end"
    return place, "a part that it requires has no value"


def _needed(shape: Shape, algebra: Algebra) -> list[tuple[tuple[str, ...], Term]]:
    if isinstance(shape, Object):
        return [(("properties", name), value_of(shape, name, algebra)) for name in shape.required]
    if isinstance(shape, Array):
        first = [(("prefixItems", str(i)), item) for i, item in enumerate(shape.prefix)]
        return [*first, (("items",), shape.rest)][: shape.min]
    return []
