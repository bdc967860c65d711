"""JSON pointers (RFC 6901), such as "/items/0/name", by which files name a value in an answer."""

from collections.abc import Iterator
from typing import Any


def pointer_step(key: str | int) -> str:
    """What a key or an index adds to a pointer."""
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def pointers_in(value: Any, pointer: str = "") -> Iterator[str]:
    """`pointer`, which is that of `value`, and then the pointer of each value within it."""
    yield pointer
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pointers_in(member, pointer + pointer_step(key))
