"""The common prefix of two token sequences, without torch."""

from bisect import bisect_left
from typing import TypeVar

# Slices of a list and of a tuple never compare equal, so both must be of one kind.
_Tokens = TypeVar("_Tokens", list[int], tuple[int, ...])


def common_length(left: _Tokens, right: _Tokens) -> int:
    """How many tokens both start with."""
    most = min(len(left), len(right))
    if left[:1] != right[:1]:
        return 0
    if left[:most] == right[:most]:
        return most
    return bisect_left(range(most), True, key=lambda end: left[: end + 1] != right[: end + 1])
