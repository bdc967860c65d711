"""How spans are joined into rows: the features of a link, and the classes of a row's label.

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

from formcast.tasks.extraction.candidates import Candidate, TextCandidates
from formcast.tasks.learning.arrays import log_odds
from formcast.tasks.learning.ranker import Features, Ranker
from formcast.tasks.schema.slots import Slot
from formcast.tasks.texts.spans import Span, overlap

_PLACEMENT = {
    "": 0.0,  # Only that the span is on this side.
    "words": -0.7,
    "adjacent": 0.0,
    "other_line": -1.0,
    "lines": -1.0,
    "sentences": -0.5,
    "anchors": -1.5,  # Other rows' anchors.
    "rivals": -1.0,  # Other likely candidates for the same field.
}
"""The default weights of what lies between an anchor and a span, on either side of the anchor."""

DEFAULT_LINKER = Ranker(
    {"log_odds": 0.7, "absent": -2.0, "overlaps": -3.0, "is_first": 0.0}
    | {f"{side} {name}": _PLACEMENT[name] for side in ("before", "after") for name in _PLACEMENT}
)
LINKER_STD = dict.fromkeys(DEFAULT_LINKER.weights, 1.5) | {"log_odds": 0.3}
"""How far fitting may move each weight from its default."""

_NEAREST, _LIKELIEST = 10, 4
"""An anchor chooses among this many of the nearest candidates, and of the text's likeliest."""
_MIN_RIVAL_PROBABILITY = 0.5
_SENTENCE_END = re.compile(r"[.!?;]\s|[\u3002\uff01\uff1f]")


class LinkFeatures:
    """The features of links from anchors to the candidates for one field, in one text."""

    def __init__(
        self, found: TextCandidates, anchors: Sequence[Span], options: Sequence[Candidate]
    ) -> None:
        """`options` are sorted, the likeliest first."""
        self._found, self._options = found, options
        self._in_order = sorted(options, key=lambda option: option.span)
        self._anchors = sorted(start for start, _ in anchors)
        self._rivals = sorted(o.span[0] for o in options if o.probability >= _MIN_RIVAL_PROBABILITY)
        self._sentences = [end.start() for end in _SENTENCE_END.finditer(found.stated.text)]

    def options(self, anchor: Span) -> tuple[list[Candidate], Features]:
        """An anchor's shortlist of candidates, and their features. The last row is for "none"."""
        at = bisect_left(self._in_order, anchor, key=lambda option: option.span)
        around = self._in_order[max(at - 3 * _NEAREST, 0) : at + 3 * _NEAREST]
        near = heapq.nsmallest(_NEAREST, around, key=lambda option: abs(option.span[0] - anchor[0]))
        options = [*dict.fromkeys([*self._options[:_LIKELIEST], *near])]
        rows = [*(self._features(anchor, option) for option in options), {"absent": 1}]
        return options, {key: [row.get(key, 0) for row in rows] for key in DEFAULT_LINKER.weights}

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
