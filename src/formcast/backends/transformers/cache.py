"""The paged cache: each slot's tokens, and the pages that hold what the model made of them.

There is a pool for the layers of each window size, so that a sliding window can free what full
attention still needs, and one for recurrent states. Where the pages cannot go back to an earlier
length, the slot gives them all up, and its tokens are computed again when it is next extended.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import torch

from formcast.backends.protocol import Media, Slot
from formcast.backends.transformers.media import before
from formcast.backends.transformers.pool import FREED, Pool

# A sliding window keeps this many tokens more than it sees, so that a slot can go back that far.
_REWIND_TOKENS = 128


@dataclass(slots=True)
class SlotState:
    tokens: list[int] = field(default_factory=list)
    media: tuple[Media, ...] = ()
    cached: int = 0
    """How many of `tokens` the pages hold."""
    prompt_end: int | None = None
    """The length at which the slot first gave logits. Later prompts fork near there."""


class PagedCache:
    def __init__(self, dtype: torch.dtype | None = None) -> None:
        self.dtype = dtype
        """The dtype of the cached keys and values, if it differs from the model's."""
        self.texts: dict[Slot, SlotState] = {}
        self.attention: dict[int | None, Pool] = defaultdict(lambda: Pool(axis=1))
        """By the size of the window, if any: keys and values as (head, page, dim)."""
        self.states = Pool(axis=0)
        """A slot holds one page here, or none."""
        self._names = count()

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for pool in self._pools() for tensor in pool.tensors.values())

    def token_bytes(self) -> Counter[torch.device]:
        """What a token takes on each device. Known once the model has run."""
        sizes: Counter[torch.device] = Counter()
        for pool in self.attention.values():
            for tensor in pool.tensors.values():
                heads, _, dim = tensor.shape
                sizes[tensor.device] += heads * dim * tensor.itemsize
        return sizes

    def state_bytes(self) -> Counter[torch.device]:
        """What a slot's recurrent states take on each device."""
        sizes: Counter[torch.device] = Counter()
        for tensor in self.states.tensors.values():
            sizes[tensor.device] += math.prod(tensor.shape[1:]) * tensor.itemsize
        return sizes

    def open(self) -> Slot:
        slot = next(self._names)
        self.texts[slot] = SlotState()
        return slot

    def fork(self, slot: Slot, length: int) -> Slot:
        parent, child = self.texts[slot], next(self._names)
        cached = self._resumable(slot, length)
        self.texts[child] = SlotState(parent.tokens[:length], before(length, parent.media), cached)
        if cached:
            for pool in self._pools():
                pool.share(slot, child, cached)
        return child

    def truncate(self, slot: Slot, length: int) -> None:
        text = self.texts[slot]
        self.uncache(slot, self._resumable(slot, length))
        del text.tokens[length:]
        text.media = before(length, text.media)

    def drop(self, slot: Slot) -> None:
        self.uncache(slot, 0)
        del self.texts[slot]
        for pool in self._pools():
            pool.shrink()

    def uncache(self, slot: Slot, length: int) -> None:
        """Frees the pages of all but the slot's first `length` tokens."""
        text = self.texts[slot]
        text.cached = length
        if text.prompt_end is not None:
            text.prompt_end = min(text.prompt_end, length) or None
        for pool in self._pools():
            pool.truncate(slot, length)

    def clear(self) -> None:
        """Frees every page. The slots keep their tokens, to be computed again."""
        for slot in self.texts:
            self.uncache(slot, 0)
        for pool in self._pools():
            pool.tensors.clear()

    def advance(self, slot: Slot, length: int) -> None:
        """Notes that a pass has taken the slot to `length`, and frees what has left its windows.

        Two spans are kept for later prompts to fork from: what a prompt shares with other slots,
        and the window at its end.
        """
        text = self.texts[slot]
        text.cached = length
        for window, pool in self.attention.items():
            if window is None or (oldest := length - window - _REWIND_TOKENS) <= 0:
                continue
            if text.prompt_end is None:
                pool.release(slot, np.flatnonzero(~pool.is_shared(pool.tables[slot][:oldest])))
            else:
                pool.release(slot, slice(text.prompt_end, oldest))

    def _resumable(self, slot: Slot, length: int) -> int:
        """How many of the slot's first `length` tokens need not be computed again."""
        cached = self.texts[slot].cached
        if length >= cached:
            return cached
        if self.states.tensors:
            return 0
        for window, pool in self.attention.items():
            if window and FREED in pool.tables[slot][max(0, length + 1 - window) : length]:
                return 0
        return length

    def _pools(self) -> Iterator[Pool]:
        yield from self.attention.values()
        yield self.states
