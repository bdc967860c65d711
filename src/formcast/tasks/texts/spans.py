"""`Span`: the start and the end of some text, in code points."""

from collections.abc import Iterable
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]


def overlap(span: Span, other: Span) -> bool:
    return span[0] < other[1] and other[0] < span[1]


def overlaps_any(span: Span, others: Iterable[Span]) -> bool:
    return any(overlap(span, other) for other in others)
