"""The slots of a back end that keeps no cache for each: a slot is just its tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

from formcast.backends.protocol import Extension, Slot


class TokenSlots:
    def __init__(self) -> None:
        self._slots: dict[Slot, list[int]] = {}
        self._names = count()

    def open(self, source: Sequence[int] | None = None) -> Slot:
        slot = next(self._names)
        self._slots[slot] = []
        return slot

    def fork(self, slot: Slot, length: int) -> Slot:
        child = self.open()
        self._slots[child] = self._slots[slot][:length]
        return child

    def truncate(self, slot: Slot, length: int) -> None:
        del self._slots[slot][length:]

    def drop(self, slot: Slot) -> None:
        del self._slots[slot]

    def _prefixes(self, extensions: Sequence[Extension]) -> Iterator[list[int]]:
        """The tokens before each row of logits that is asked for."""
        for extension in extensions:
            tokens = [*self._slots[extension.slot], *extension.tokens]
            for end in range(len(tokens) - extension.logits, len(tokens)):
                yield tokens[: end + 1]

    def _append(self, extensions: Sequence[Extension]) -> None:
        """Called once all the logits are there, so that a failure leaves the slots as they were."""
        for extension in extensions:
            self._slots[extension.slot] += extension.tokens
