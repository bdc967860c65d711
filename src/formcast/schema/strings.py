"""Lowers string shapes to nodes."""

from collections.abc import Iterator
from functools import lru_cache

from formcast.ir.builders import either
from formcast.ir.nodes import Choice, Concat, Difference, Intersection, Node, Repeat, Terminal
from formcast.schema.patterns import QUOTES
from formcast.schema.shapes import String
from formcast.schema.spelling import CHARACTER, CHARACTER_IN_ANY_SPELLING, counts, quoted
from formcast.schema.work import SchemaMeter


class NotRegular(Exception):
    """A recursive grammar would have to be intersected with another constraint on a string."""


def string_node(shape: String) -> Node:
    """The string with its quotes."""
    if shape.within and not shape.within[0].regular and shape == String(within=shape.within[:1]):
        return Concat((b'"', shape.within[0].strict.root, b'"'))
    if shape.values is None and not shape.excluded:
        return _shared_string(shape)
    return Terminal(Concat((b'"', content(shape), b'"')))


@lru_cache(maxsize=512)
def _shared_string(shape: String) -> Node:
    if shape.within or shape.outside:
        return Terminal(Concat((b'"', content(shape), b'"')))
    characters = Repeat(CHARACTER_IN_ANY_SPELLING, *counts(shape.min, shape.max))
    return Terminal(Concat((b'"', characters, b'"')))


def content(shape: String) -> Node:
    """What stands between the quotes, in its one spelling."""
    if not all(language.regular for language in shape.within):
        raise NotRegular
    parts = [language.strict.root for language in shape.within]
    if shape.values is not None:
        parts.append(_listed(shape.values))
    if shape.min or shape.max is not None or not parts:
        parts.append(Repeat(CHARACTER, *counts(shape.min, shape.max)))
    body = parts[0] if len(parts) == 1 else Intersection(tuple(parts))
    excluded = [language.loose.root for language in shape.outside]
    if shape.excluded:
        excluded.append(_listed(shape.excluded))
    return Difference(body, either(excluded)) if excluded else body


def caveats(shape: String, work: SchemaMeter) -> Iterator[str]:
    """Notes on the valid strings that the shape's node cannot generate."""
    for language in shape.within:
        if language.caveat:
            yield f"{language.name}: {language.caveat}"
    for language in shape.outside:
        if language is QUOTES:
            yield "x-quote must not hold, but to a validator every string passes it"
        elif not language.exact:
            lost = Intersection((content(shape._replace(outside=())), language.loose.root))
            if not work.is_empty(lost):
                yield f"{language.name} must not hold, so strings that resemble it are left out"


def _listed(values: tuple[str, ...]) -> Node:
    return Choice(tuple([quoted(value)[1:-1] for value in values]))
