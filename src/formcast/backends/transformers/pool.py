"""A pool of pages with reference counts, and each slot's table of the pages that it holds.

A page is one place in each of the pool's tensors: a token's keys and values in every layer, or a
row's recurrent states. As a page holds one token, a fork shares exactly what it has in common with
its parent, and nothing is copied when either goes on:

    slot 1   "The sky is blue"   [0, 1, 2, 3]
    slot 2   "The sky was"       [0, 1, 4]         holders of each page: [2, 2, 1, 1, 1]

The tables are on the host. The tensors grow and shrink with use, so no memory is set aside.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from formcast.backends.protocol import Slot

Pages: TypeAlias = NDArray[np.int64]

FREED = -1
"""In a table, a page that has been given back although later ones are held."""
GROWTH = 1.5
"""Growing by a ratio keeps the copying to a constant cost for each page."""


class Pool:
    def __init__(self, axis: int) -> None:
        self.tables: dict[Slot, Pages] = defaultdict(lambda: np.empty(0, np.int64))
        self.tensors: dict[Hashable, Tensor] = {}
        """Each has its pages along `axis`. They differ in shape, and in device if sharded."""
        self._axis = axis
        self._holders = np.empty(0, np.int32)

    @property
    def capacity(self) -> int:
        return len(self._holders)

    def tensor(self, name: Hashable, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The tensor `name`, with room for every page. A new one is shaped after `like`."""
        old = self.tensors.get(name)
        if old is not None and old.shape[self._axis] == self.capacity:
            return old
        shape = list(like.shape)
        shape[self._axis] = self.capacity
        new = like.new_empty(shape, dtype=dtype) if old is None else old.new_empty(shape)
        if old is not None:
            new.narrow(self._axis, 0, old.shape[self._axis]).copy_(old)
        self.tensors[name] = new
        return new

    def append(self, slots: Sequence[Slot], counts: Sequence[int]) -> Pages:
        """Gives each slot so many more pages, for the caller to fill. Returns them end to end."""
        needed = sum(counts)
        free = np.flatnonzero(self._holders == 0)
        if len(free) < needed:
            capacity = int((self.capacity - len(free) + needed) * GROWTH)
            self._holders = np.pad(self._holders, (0, capacity - self.capacity))
            free = np.flatnonzero(self._holders == 0)
        pages = free[:needed]
        self._holders[pages] = 1
        place = 0
        for slot, count in zip(slots, counts, strict=True):
            self.tables[slot] = np.concatenate((self.tables[slot], pages[place : place + count]))
            place += count
        return pages

    def share(self, slot: Slot, child: Slot, length: int) -> None:
        """Gives `child` the first `length` pages of `slot`."""
        table = self.tables[child] = self.tables[slot][:length].copy()
        self._holders[table[table != FREED]] += 1

    def copy(self, sources: Pages, targets: Pages) -> None:
        moves = torch.from_numpy(np.stack((sources, targets)))
        for name, old in list(self.tensors.items()):
            moves = moves.to(old.device)
            pages = self.tensor(name, old).movedim(self._axis, 0)
            pages[moves[1]] = pages[moves[0]]

    def is_shared(self, pages: Pages) -> NDArray[np.bool_]:
        return self._holders[pages] > 1

    def release(self, slot: Slot, places: slice | Pages) -> None:
        """Gives back the pages at `places` of the slot's table."""
        table = self.tables[slot]
        pages = table[places]
        self._holders[pages[pages != FREED]] -= 1
        table[places] = FREED

    def truncate(self, slot: Slot, length: int) -> None:
        self.release(slot, slice(length, None))
        if length:
            self.tables[slot] = self.tables[slot][:length]
        else:
            del self.tables[slot]

    def shrink(self) -> None:
        """If most of the pool is free, moves the rest to smaller tensors, and renumbers it."""
        if 4 * np.count_nonzero(self._holders) >= self.capacity:
            return
        held = np.flatnonzero(self._holders)
        kept = torch.from_numpy(held)
        with torch.inference_mode():
            # The tensors of layers that the last passes did not reach have yet to grow.
            tensors = {
                name: self.tensor(name, old).index_select(self._axis, kept.to(old.device))
                for name, old in list(self.tensors.items())
            }
        # The extra last entry maps FREED, which is -1, to itself.
        numbers = np.full(self.capacity + 1, FREED)
        numbers[held] = np.arange(len(held))
        self.tables.update({slot: numbers[table] for slot, table in self.tables.items()})
        self.tensors, self._holders = tensors, self._holders[held]
