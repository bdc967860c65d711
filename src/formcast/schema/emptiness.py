"""Explains why no value satisfies a schema, and points at the subschema responsible."""

from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.schema.algebra import Algebra
from formcast.schema.containers import value_of
from formcast.schema.lower import Lowering
from formcast.schema.shapes import Array, Number, Object, Shape, String
from formcast.schema.terms import Atom, Place, Term, place_of, pointer

_MAX_DEPTH = 12

_ADVICE = {
    Number: "no number is in its range and meets its other keywords",
    String: "no string meets its pattern, format and lengths together",
    Array: "no array has the items and the length that it asks for",
    Object: "no object has the properties and the size that it asks for",
}


def unsatisfiable(grammar: Grammar, root: Term, lowering: Lowering) -> GrammarError:
    place, reason = _find_cause(root, lowering)
    if grammar.notes:
        return GrammarError(
            f"{pointer(place)}: the schema is unsatisfiable, or has only values that cannot be "
            f"generated ({grammar.notes[0]}). Say what is wanted rather than what is not."
        )
    return GrammarError(
        f"{pointer(place)}: the schema is unsatisfiable: {reason}. Loosen or remove a keyword."
    )


def _find_cause(term: Term, lowering: Lowering) -> tuple[Place, str]:
    """Descends into required members and items that have no value, to find the innermost cause."""
    algebra = lowering.algebra
    place: Place = "#"
    seen: set[Term] = set()
    while term not in seen and len(seen) < _MAX_DEPTH:
        seen.add(term)
        place = place_of(term) or place
        form = algebra.form(term)
        if len(form) > 1:
            return place, "none of its alternatives has a value"
        if not form:
            is_false = isinstance(term, Atom)
            return place, "it allows nothing" if is_false else "its keywords contradict one another"
        for steps, part in _required_parts(form[0], algebra)[:64]:
            if Grammar(lowering.finish(part)).is_empty():
                place, term = (place, *steps), algebra.alias(part)
                break
        else:
            return place, _ADVICE[type(form[0])]
    if term in seen:
        return place_of(term) or place, "it requires itself recursively, with no base case"
    return place, "a part that it requires has no value"


def _required_parts(shape: Shape, algebra: Algebra) -> list[tuple[tuple[str, ...], Term]]:
    if isinstance(shape, Object):
        return [(("properties", name), value_of(shape, name, algebra)) for name in shape.required]
    if isinstance(shape, Array):
        first = [(("prefixItems", str(i)), item) for i, item in enumerate(shape.prefix)]
        return [*first, (("items",), shape.rest)][: shape.min]
    return []
