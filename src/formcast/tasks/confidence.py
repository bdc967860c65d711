"""From the probabilities of an output's tokens to those of its fields.

A field is as sure as its least sure token, the one that ends it included: after `12`, a `5` may
have been nearly as likely as the comma. The whole is the product of its fields.
"""

from __future__ import annotations

import codecs
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from formcast.api.completion import TokenRecord
from formcast.ir import Reader
from formcast.tasks.answers import Answer, Field, leaves

SUREST = 0.999
"""No power of 1 is any less, so examples could not correct it."""

_LEXEME = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*"\s*:)|"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[^\s,:\[\]{}]+'
)


@dataclass(slots=True)
class Weighed:
    """Some of an output's text, and for each character the probability of its token."""

    text: str = ""
    shares: list[float] = field(default_factory=list)

    def add(self, text: str, share: float) -> None:
        self.text += text
        self.shares += [share] * len(text)

    def least(self, start: int = 0, end: int | None = None) -> float:
        return min([SUREST, *self.shares[start:end]])


@dataclass(slots=True)
class Transcript:
    """An output without its markers and its reasoning."""

    content: Weighed = field(default_factory=Weighed)
    calls: list[tuple[str, float, Weighed]] = field(default_factory=list)
    """Each call's name, the probability of the output up to there, and its arguments as JSON."""


def transcript_of(text: str, tokens: Sequence[TokenRecord], reader: Reader) -> Transcript:
    transcript, stream, share, calls = Transcript(), reader.stream(), 1.0, {}
    pieces = list(_pieces(text, tokens))
    for place, (piece, its_share) in enumerate(pieces, 1):
        # A reader holds text back, which is then as sure as the least of the tokens since.
        share = min(share, its_share)
        delta = stream.feed(piece, last=place == len(pieces))
        transcript.content.add(delta.content, share)
        for call in delta.calls:
            if call.name is not None:
                calls[call.index] = Weighed()
                transcript.calls.append((call.name, share, calls[call.index]))
            calls[call.index].add(call.arguments, share)
        if delta.content or delta.calls or delta.reasoning:
            share = 1.0
    return transcript


def json_answer(weighed: Weighed) -> Answer:
    value = json.loads(weighed.text)
    spans = (found.span() for found in _LEXEME.finditer(weighed.text) if not found["key"])
    fields = {
        place: Field(leaf, weighed.least(start, end + (not isinstance(leaf, str))))
        for (place, leaf), (start, end) in zip(leaves(value), spans, strict=False)
    }
    return Answer(value, math.prod(one.confidence for one in fields.values()), fields)


def _pieces(text: str, tokens: Sequence[TokenRecord]) -> Iterator[tuple[str, float]]:
    """`text` in the pieces that its tokens wrote. They may have begun with the prompt's end."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    pieces = [decoder.decode(token.bytes) for token in tokens]
    at = -max("".join(pieces).find(text), 0)
    for piece, token in zip(pieces, tokens, strict=True):
        logprob = token.logprob if token.allowed_logprob is None else token.allowed_logprob
        yield text[max(at, 0) : max(at + len(piece), 0)], math.exp(logprob)
        at += len(piece)
    yield text[max(at, 0) :], 1.0
