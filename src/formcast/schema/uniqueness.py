"""Lowers `uniqueItems`, and its negation.

The kernel's `Members` node enforces uniqueness among items of one schema. Items with schemas of
their own, as in `prefixItems`, are made distinct here, by giving them disjoint sets of values.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice, product
from typing import TYPE_CHECKING, Any

from formcast.ir.builders import either
from formcast.ir.nodes import Concat, Members, Node
from formcast.schema.algebra import Algebra
from formcast.schema.containers import intersect_arrays, value_of
from formcast.schema.shapes import ANY_STRING, Array, Object, Shape, constants, least
from formcast.schema.spelling import counts
from formcast.schema.terms import ANYTHING, NO_VALUE, Term, all_of, both, negate

if TYPE_CHECKING:
    from formcast.schema.lower import Lowering

_MAX_CASES = 128
_SAMPLES: tuple[Any, ...] = (None, True, 0, 1, "", "a", [], {})


def lower(shape: Array, lowering: Lowering) -> list[Node]:
    marks = lowering.punctuation
    if shape.prefix or shape.counts:
        bodies = _Mixed(shape, lowering).bodies()
    else:
        bodies = [_run(shape.rest, max(shape.min, 1), shape.max, lowering)]
    options: list[Node] = [Concat((body, marks.close_array)) for body in bodies]
    if not shape.min and not any(count.min for count in shape.counts):
        options.append(b"]")
    return [Concat((marks.open_array, either(options)))]


def with_repeats(shape: Array, lowering: Lowering) -> Iterator[Array]:
    """Shapes that hold the same constant in two places."""
    algebra = lowering.algebra
    width = least(max(len(shape.prefix), 2), shape.max) or 0
    exact, found = width == shape.max, 0
    for first, second in combinations(range(width), 2):
        algebra.spend(width)
        values = _singletons(both(shape.item(first), shape.item(second)), algebra)
        exact = exact and values is not None
        for value in [constants([s]) for s in _SAMPLES] if values is None else values:
            places = tuple(value if i in (first, second) else ANYTHING for i in range(second + 1))
            variant = intersect_arrays(
                replace(shape, repeats=False), Array(places, min=second + 1), algebra
            )
            if variant is not None and (found := found + 1) <= _MAX_CASES:
                yield variant
    if not exact or found > _MAX_CASES:
        lowering.note("two items must be equal; only a few constants are generated for them")


def _run(
    item: Term,
    fewest: int,
    most: int | None,
    lowering: Lowering,
    opening: Node = b"",
    once: tuple[Term, ...] = (),
) -> Node:
    """Different values of `item`, and among them one value of each term in `once`."""
    inner = lowering.comparing()
    return Members(
        tuple(map(inner.node, once)),
        tuple(range(len(once))),
        ((inner.node(item), b""),),
        opening,
        lowering.punctuation.comma,
        *counts(fewest, most),
        ordered=False,
        json_keys=True,
        open_ended=lowering.algebra.form(item) == (ANY_STRING,),
    )


class _Mixed:
    """`uniqueItems` beside `prefixItems` or `contains`."""

    def __init__(self, shape: Array, lowering: Lowering) -> None:
        self._shape, self._lowering, self._algebra = shape, lowering, lowering.algebra
        self._exact = True

    def bodies(self) -> list[Node]:
        """The ways to write one item or more."""
        bodies = list(self._counted() if self._shape.counts else self._placed())
        if not self._exact:
            other = "contains" if self._shape.counts else "prefixItems"
            self._lowering.note(f"uniqueItems beside {other}: some mixes of items are left out")
            bodies += self._alike()
        return bodies

    def _alike(self) -> Iterator[Node]:
        """Arrays in which every item satisfies the schemas of all positions."""
        shape = self._shape
        fewest, most = max(1, shape.min, *(c.start + c.min for c in shape.counts)), shape.max
        for count in shape.counts:
            most = least(most, count.max)
        items = [*shape.prefix, *(count.term for count in shape.counts)]
        if most is None or most > len(shape.prefix):
            items.append(shape.rest)
        if most is None or fewest <= most:
            yield _run(all_of(items), fewest, most, self._lowering)

    def _counted(self) -> Iterator[Node]:
        """Arrays with exactly one item for each `contains`."""
        shape = self._shape
        if shape.prefix or any(c.start or c.min > 1 or c.max == 0 for c in shape.counts):
            self._exact = False
            return
        others = [negate(count.term) for count in shape.counts]
        once = []
        for index, count in enumerate(shape.counts):
            self._algebra.spend(len(others) ** 2)
            item = both(shape.rest, count.term)
            alone = all_of((item, *others[:index], *others[index + 1 :]))
            values = _singletons(item, self._algebra)
            single = count.max == 1 or (values is not None and len(values) <= 1)
            apart = all(
                self._algebra.has_no_value(both(item, c.term)) for c in shape.counts[:index]
            )
            self._exact = self._exact and single and apart and count.min == 1
            once.append(alone)
        if shape.max is None or len(once) <= shape.max:
            rest = all_of((shape.rest, *others))
            yield _run(rest, shape.min, shape.max, self._lowering, once=tuple(once))

    def _apart(self, item: Term, earlier: tuple[Term, ...]) -> Term:
        clashing = (term for term in earlier if not self._algebra.has_no_value(both(item, term)))
        return all_of((item, *map(negate, clashing)))

    def _placed(self) -> Iterator[Node]:
        shape, lowering, algebra = self._shape, self._lowering, self._algebra
        comma, inner = lowering.punctuation.comma, lowering.comparing()
        width = least(len(shape.prefix), shape.max) or 0
        starts: list[tuple[Term, ...]] = [()]
        for index, item in enumerate(shape.prefix[:width]):
            values = _singletons(item, algebra)
            if values is None or len(values) * len(starts) > _MAX_CASES:
                values = [item]
                later = (
                    *shape.prefix[index + 1 : width],
                    shape.rest if width != shape.max else NO_VALUE,
                )
                algebra.spend(len(later))
                if not all(algebra.has_no_value(both(item, other)) for other in later):
                    self._exact = False
            algebra.spend(len(starts) * len(values) * (index + 1))
            fresh = ((start, self._apart(v, start)) for start in starts for v in values)
            starts = [(*start, value) for start, value in fresh if not algebra.has_no_value(value)]
            for start in starts:
                parts = [part for term in start for part in (comma, inner.node(term))][1:]
                if len(start) == width != shape.max:
                    rest = self._apart(shape.rest, start)
                    most = shape.max and shape.max - width
                    parts.append(_run(rest, max(shape.min - width, 0), most, lowering, comma))
                elif len(start) < shape.min:
                    continue
                yield Concat(tuple(parts))


def _singletons(term: Term, algebra: Algebra) -> list[Term] | None:
    """A term for each value of `term`, if it has only a few."""
    values = _values(term, algebra, 8)
    return None if values is None else [both(term, constants([value])) for value in values]


def _values(term: Term, algebra: Algebra, depth: int) -> list[Any] | None:
    """A short list that holds all the values of `term`, if there is one."""
    form = algebra.complete_form(term) if depth else None
    if form is None:
        return None
    found: list[Any] = []
    for shape in form:
        algebra.spend(4)
        values = _shape_values(shape, algebra, depth - 1)
        if values is None or len(found) + len(values) > _MAX_CASES:
            return None
        found += values
    return found


def _shape_values(shape: Shape, algebra: Algebra, depth: int) -> list[Any] | None:
    if isinstance(shape, Array):
        if shape.min != shape.max or shape.min > _MAX_CASES:
            return None
        parts = [shape.item(index) for index in range(shape.min)]
    elif isinstance(shape, Object):
        closed = (e for e in shape.every if e.keys is ANYTHING and e.value is NO_VALUE)
        full = shape.max == len(shape.required)
        if not full and not any(entry.exempt <= shape.required.keys() for entry in closed):
            return None
        parts = [value_of(shape, name, algebra) for name in shape.required]
    else:
        return None if shape.values is None else list(shape.values)
    columns = []
    for part in parts:
        if (column := _values(part, algebra, depth)) is None:
            return None
        columns.append(column)
    rows = islice(product(*columns), _MAX_CASES + 1)
    if isinstance(shape, Array):
        return [list(row) for row in rows]
    return [dict(zip(shape.required, row, strict=True)) for row in rows]
