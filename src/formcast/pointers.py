"""JSON pointers (RFC 6901), such as "/items/0/name", into an answer or into a schema."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote


def segment(key: str | int) -> str:
    """What a key or an index adds to a pointer."""
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def keys_of(pointer: str) -> list[str]:
    return [key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]


def is_within(inner: str, outer: str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")


def referenced(root: Any, reference: str) -> Any:
    """What a `$ref` such as "#/$defs/Item" names in `root`, or `None`. It enters only objects."""
    target = root if reference.startswith("#") else None
    for key in keys_of(unquote(reference)):
        target = target.get(key) if isinstance(target, dict) else None
    return target


def pointers_in(value: Any, pointer: str = "") -> Iterator[str]:
    """`pointer`, which is that of `value`, and then the pointer of each value within it."""
    yield pointer
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pointers_in(member, pointer + segment(key))
