"""`CancelScope`: how one thread ends another's wait for the engine."""

from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeVar

_Item = TypeVar("_Item")


class Cancelled(BaseException):
    """Unwinds a cancelled call. As with asyncio's own, no `except Exception` stops it."""


class CancelScope:
    def __init__(self) -> None:
        self._cancelled = False
        self.awaited: SimpleQueue[list[Any]] | None = None

    def cancel(self) -> None:
        self._cancelled = True
        if (queue := self.awaited) is not None:
            queue.put([])

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled


current_scope: ContextVar[CancelScope | None] = ContextVar("formcast_scope", default=None)


def receive(queue: SimpleQueue[list[_Item]]) -> list[_Item]:
    """The queue's next items. Raises `Cancelled` if the current scope is cancelled meanwhile.

    A cancellation wakes the reader with an empty list, so a later reader may find one too.
    """
    scope = current_scope.get() or CancelScope()
    scope.awaited = queue
    scope.check()
    items = queue.get()
    scope.check()
    return items
