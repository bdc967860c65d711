"""Which rows of a pass attend together.

One call attends for a *group* of rows, padded to a rectangle. Padding wastes work and each call has
a fixed cost, so rows are split into groups only where that saves more than a call costs. The number
of groups follows the spread of the rows' lengths, and not the number of rows.

A prefix that a group's rows share is read once for all of them, as in cascade attention. Here three
rows decode after one prompt, while a fourth reads a prompt of its own:

    pages seen            new tokens
    0 ... 499, 500, 503       1     \\
    0 ... 499, 501            1      > one group: 500 shared pages, and 3 by 2 of their own
    0 ... 499, 502, 504       1     /
    505 ... 904             400        another
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from formcast.backends.transformers.pool import Pages

FEW_TOKENS = 32
"""With more new tokens than this, a row's time goes in arithmetic and not in reading the cache."""


@dataclass(frozen=True, slots=True)
class Costs:
    """What attention costs on a device, in units of one number read from the cache."""

    call: float
    """One more group."""
    query: float
    """Multiplying a number that has been read by one more query."""
    most: float
    """The most for one group, which bounds the memory that it gathers."""
    block_tokens: int
    """A longer piece is cut, so that its early tokens are not multiplied by its late ones."""


CPU_COSTS = Costs(call=3e5, query=1 / 24, most=4e6, block_tokens=128)
# From 1 TB/s, 50 TFLOP/s and 10 µs an operator. These are not measured.
ACCELERATOR_COSTS = Costs(call=2e7, query=1 / 150, most=3e8, block_tokens=512)


class Block(NamedTuple):
    """`size` tokens of one row, from `place` in the pass on."""

    place: int
    size: int
    pages: Pages
    """All that any of the tokens sees. Their own pages come last."""


class Group(NamedTuple):
    blocks: Sequence[Block]
    shared: int
    """How many pages all the blocks start with, which every one of their tokens sees."""


@dataclass(frozen=True, slots=True)
class Planner:
    costs: Costs
    window: int | None
    width: int
    """The numbers in a page of one layer."""
    queries: int
    """The query heads for each key head."""

    def groups(self, blocks: Sequence[Block]) -> Iterator[Group]:
        sharing = [block for block in blocks if self._can_share(block)]
        others = [block for block in blocks if not self._can_share(block)]
        while family := self._best_family(sharing):
            yield from self._split(family)
            taken = {block.place for block in family.blocks}
            sharing = [block for block in sharing if block.place not in taken]
        if sharing or others:
            yield from self._split(Group(sharing + others, 0))

    def _can_share(self, block: Block) -> bool:
        hides_nothing = self.window is None or len(block.pages) < self.window
        return hides_nothing and block.size <= FEW_TOKENS

    def _best_family(self, blocks: Sequence[Block]) -> Group | None:
        """The blocks whose common prefix saves the most reading, if that is worth a call."""
        pasts = [block.pages[: -block.size] for block in blocks]
        if len(blocks) < 2 or sum(map(len, pasts)) * self.width <= self.costs.call:
            return None
        # Rows that hold one page hold the same pages before it.
        pages = np.concatenate(pasts)
        lengths = np.concatenate([np.arange(1, len(past) + 1) for past in pasts])
        saved = (np.bincount(pages)[pages] - 1) * lengths
        best = saved.argmax()
        if saved[best] * self.width <= self.costs.call:
            return None
        shared = int(lengths[best])
        holds = (pages[best] in past[shared - 1 : shared] for past in pasts)
        return Group(list(compress(blocks, holds)), shared)

    def _split(self, group: Group) -> Iterator[Group]:
        """Cuts the group in two, by new tokens or by length, for as long as that is cheaper."""
        blocks, shared = group
        shapes = np.array([(block.size, len(block.pages) - shared) for block in blocks])
        whole = self._cost(len(blocks), *shapes.max(axis=0), shared)
        if len(blocks) == 1 or whole <= 2 * self.costs.call:
            yield group
            return
        cost, cut, order = min(
            self._best_cut(shapes, np.argsort(column).tolist(), shared) for column in shapes.T
        )
        if cost >= whole:
            if whole <= self.costs.most:
                yield group
                return
            cut = len(blocks) // 2
        for part in (order[:cut], order[cut:]):
            yield from self._split(Group([blocks[at] for at in part], shared))

    def _best_cut(
        self, shapes: Pages, order: list[int], shared: int
    ) -> tuple[float, int, list[int]]:
        counts = np.arange(1, len(order))
        firsts, lasts = (
            self._cost(counts, *np.maximum.accumulate(rows[:-1]).T, shared)
            for rows in (shapes[order], shapes[order[::-1]])
        )
        totals = firsts + lasts[::-1]
        return totals.min(), int(totals.argmin()) + 1, order

    def _cost(self, rows: Any, size: Any, length: Any, shared: int) -> Any:
        """Of `rows` blocks, padded to `size` tokens and `length` pages of their own."""
        reading = shared + rows * length
        multiplying = rows * size * self.queries * (shared + length) * self.costs.query
        return self.costs.call + self.width * (reading + multiplying)
