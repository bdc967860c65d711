"""Keys and values for each slot: written in place, and shared by forks as far as they agree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count

import torch

from formcast.backends.protocol import Slot

# Room that is never written to still ends up resident, as the allocator hands it out again.
_SPARE_TOKENS = 16
# Each store that a row reads from costs it a little at every step, so few tokens are just copied.
_FEWEST_SHARED = 96
_MOST_BASES = 3
# Forks that part within a few tokens of each other get the same base, and read it together.
_BASE_GRAIN = 16


class Store:
    """Room for the tokens from `start` up to `end`. Those before them are in `base`."""

    __slots__ = ("base", "end", "holders", "layers", "start")

    def __init__(self, base: Store | None = None, start: int = 0) -> None:
        self.base = base
        self.start = self.end = start
        self.layers: list[tuple[torch.Tensor, ...]] = []
        """Each layer's keys and values, as (head, token, dim)."""
        self.holders: dict[Slot | Store, int] = {}
        """The slots that end here and the stores based on this one, each with its length."""
        if base is not None:
            base.holders[self] = start

    def bases(self) -> Iterator[tuple[Store, int]]:
        """The stores under this one, the first first, each with how many tokens it gives."""
        if self.base is not None:
            yield from self.base.bases()
            yield self.base, self.start - self.base.start

    def layer(self, index: int, *like: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Made on first use: layers differ in shape, and in device where a model is sharded.
        if index == len(self.layers):
            self.layers.append(tuple(_room(tensor, self.end - self.start) for tensor in like))
        return self.layers[index]

    def take(self, source: Store, length: int, end: int) -> None:
        """Moves to new room up to `end`, filled from `source` up to `length`."""

        def moved(old: torch.Tensor) -> torch.Tensor:
            new = _room(old, end - self.start)
            new[:, : length - self.start] = old[
                :, self.start - source.start : length - source.start
            ]
            return new

        self.layers = [tuple(map(moved, layer)) for layer in source.layers]
        self.end = end


class Cache:
    def __init__(self) -> None:
        self._stores: dict[Slot, Store] = {}
        self._names = count()

    @property
    def nbytes(self) -> int:
        stores = set(self._stores.values())
        stores |= {base for store in stores for base, _ in store.bases()}
        return sum(part.nbytes for store in stores for layer in store.layers for part in layer)

    def length(self, slot: Slot) -> int:
        return self._stores[slot].holders[slot]

    def open(self) -> Slot:
        slot = next(self._names)
        self._seat(slot, Store(), 0)
        return slot

    def fork(self, slot: Slot, length: int) -> Slot:
        child = next(self._names)
        self._seat(child, self._stores[slot], min(length, self.length(slot)))
        return child

    def truncate(self, slot: Slot, length: int) -> None:
        self._seat(slot, self._stores[slot], min(length, self.length(slot)))

    def drop(self, slot: Slot) -> None:
        store = self._stores.pop(slot)
        del store.holders[slot]
        _trim(store)

    def grow(self, slot: Slot, tokens: int) -> Store:
        """Lengthens `slot`, and gives the store in which the caller must fill its new places."""
        store = self._stores[slot]
        length = store.holders[slot]
        needed = length + tokens
        if max(store.holders.values()) > length:
            # The places after this slot's tokens are another's.
            shared, store = store, _branch(store, length)
            store.take(shared, length, _end_for(store, needed))
        elif needed > store.end:
            store.take(store, length, _end_for(store, needed))
        self._seat(slot, store, needed)
        return store

    def restore(self, lengths: Mapping[Slot, int]) -> None:
        """Takes back a `grow` whose places were not all filled."""
        for slot, length in lengths.items():
            self._stores[slot].holders[slot] = length

    def _seat(self, slot: Slot, store: Store, length: int) -> None:
        while store.base is not None and length <= store.start:
            store = store.base
        left = self._stores.get(slot)
        self._stores[slot] = store
        store.holders[slot] = length
        if left is not None:
            if left is not store:
                del left.holders[slot]
            _trim(left)


def _branch(store: Store, length: int) -> Store:
    """An empty store for a text that parts from `store`'s after `length` tokens."""
    if length - store.start >= _FEWEST_SHARED and len(list(store.bases())) < _MOST_BASES:
        return Store(store, length - length % _BASE_GRAIN)
    return Store(store.base, store.start)


def _trim(store: Store) -> None:
    """Lets go of what no slot needs, so that a short fork does not keep a long text's room."""
    while not store.holders and store.base is not None:
        del store.base.holders[store]
        store = store.base
    if store.holders:
        length = max(store.holders.values())
        end = _end_for(store, length)
        if store.end - store.start > 2 * (end - store.start):
            store.take(store, length, end)


def _end_for(store: Store, length: int) -> int:
    # Growing by a ratio keeps the copying to a constant cost for each token.
    return length + (length - store.start) // 4 + _SPARE_TOKENS


def _room(like: torch.Tensor, tokens: int) -> torch.Tensor:
    return like.new_empty(like.shape[0], tokens, like.shape[2])
