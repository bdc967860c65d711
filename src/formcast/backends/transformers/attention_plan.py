"""Which rows of a pass attend together.

One call attends for a *group* of rows, padded to a rectangle. Padding wastes work and each call has
a fixed cost, so rows are split into groups only where that saves more than a call costs. The number
of groups follows the spread of the rows' lengths, and not the number of rows.

A prefix that several rows share is taken off them first, and read once for all their tokens, as in
cascade attention. Here three rows decode after one prompt, while a fourth reads its own prompt:

    pages seen            new tokens
    0 ... 499, 500, 503       1     \\
    0 ... 499, 501            1      > a prefix of 500 pages, and a group of 3 rows by 2 pages
    0 ... 499, 502, 504       1     /
    505 ... 904             400        a group of its own
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from math import ceil
from typing import Any, NamedTuple, TypeAlias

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


CPU_COSTS = Costs(call=3e5, query=1 / 12, most=4e6, block_tokens=128)
# From 1 TB/s, 50 TFLOP/s and 10 µs an operator. These are not measured.
ACCELERATOR_COSTS = Costs(call=4e7, query=1 / 150, most=3e8, block_tokens=512)


class Block(NamedTuple):
    """`size` tokens of one row, from `place` in the pass on."""

    place: int
    size: int
    pages: Pages
    """All that any of the tokens sees. Their own pages come last."""


class Prefix(NamedTuple):
    """Pages that every token of `blocks` sees."""

    blocks: Sequence[Block]
    pages: Pages


Group: TypeAlias = Sequence[Block]


class Plan(NamedTuple):
    prefixes: Sequence[Prefix]
    partial: Sequence[Group]
    """The groups whose blocks have had a prefix taken off their pages."""
    whole: Sequence[Group]


@dataclass(frozen=True, slots=True)
class Planner:
    costs: Costs
    window: int | None
    width: int
    """The numbers in a page of one layer."""
    queries: int
    """The query heads for each key head."""

    def plan(self, blocks: Sequence[Block]) -> Plan:
        sharing = {block.place: block for block in blocks if self._can_share(block)}
        prefixes: list[Prefix] = []
        shortened = set()
        while prefix := self._best_prefix(list(sharing.values())):
            prefixes += self._bounded(prefix)
            for block in prefix.blocks:
                sharing[block.place] = block._replace(pages=block.pages[len(prefix.pages) :])
                shortened.add(block.place)
        partial = [sharing[place] for place in sorted(shortened)]
        whole = [block for block in blocks if block.place not in shortened]
        return Plan(prefixes, list(self._groups(partial)), list(self._groups(whole)))

    def _can_share(self, block: Block) -> bool:
        hides_nothing = self.window is None or len(block.pages) < self.window
        return hides_nothing and block.size <= FEW_TOKENS

    def _best_prefix(self, blocks: Sequence[Block]) -> Prefix | None:
        """The one that saves the most reading, if that pays for its call."""
        pasts = [block.pages[: -block.size] for block in blocks]
        least = self.costs.call / self.width
        if len(blocks) < 2 or sum(map(len, pasts)) <= least:
            return None
        # Rows that hold one page hold the same pages before it.
        pages = np.concatenate(pasts)
        lengths = np.concatenate([np.arange(1, len(past) + 1) for past in pasts])
        saved = (np.bincount(pages)[pages] - 1) * lengths
        best = saved.argmax()
        if saved[best] <= least:
            return None
        length = lengths[best]
        readers = list(
            compress(blocks, (pages[best] in past[length - 1 : length] for past in pasts))
        )
        return Prefix(readers, readers[0].pages[:length])

    def _bounded(self, prefix: Prefix) -> Iterator[Prefix]:
        """The prefix in as many calls as keep its scores within bounds."""
        blocks, pages = prefix
        scoring = sum(block.size for block in blocks) * self.queries * self.costs.query
        calls = min(len(blocks), ceil(scoring * len(pages) * self.width / self.costs.most))
        return (Prefix(blocks[first::calls], pages) for first in range(calls))

    def _groups(self, blocks: Group) -> Iterator[Group]:
        """Cuts the blocks in two, by new tokens or by length, for as long as that is cheaper."""
        if not blocks:
            return
        shapes = np.array([(block.size, len(block.pages)) for block in blocks])
        together = self._cost(len(blocks), *shapes.max(axis=0))
        if len(blocks) == 1 or together <= 2 * self.costs.call:
            yield blocks
            return
        apart, cut, order = min(
            self._best_cut(shapes, np.argsort(key).tolist()) for key in shapes.T
        )
        if apart >= together:
            if together <= self.costs.most:
                yield blocks
                return
            cut = len(blocks) // 2
        for part in (order[:cut], order[cut:]):
            yield from self._groups([blocks[at] for at in part])

    def _best_cut(self, shapes: Pages, order: list[int]) -> tuple[float, int, list[int]]:
        """The least cost of two groups, how many of `order` are in the first, and `order`."""
        counts = np.arange(1, len(order))
        firsts, lasts = (
            self._cost(counts, *np.maximum.accumulate(rows[:-1]).T)
            for rows in (shapes[order], shapes[order[::-1]])
        )
        totals = firsts + lasts[::-1]
        return totals.min(), int(totals.argmin()) + 1, order

    def _cost(self, rows: Any, size: Any, length: Any) -> Any:
        """Of `rows` blocks, padded to `size` tokens and `length` pages. Each may be an array."""
        for_each_number = 1 + size * self.queries * self.costs.query
        return self.costs.call + rows * length * self.width * for_each_number
