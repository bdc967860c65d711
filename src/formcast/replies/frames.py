"""Frames: the markers around an answer, in models that write to channels.

gpt-oss must name a channel before it answers: `<|channel|>final<|message|>42`. Those markers are
the answer's frame. The value, and a stream's content, are the text inside it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from formcast.ir import CallDelta, Delta, Grammar, Reader, Span, StreamReader
from formcast.ir.builders import optional
from formcast.ir.nodes import Capture, Concat, Node
from formcast.replies.markers import TAG, Marker, padded
from formcast.replies.scanner import WHITESPACE, Scanner, Steps


@dataclass(frozen=True, slots=True)
class Frame:
    opening: str = ""
    closing: str = ""
    """Optional: the output may also end right after the answer."""

    @property
    def closers(self) -> list[str]:
        """The marker that ends a free-text answer: the first tag of `closing`, if there is one."""
        return [part for part in TAG.split(self.closing) if part][:1]

    def around(self, body: Node, marker: Marker) -> Node:
        if self == Frame():
            return body
        return Concat((padded(self.opening, marker), body, optional(marker(self.closing))))


@dataclass(frozen=True, slots=True)
class FramedReader(Reader):
    """Strips the frame and passes the rest to `answer`, which is `None` for free text."""

    answer: Reader | None
    frame: Frame

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        if self.answer is None:
            return self.stream().feed(text, last=True).content
        return self.answer.value(*answer_span(spans))

    def stream(self) -> StreamReader:
        return FramedStream(self)

    def schema(self) -> dict[str, Any] | None:
        return None if self.answer is None else self.answer.schema()


class FramedStream(StreamReader):
    def __init__(self, reader: FramedReader) -> None:
        self._frame = reader.frame
        self._answer = (reader.answer or Reader()).stream()
        self._scanner = Scanner()
        self._steps = self._read()
        self._content: list[str] = []
        self._calls: list[CallDelta] = []
        self._is_past_answer = False
        self._snapshot: Callable[[], Any] | None = None

    def feed(self, text: str, *, last: bool = False) -> Delta:
        self._scanner.add(text, last)
        next(self._steps, None)
        settled = self._scanner.settled(everything=last or self._is_past_answer)
        delta = Delta(settled, "".join(self._content), "", tuple(self._calls), self._snapshot)
        self._content, self._calls = [], []
        return delta

    def _read(self) -> Steps[None]:
        yield from self._read_opening()
        yield from self._read_answer(self._frame.closers)

    def _read_opening(self) -> Steps[bool]:
        """Consumes the frame's opening if it comes next, and says whether it did."""
        opening = self._frame.opening.strip()
        if not opening:
            return True
        blanks = yield from self._scanner.peek_run(WHITESPACE)
        if not (yield from self._scanner.take(blanks + opening)):
            return False
        if self._frame.opening[-1].isspace():
            yield from self._scanner.take_run(WHITESPACE)
        return True

    def _read_answer(self, closers: list[str]) -> Steps[None]:
        yield from self._scanner.until(closers, self._write_content, trim=bool(closers))
        self._is_past_answer = True

    def _write_content(self, text: str) -> None:
        self._content.append(text)
        self._snapshot = self._answer.feed(text).snapshot


def framed(answer: Grammar, frame: Frame, marker: Marker) -> Grammar:
    root = frame.around(Capture("answer", answer.root), marker)
    return Grammar(root, answer.notes, FramedReader(answer.reader, frame))


def answer_span(spans: Sequence[Span]) -> tuple[str, Sequence[Span]]:
    """The answer's text, and the spans within it."""
    for place, span in enumerate(spans):
        if span.name == "answer":
            return span.text, spans[place + 1 :]
    return "", ()
