"""`ItemStore`: recent output items of responses, which a later request may name by their ids.

The Vercel AI SDK assumes that responses are stored, and sends an `item_reference` in place of each
earlier reply. All clients share the store, so an item is guarded only by its id's being random.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache

from formcast.server import limits
from formcast.server.bodies.messages import InputItem
from formcast.server.errors import ApiError

_OVERHEAD_BYTES = 2048
"""About what an item's objects take, beside its text."""


class _Stored(NamedTuple):
    item: InputItem
    size: int


class ItemStore:
    """Keeps the items that were last used, in memory. Use it from one event loop."""

    def __init__(self) -> None:
        self._items: LRUCache[str, _Stored] = LRUCache(
            limits.MAX_STORED_BYTES, getsizeof=lambda stored: stored.size + _OVERHEAD_BYTES
        )

    def add(self, fields: dict[str, Any]) -> None:
        item = InputItem.model_validate(fields)
        size = len(item.model_dump_json(exclude_unset=True).encode())
        if size + _OVERHEAD_BYTES <= self._items.maxsize:
            self._items[item.id] = _Stored(item, size)

    def resolved(self, items: Sequence[InputItem]) -> list[InputItem]:
        """A request's `input`, with the stored item in the place of each reference."""
        found, size = list(items), 0
        for place, item in enumerate(items):
            if item.type != "item_reference":
                continue
            if (stored := self._items.get(item.id)) is None:
                message = (
                    f"this server has no item {item.id[:80]!r}. It keeps only recent ones, until "
                    "it stops: send `store: false`, so that the client sends each item whole"
                )
                raise ApiError(message, f"input[{place}]", code="item_not_found")
            found[place], size = stored.item, size + stored.size
        if size > limits.MAX_BODY_BYTES:
            message = f"the items that it names are over {limits.MAX_BODY_BYTES:,} bytes long"
            raise ApiError(message, "input", status=413, code="request_too_large")
        return found
