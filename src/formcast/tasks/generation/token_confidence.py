"""From the probabilities of an output's tokens to those of its fields.

A field's confidence is that of its least likely token, the one that ends it included: after `12`,
a `5` may have been nearly as likely as the comma.
"""

from __future__ import annotations

import codecs
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from formcast.api.completion import Completion, TokenRecord
from formcast.ir import Reader
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.codecs import CallsCodec, Codec, JsonCodec
from formcast.tasks.texts.spans import Span

_LEXEME = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*"\s*:)|"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[^\s,:\[\]{}]+'
)


@dataclass(slots=True)
class _ScoredText:
    """Some of an output's text, and for each character the probability of its token."""

    text: str = ""
    probabilities: list[float] = field(default_factory=list)

    def add(self, text: str, probability: float) -> None:
        self.text += text
        self.probabilities += [probability] * len(text)

    def lowest(self, start: int = 0, end: int | None = None) -> float:
        return min(self.probabilities[start:end], default=1.0)

    def json_answer(self) -> Answer:
        answer = Answer.of(json.loads(self.text))
        spans = value_spans(self.text, answer)

        def scored(pointer: str, leaf: Answer) -> Answer:
            start, end = spans.get(pointer, (0, 0))
            end += not isinstance(leaf.content, str)  # Only a string has its own closing mark.
            return replace(leaf, confidence=self.lowest(start, end))

        return answer.map_leaves(scored)


def scored_answer(done: Completion, reader: Reader, codec: Codec) -> tuple[Answer, str]:
    """An output's answer with its confidences, and its text without markers or reasoning."""
    content, names, arguments = _ScoredText(), {}, {}
    stream, lowest = reader.stream(), 1.0
    pieces = list(_pieces(done.text, done.tokens or ()))
    for number, (piece, probability) in enumerate(pieces, 1):
        # The reader may hold text back. That text gets the lowest probability since the last delta.
        lowest = min(lowest, probability)
        delta = stream.feed(piece, last=number == len(pieces))
        content.add(delta.content, lowest)
        for call in delta.calls:
            if call.name is not None:
                names[call.index], arguments[call.index] = Answer(call.name, lowest), _ScoredText()
            arguments[call.index].add(call.arguments, lowest)
        if delta.content or delta.calls or delta.reasoning:
            lowest = 1.0
    if names:
        calls = [{"name": names[n], "arguments": arguments[n].json_answer()} for n in names]
        return Answer([*map(Answer, calls)]), content.text
    if isinstance(codec, CallsCodec):
        codec = codec.answer or Codec(None)
    if isinstance(codec, JsonCodec):
        return content.json_answer(), content.text
    return Answer(codec.parse(content.text), content.lowest()), content.text


def value_spans(json_text: str, answer: Answer) -> dict[str, Span]:
    """Where each leaf of `answer` is written in its JSON text, by its pointer."""
    spans = (found.span() for found in _LEXEME.finditer(json_text) if not found["key"])
    return {pointer: span for (pointer, _), span in zip(answer.leaves(), spans, strict=False)}


def _pieces(text: str, tokens: Sequence[TokenRecord]) -> Iterator[tuple[str, float]]:
    """`text`, cut at its tokens. After token healing, the first also spells the prompt's end."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    pieces = [decoder.decode(token.bytes) for token in tokens]
    at = -max("".join(pieces).find(text), 0)
    for piece, token in zip(pieces, tokens, strict=True):
        logprob = token.logprob if token.allowed_logprob is None else token.allowed_logprob
        yield text[max(at, 0) : max(at + len(piece), 0)], math.exp(logprob)
        at += len(piece)
    yield text[max(at, 0) :], 1.0
