"""Lowers array shapes to nodes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, TypeAlias

from formcast.ir.builders import either, optional
from formcast.ir.nodes import Choice, Concat, Node, Repeat, Rule
from formcast.schema import uniqueness
from formcast.schema.shapes import Array, Count, least
from formcast.schema.spelling import counts
from formcast.schema.terms import ANYTHING, NO_VALUE, Term, all_of, negate

if TYPE_CHECKING:
    from formcast.schema.lower import Lowering

_MAX_COUNTED = 256
"""Beside `contains`, each length needs its own rules, so `maxItems` is narrowed to this."""

_State: TypeAlias = tuple[int, tuple[int, ...]]
"""How many items there are so far, and how many of them each `Count` has matched."""


def lower(shape: Array, lowering: Lowering) -> list[Node]:
    """Nodes whose union is the arrays of `shape`."""
    if shape.rest is NO_VALUE:
        longest = least(shape.max, len(shape.prefix))
        shape = Array(
            shape.prefix, ANYTHING, shape.min, longest, shape.counts, shape.unique, shape.repeats
        )
    if shape.max is not None and shape.min > shape.max:
        return []
    if shape.repeats:
        variants = uniqueness.with_repeats(shape, lowering)
        return [node for variant in variants for node in lower(variant, lowering)]
    if shape.unique and (shape.max is None or shape.max > 1):
        return uniqueness.lower(shape, lowering)
    marks = lowering.punctuation
    if shape.counts:
        return [Concat((marks.open_array, _Counter(shape, lowering).start()))]
    options: list[Node] = [] if shape.min else [b"]"]
    if shape.max != 0:
        options.append(
            Concat((lowering.node(shape.item(0)), _later(shape, lowering), marks.close_array))
        )
    return [Concat((marks.open_array, either(options)))]


def _later(shape: Array, lowering: Lowering) -> Node:
    """The items after the first, each with its comma."""
    comma = lowering.punctuation.comma
    fixed = max(least(len(shape.prefix), shape.max) or 0, 1)
    lowering.algebra.spend(fixed)
    node: Node = b""
    if shape.max != fixed:
        more = counts(max(shape.min - fixed, 0), shape.max and shape.max - fixed)
        node = Repeat(Concat((comma, lowering.node(shape.rest))), *more)
    for index in range(fixed - 1, 0, -1):
        node = Concat((comma, lowering.node(shape.prefix[index]), node))
        if index >= shape.min:
            node = optional(node)
    return node


class _Counter:
    """Lowers `contains` as an automaton: one rule for each length and count of matches so far."""

    def __init__(self, shape: Array, lowering: Lowering) -> None:
        self._shape, self._lowering = shape, lowering
        self._horizon = max(1, len(shape.prefix), shape.min, *(c.start for c in shape.counts))
        self._longest = shape.max
        enough = max(_MAX_COUNTED, self._horizon + sum(count.min for count in shape.counts))
        if shape.max is not None and shape.max > enough:
            lowering.note(f"beside contains, at most {enough} items are generated")
            self._longest = enough
        self._rules: dict[_State, Rule] = {}
        self._waiting: list[_State] = []

    def start(self) -> Node:
        """All that follows the opening bracket."""
        shape, marks = self._shape, self._lowering.punctuation
        first = self._rule((0, (0,) * len(shape.counts)))
        while self._waiting:
            length, found = state = self._waiting.pop()
            options: list[Node] = []
            if length >= shape.min and all(
                n >= c.min for n, c in zip(found, shape.counts, strict=True)
            ):
                options.append(marks.close_array if length else b"]")
            for item, after in self._steps(length, found) if length != self._longest else ():
                comma = marks.comma if length else b""
                options.append(Concat((comma, self._lowering.node(item), self._rule(after))))
            self._rules[state].body = Choice(tuple(options))
        return first

    def _rule(self, state: _State) -> Rule:
        if state not in self._rules:
            self._rules[state] = Rule("items")
            self._waiting.append(state)
        return self._rules[state]

    def _steps(self, length: int, found: tuple[int, ...]) -> Iterator[tuple[Term, _State]]:
        algebra = self._lowering.algebra
        after = length + 1 if self._longest is not None else min(length + 1, self._horizon)
        choices = [_outcomes(c, length, n) for c, n in zip(self._shape.counts, found, strict=True)]
        for outcome in product(*choices):
            algebra.spend(24 + len(outcome) ** 2)
            item = all_of((self._shape.item(length), *(term for term, _ in outcome)))
            if not algebra.has_no_value(item):
                yield item, (after, tuple(total for _, total in outcome))


def _outcomes(count: Count, index: int, found: int) -> list[tuple[Term, int]]:
    """What the item at `index` may be, and the count after it."""
    if index < count.start or (count.max is None and found >= count.min):
        return [(ANYTHING, found)]
    if count.max is None:
        # With no upper limit, it does no harm to leave a match uncounted.
        return [(count.term, found + 1), (ANYTHING, found)]
    other = (negate(count.term), found)
    return [(count.term, found + 1), other] if found < count.max else [other]
