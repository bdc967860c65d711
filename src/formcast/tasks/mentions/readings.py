"""`Mention`, `Conventions` and `Reading`: the types that the rest of this package shares."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

DecimalMark: TypeAlias = Literal[".", ","]
DateOrder: TypeAlias = Literal["DMY", "MDY", "YMD"]


@dataclass(frozen=True, slots=True)
class Mention:
    """A value that `text[start:end]` states. A date's value is "YYYY-MM-DD"."""

    start: int
    end: int
    value: int | float | str

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.end


@dataclass(frozen=True, slots=True)
class Conventions:
    """How to read an ambiguous spelling, such as 1.234 or 04/06/2018. `None` is unknown."""

    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None


class Reading(NamedTuple):
    """One way to read a span, before the conventions choose among them."""

    start: int
    end: int
    value: int | float | str
    assumes: DecimalMark | DateOrder | None = None
    """The convention that this reading needs: "," for 7,25, and `None` for 725 or 2014-05-07."""


def by_span(readings: Iterable[Reading]) -> list[list[Reading]]:
    """The readings of each span. Spans are in order of their start, and then longest first."""
    spans: defaultdict[tuple[int, int], list[Reading]] = defaultdict(list)
    for reading in readings:
        spans[reading.start, -reading.end].append(reading)
    return [spans[key] for key in sorted(spans)]
