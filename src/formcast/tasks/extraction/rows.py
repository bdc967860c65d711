"""The two models that make rows of spans.

Each row has an *anchor*: the span of the field that marks a row, such as a product's name. The
row's other fields are *linked* to it by where they stand: before or after, how far, and with what
in between. So the examples decide whether a price belongs to the name above it or below it, and
whether one person is the subject of many facts. A row's labels are classified from the hidden
states at and around its anchor.
"""

from __future__ import annotations

import heapq
import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from formcast.tasks.extraction.candidates import Candidate, Found
from formcast.tasks.learning.arrays import log_odds
from formcast.tasks.learning.ranker import Features, Ranker
from formcast.tasks.schema.slots import Slot
from formcast.tasks.texts.spans import Span, overlap

_PLACEMENT = {
    "": 0.0,
    "words": -0.7,
    "adjacent": 0.0,
    "other_line": -1.0,
    "lines": -1.0,
    "sentences": -0.5,
    "anchors": -1.5,
    "rivals": -1.0,
}
"""The default weights of what lies between an anchor and a span, on either side of the anchor."""

DEFAULT_LINKER = Ranker(
    {"log_odds": 0.7, "absent": -2.0, "overlaps": -3.0, "is_first": 0.0}
    | {
        f"{side} {name}": weight
        for side in ("before", "after")
        for name, weight in _PLACEMENT.items()
    }
)
LINKER_SPREAD = dict.fromkeys(DEFAULT_LINKER.weights, 1.5) | {"log_odds": 0.3}

_NEAREST, _LIKELIEST = 10, 4
_LIKELY = 0.5
_SENTENCE_END = re.compile(r"[.!?;]\s|[\u3002\uff01\uff1f]")


class Linker:
    """The features of links from anchors to the candidates for one field, in one text."""

    def __init__(self, found: Found, anchors: Sequence[Span], options: Sequence[Candidate]) -> None:
        """`options` have the likeliest first."""
        self._found, self._options = found, options
        self._in_order = sorted(options, key=lambda it: it.span)
        self._anchors = sorted(start for start, _ in anchors)
        self._rivals = sorted(it.span[0] for it in options if it.probability >= _LIKELY)
        self._sentences = [it.start() for it in _SENTENCE_END.finditer(found.stated.text)]

    def choices(self, anchor: Span) -> tuple[list[Candidate], Features]:
        """The candidates that are worth a look. The features have one more row, for none."""
        at = bisect_left(self._in_order, anchor, key=lambda it: it.span)
        around = self._in_order[max(at - 3 * _NEAREST, 0) : at + 3 * _NEAREST]
        near = heapq.nsmallest(_NEAREST, around, key=lambda it: abs(it.span[0] - anchor[0]))
        options = [*dict.fromkeys([*self._options[:_LIKELIEST], *near])]
        rows = [*(self._features(anchor, option) for option in options), {"absent": 1}]
        return options, {name: [it.get(name, 0) for it in rows] for name in DEFAULT_LINKER.weights}

    def _features(self, anchor: Span, option: Candidate) -> dict[str, Any]:
        features = {
            "log_odds": log_odds(min(option.probability, 0.99)),
            "is_first": self._rivals[:1] == [option.span[0]],
        }
        if overlap(anchor, option.span):
            return features | {"overlaps": 1}
        (_, start), (end, _) = sorted([anchor, option.span])

        def between(places: Any) -> int:
            return bisect_left(places, end) - bisect_left(places, start)

        lines = self._found.stated.line_of(end) - self._found.stated.line_of(start - 1)
        words = between(self._found.words.starts)
        placement = {
            "": 1,
            "words": np.log1p(words),
            "adjacent": words == 0,
            "other_line": lines > 0,
            "lines": np.log1p(lines),
            "sentences": np.log1p(between(self._sentences)),
            "anchors": np.log2(1 + between(self._anchors)),
            "rivals": np.log2(1 + between(self._rivals)),
        }
        side = "before" if option.span < anchor else "after"
        return features | {f"{side} {name}": value for name, value in placement.items()}


def classes_of(slot: Slot) -> list[Any]:
    """The values that a row's label may have. Null stands for a key that is left out, too."""
    values = [label.value for label in slot.item.labels]
    may_be_left_out = not slot.is_list and not slot.is_required and None not in values
    return [*values, None] if may_be_left_out else values
