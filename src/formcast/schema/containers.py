"""Intersection and complement of the shapes of arrays and objects. See also `scalars`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from formcast.schema.shapes import Array, Count, KeyRule, Object, least
from formcast.schema.terms import ANYTHING, NO_VALUE, AllOf, Term, both, negate

if TYPE_CHECKING:
    from formcast.schema.algebra import Algebra


def intersect_arrays(a: Array, b: Array, algebra: Algebra) -> Array | None:
    shortest, longest = max(a.min, b.min), least(a.max, b.max)
    unique, repeats = a.unique or b.unique, a.repeats or b.repeats
    if (longest is not None and shortest > longest) or (unique and repeats):
        return None
    width = max(len(a.prefix), len(b.prefix))
    algebra.spend(width + len(a.counts))
    prefix = tuple(_both(a.item(index), b.item(index), algebra) for index in range(width))
    counts = tuple(dict.fromkeys(a.counts + b.counts))
    array = Array(
        prefix, _both(a.rest, b.rest, algebra), shortest, longest, counts, unique, repeats
    )
    needed = [array.item(index) for index in range(min(shortest, width + 1))]
    needed += (both(array.rest, c.term) for c in counts if c.min and c.start >= width)
    return None if any(map(algebra.has_no_value, needed)) else array


def array_complement(array: Array) -> Iterator[Array]:
    if array.min:
        yield Array(max=array.min - 1)
    if array.max is not None:
        yield Array(min=array.max + 1)
    for index, item in enumerate(array.prefix):
        if item is not ANYTHING:
            yield Array((ANYTHING,) * index + (negate(item),), min=index + 1)
    if array.rest is not ANYTHING:
        start = len(array.prefix)
        yield Array(min=start + 1, counts=(Count(negate(array.rest), start),))
    for count in array.counts:
        if count.min == 1:
            yield Array((ANYTHING,) * count.start, negate(count.term))
        elif count.min:
            yield Array(counts=(count._replace(min=0, max=count.min - 1),))
        if count.max is not None:
            yield Array(counts=(count._replace(min=count.max + 1, max=None),))
    if array.unique:
        yield Array(min=2, repeats=True)


def value_of(shape: Object, name: str, algebra: Algebra) -> Term:
    """A term for the member `name` that may be too strict, so that all its values are valid."""
    value = shape.properties.get(name, ANYTHING)
    for entry in shape.every:
        algebra.spend(1)
        if name not in entry.exempt and not algebra.admits(negate(entry.keys), name):
            value = both(value, entry.value)
    return value


def _necessary_value(shape: Object, name: str, algebra: Algebra) -> Term:
    """A term for the member `name` that may be too loose, so that it holds every valid value."""
    value = shape.properties.get(name, ANYTHING)
    for keys, exempt, limit, _ in shape.every:
        if name not in exempt and algebra.complete_form(keys) and algebra.admits(keys, name):
            value = both(value, limit)
    return value


def objects_are_disjoint(a: Object, b: Object, algebra: Algebra) -> bool:
    """Whether the two shapes plainly share no value."""
    required = {**a.required, **b.required}
    algebra.spend(len(required))
    most = least(a.max, b.max)
    if most is not None and max(a.min, b.min, len(required)) > most:
        return True
    doubtful = []
    for name in required:
        mine, theirs = _necessary_value(a, name, algebra), _necessary_value(b, name, algebra)
        value = both(mine, theirs)
        if value is NO_VALUE:
            return True
        settled = (name in a.required and value is mine) or (name in b.required and value is theirs)
        if not settled:
            doubtful.append(value)
    return any(map(algebra.has_no_value, doubtful))


def intersect_objects(a: Object, b: Object, algebra: Algebra) -> Object | None:
    """The intersection, which is `a` itself if `b` adds nothing."""
    if objects_are_disjoint(a, b, algebra):
        return None
    algebra.spend(len(b.properties) + (len(a.properties) + len(a.incidental)) // 8)
    properties = dict(a.properties)
    for name, value in b.properties.items():
        properties[name] = _both(properties[name], value, algebra) if name in properties else value
    incidental = [name for name in a.incidental if not _declares(b, name)]
    incidental += [name for name in b.incidental if not _declares(a, name)]
    shape = Object(
        properties,
        {**a.required, **b.required},
        tuple(dict.fromkeys(a.every + b.every)),
        tuple(dict.fromkeys(a.some + b.some)),
        max(a.min, b.min),
        least(a.max, b.max),
        a.lists_properties or b.lists_properties,
        frozenset(incidental),
    )
    return a if _constraints(shape) == _constraints(a) else shape


def object_complement(shape: Object) -> Iterator[Object]:
    """The ways to fail `shape`. Each assumes the earlier required keys, so that few overlap."""
    present: dict[str, None] = {}
    for name in shape.required:
        yield Object({name: NO_VALUE}, present, incidental=frozenset((*present, name)))
        present = {**present, name: None}
    names = frozenset(present)
    for name, value in shape.properties.items():
        if value is not ANYTHING:
            wrong = {name: negate(value)}
            yield Object(wrong, {**present, name: None}, incidental=names | {name})
    for keys, exempt, value, _ in shape.every:
        if value is not ANYTHING:
            yield Object(
                {}, present, some=(KeyRule(keys, exempt, negate(value)),), incidental=names
            )
    if shape.min:
        yield Object({}, {}, max=shape.min - 1)
    if shape.max is not None:
        yield Object({}, {}, min=shape.max + 1)


def _both(first: Term, second: Term, algebra: Algebra) -> Term:
    """`both`, charged for the comparison of the two terms' parts."""
    term = both(first, second)
    if isinstance(term, AllOf) and len(term.parts) > 8:
        algebra.spend(len(term.parts) // 8)
    return term


def _declares(shape: Object, name: str) -> bool:
    return (name in shape.properties or name in shape.required) and name not in shape.incidental


def _constraints(shape: Object) -> tuple[object, ...]:
    sizes = len(shape.required), len(shape.every), len(shape.some), len(shape.incidental)
    return sizes, shape.min, shape.max, shape.lists_properties, shape.properties
