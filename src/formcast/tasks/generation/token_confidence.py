"""From the probabilities of an output's tokens to those of its fields.

A field is as sure as its least sure token, the one that ends it included: after `12`, a `5` may
have been nearly as likely as the comma.
"""

from __future__ import annotations

import codecs
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from formcast.api.completion import TokenRecord
from formcast.ir import Reader
from formcast.tasks.answers.answer import Answer
from formcast.tasks.texts.spans import Span

_LEXEME = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*"\s*:)|"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[^\s,:\[\]{}]+'
)


@dataclass(slots=True)
class ScoredText:
    """Some of an output's text, and for each character the probability of its token."""

    text: str = ""
    probabilities: list[float] = field(default_factory=list)

    def add(self, text: str, probability: float) -> None:
        self.text += text
        self.probabilities += [probability] * len(text)

    def least(self, start: int = 0, end: int | None = None) -> float:
        return min(self.probabilities[start:end], default=1.0)

    def json_answer(self) -> Answer:
        answer = Answer.of(json.loads(self.text))
        places = value_spans(self.text, answer)
        changes: dict[str, Answer | None] = {}
        for pointer, leaf in answer.leaves():
            start, end = places.get(pointer, (0, 0))
            end += not isinstance(leaf.content, str)
            changes[pointer] = replace(leaf, confidence=self.least(start, end))
        return answer.updated(changes)


@dataclass(slots=True)
class Transcript:
    """An output without its markers and its reasoning."""

    content: ScoredText = field(default_factory=ScoredText)
    calls: list[tuple[str, float, ScoredText]] = field(default_factory=list)
    """Each call's name, the probability of the output up to there, and its arguments as JSON."""


def transcript_of(text: str, tokens: Sequence[TokenRecord], reader: Reader) -> Transcript:
    transcript, stream, least, calls = Transcript(), reader.stream(), 1.0, {}
    pieces = list(_pieces(text, tokens))
    for place, (piece, probability) in enumerate(pieces, 1):
        # A reader holds text back, which is then as sure as the least of the tokens since.
        least = min(least, probability)
        delta = stream.feed(piece, last=place == len(pieces))
        transcript.content.add(delta.content, least)
        for call in delta.calls:
            if call.name is not None:
                calls[call.index] = ScoredText()
                transcript.calls.append((call.name, least, calls[call.index]))
            calls[call.index].add(call.arguments, least)
        if delta.content or delta.calls or delta.reasoning:
            least = 1.0
    return transcript


def value_spans(json_text: str, answer: Answer) -> dict[str, Span]:
    """Where each leaf of `answer` is written in its JSON text, by its pointer."""
    spans = (found.span() for found in _LEXEME.finditer(json_text) if not found["key"])
    return {pointer: span for (pointer, _), span in zip(answer.leaves(), spans, strict=False)}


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
