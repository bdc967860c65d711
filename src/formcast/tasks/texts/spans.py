"""`Span`: the start and the end of some text, in code points."""

from typing import TypeAlias

Span: TypeAlias = tuple[int, int]


def overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]
