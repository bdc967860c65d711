"""Free reasoning, followed by a typed answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from formcast.errors import GrammarError, OptionError
from formcast.ir import Delta, Grammar, Reader, Span, StreamReader
from formcast.ir.nodes import Capture, Choice, Concat, Node
from formcast.outputs.output_type import grammar_for
from formcast.replies.frames import answer_span
from formcast.replies.markers import PADDING, Marker, is_text, marker
from formcast.replies.scanner import WHITESPACE, Scanner, Steps
from formcast.syntax.text import text as free_text
from formcast.syntax.text import without

AUTO = "auto"
"""Stands for whichever marker the model's chat template uses."""


@dataclass(frozen=True, slots=True)
class ReasoningBlock:
    """The part of an output in which the model reasons, and the markers around it."""

    start: str = "<think>"
    """Empty if the output begins within the block."""
    end: str = "</think>"
    max_tokens: int | None = None
    optional: bool = False
    """Whether the model may go straight to its answer."""

    def before(self, answer: Node, marker: Marker) -> Node:
        cap, captured = self.max_tokens, Capture("answer", answer)
        thoughts = b"" if cap == 0 else Capture("reasoning", without(self.end), cap)
        root: Node = Concat((thoughts, marker(self.end), PADDING, captured))
        if self.optional:
            return Choice((Concat((PADDING, marker(self.start.lstrip()), root)), captured))
        return Concat((marker(self.start), root)) if self.start else root


@dataclass(frozen=True, slots=True)
class FreeTextReader(Reader):
    """Reads a free-text answer after reasoning, without the white space before it."""

    def value(self, text: str, spans: Sequence[Span]) -> str:
        return text.lstrip()


@dataclass(frozen=True, slots=True)
class ReasoningReader(Reader):
    """Skips the reasoning and passes the rest to `answer`."""

    answer: Reader
    block: ReasoningBlock
    asked: tuple[str, str] = (AUTO, AUTO)
    """The start and end markers as the user gave them, before `AUTO` was resolved."""

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        if spans:
            return self.answer.value(*answer_span(spans))
        # Free text has no matcher, and so no spans.
        rest = _ReasoningStream(self.block, StreamReader()).feed(text, last=True).content
        return self.answer.value(rest, ())

    def stream(self) -> StreamReader:
        return _ReasoningStream(self.block, self.answer.stream())

    def schema(self) -> dict[str, Any] | None:
        return self.answer.schema()

    def tools(self) -> list[dict[str, Any]] | None:
        return self.answer.tools()


class _ReasoningStream(StreamReader):
    """Splits a stream into reasoning, stripped of the white space around it, and the answer."""

    def __init__(self, block: ReasoningBlock, answer: StreamReader) -> None:
        self._answer = answer
        self._scanner = Scanner()
        self._steps = self._read(block)
        self._thoughts: list[str] = []
        self._has_thoughts = self._is_answering = False

    def feed(self, text: str, *, last: bool = False) -> Delta:
        if self._is_answering:
            return self._answer.feed(text, last=last)
        self._scanner.add(text, last)
        next(self._steps, None)
        settled, thoughts = self._scanner.settled(), "".join(self._thoughts).rstrip()
        self._thoughts.clear()
        if not self._is_answering:
            return Delta(settled, reasoning=thoughts)
        delta = self._answer.feed(self._scanner.unread(), last=last)
        return replace(delta, text=settled + delta.text, reasoning=thoughts + delta.reasoning)

    def _read(self, block: ReasoningBlock) -> Steps[None]:
        scanner = self._scanner
        blanks = yield from scanner.peek_run(WHITESPACE)
        start = block.start.lstrip() and blanks + block.start.lstrip()
        if (yield from scanner.take(start)) or not block.optional:
            yield from scanner.until([block.end], self._write, trim=True)
            yield from scanner.take(block.end)
            yield from scanner.take_run(WHITESPACE)
        self._is_answering = True

    def _write(self, text: str) -> None:
        self._thoughts.append(text if self._has_thoughts else text.lstrip())
        self._has_thoughts = True


def reasoning(
    output_type: Any, *, start: str | None = AUTO, end: str = AUTO, max_tokens: int | None = None
) -> Grammar:
    """Free text between `start` and `end`, then an answer whose value is the result.

    The markers are by default those of the model's chat template, or else `<think>` and
    `</think>`. After `max_tokens` tokens of reasoning, the model has to write `end`. With
    `start=None`, or after a prompt that ends with `start`, the output begins inside the reasoning.
    After a prompt that has closed the block, there is only the answer.
    """
    if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 0):
        raise OptionError(f"max_tokens={max_tokens!r}: give a whole number from 0 up, or None")
    start = start or ""
    for text in (start, end) if start else (end,):
        if not is_text(text):
            raise GrammarError(f"{text!r} cannot be a marker: give some text, such as '</think>'")
    typed = grammar_for(output_type)
    answer = typed or free_text()
    block = with_markers(ReasoningBlock(max_tokens=max_tokens), start, end)
    reader = ReasoningReader(
        FreeTextReader() if typed is None else typed.reader, block, (start, end)
    )
    return Grammar(block.before(answer.root, marker), answer.notes, reader)


def with_markers(block: ReasoningBlock, start: str, end: str) -> ReasoningBlock:
    """`block` with `start` and `end` as its markers, except where they are `AUTO`."""
    return replace(
        block, start=block.start if start == AUTO else start, end=block.end if end == AUTO else end
    )
