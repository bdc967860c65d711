"""`Scheduler`: which searches run in the next pass. Finished ones leave, and waiting ones join."""

from __future__ import annotations

from collections.abc import Iterator

from formcast.engine.cache import KVCacheManager
from formcast.engine.strategies.sample import SequenceGroup, retire


class Scheduler:
    """Takes from `waiting` only when there is room, so memory does not grow with the batch."""

    def __init__(self, waiting: Iterator[SequenceGroup], slots: KVCacheManager, most: int) -> None:
        self._waiting = waiting
        self._slots = slots
        self._most = most
        self._running: list[SequenceGroup] = []

    def next_batch(self) -> list[SequenceGroup]:
        """The oldest searches that the cache can hold together; none when all are done."""
        while len(self._running) < self._most and self._fitting == len(self._running):
            if (search := next(self._waiting, None)) is None:
                break
            if not search.rows:
                return [search]
            self._running.append(search)
        return self._running[: self._fitting]

    def drop_finished(self) -> None:
        self._running = [search for search in self._running if search.rows]

    def close(self) -> None:
        """Frees the slots of whatever is still running."""
        for search in self._running:
            for row in search.rows:
                retire(row, self._slots, keep_prompt=False)
        self._running = []

    @property
    def _fitting(self) -> int:
        lengths = [sum(len(row.tokens) for row in search.rows) for search in self._running]
        return self._slots.fit(lengths)
