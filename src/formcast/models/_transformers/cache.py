"""Keys and values for each slot: written in place, and shared by forks until they differ."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

import torch

from formcast.models.backend import Slot

_SPARE_TOKENS = 128


class Store:
    """Room for `capacity` tokens. Each of `lengths`' slots holds that many of the first ones."""

    __slots__ = ("capacity", "layers", "lengths")

    def __init__(self) -> None:
        self.capacity = 0
        self.layers: list[tuple[torch.Tensor, ...]] = []
        """Each layer's keys and values, as (head, token, dim)."""
        self.lengths: dict[Slot, int] = {}

    def layer(self, index: int, *like: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Made on first use: layers differ in shape, and in device where a model is sharded.
        if index == len(self.layers):
            self.layers.append(tuple(_room(tensor, self.capacity) for tensor in like))
        return self.layers[index]

    def take(self, source: Store, length: int, capacity: int) -> None:
        """Moves to new room for `capacity` tokens, which starts with `length` of `source`'s."""

        def moved(old: torch.Tensor) -> torch.Tensor:
            new = _room(old, capacity)
            new[:, :length] = old[:, :length]
            return new

        self.layers = [tuple(map(moved, layer)) for layer in source.layers]
        self.capacity = capacity


def _room(like: torch.Tensor, capacity: int) -> torch.Tensor:
    return like.new_empty(like.shape[0], capacity, like.shape[2])


class Cache:
    def __init__(self, context_length: int) -> None:
        self._context_length = context_length
        self._stores: dict[Slot, Store] = {}
        self._names = count()

    @property
    def nbytes(self) -> int:
        stores = set(self._stores.values())
        return sum(part.nbytes for store in stores for layer in store.layers for part in layer)

    def length(self, slot: Slot) -> int:
        return self._stores[slot].lengths[slot]

    def open(self) -> Slot:
        return self._join(Store(), 0)

    def fork(self, slot: Slot, length: int) -> Slot:
        return self._join(self._stores[slot], min(length, self.length(slot)))

    def truncate(self, slot: Slot, length: int) -> None:
        store = self._stores[slot]
        store.lengths[slot] = min(length, store.lengths[slot])
        self._trim(store)

    def drop(self, slot: Slot) -> None:
        store = self._stores.pop(slot)
        del store.lengths[slot]
        self._trim(store)

    def grow(self, slot: Slot, tokens: int) -> Store:
        """Lengthens `slot`, and gives the store in which the caller must fill its new places."""
        store = self._stores[slot]
        length = store.lengths[slot]
        needed = length + tokens
        if max(store.lengths.values()) > length:
            # The places after this slot's tokens are another's.
            shared, store = store, Store()
            store.take(shared, length, self._room_for(needed))
            del shared.lengths[slot]
            self._stores[slot] = store
        elif needed > store.capacity:
            store.take(store, length, self._room_for(needed))
        store.lengths[slot] = needed
        return store

    def restore(self, lengths: Mapping[Slot, int]) -> None:
        """Takes back a `grow` whose places were not all filled."""
        for slot, length in lengths.items():
            self._stores[slot].lengths[slot] = length

    def _join(self, store: Store, length: int) -> Slot:
        slot = next(self._names)
        self._stores[slot] = store
        store.lengths[slot] = length
        return slot

    def _trim(self, store: Store) -> None:
        """Keeps a short fork from holding on to all the room of a long text."""
        if store.lengths:
            length = max(store.lengths.values())
            if store.capacity > 2 * self._room_for(length):
                store.take(store, length, self._room_for(length))

    def _room_for(self, tokens: int) -> int:
        # Growing by a ratio keeps the copying to a constant cost for each token.
        return min(tokens + tokens // 4 + _SPARE_TOKENS, self._context_length)
