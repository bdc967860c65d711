"""`CancelScope`: how one thread ends another's wait for the engine."""

from __future__ import annotations

from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeVar

_Item = TypeVar("_Item")


class Cancelled(BaseException):
    """Unwinds a cancelled call. As with asyncio's own, no `except Exception` stops it."""


class CancelScope:
    def __init__(self) -> None:
        self._cancelled = False
        self._awaited: SimpleQueue[list[Any]] | None = None

    def cancel(self) -> None:
        self._cancelled = True
        if (queue := self._awaited) is not None:
            queue.put([])

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled

    def get(self, queue: SimpleQueue[list[_Item]]) -> list[_Item]:
        """The queue's next list, unless the scope is cancelled first."""
        self._awaited = queue
        self.check()
        items = queue.get()
        self.check()
        return items


current_scope: ContextVar[CancelScope | None] = ContextVar("formcast_scope", default=None)
