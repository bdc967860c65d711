"""Free reasoning, followed by a typed answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from formcast.errors import OptionError
from formcast.ir import Delta, Grammar, Reader, Span, StreamReader
from formcast.ir.nodes import Capture, Concat, Node
from formcast.outputs.markers import PAUSE, before_marker, marker
from formcast.outputs.output_type import grammar_for
from formcast.syntax.text import text as free_text
from formcast.syntax.text import without


@dataclass(frozen=True, slots=True)
class ReasoningReader(Reader):
    """Gives the answer's value. `answer` reads it, or is `None` if it is free text."""

    answer: Reader | None
    start: str | None
    end: str

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        answer, inner = _answer(spans)
        return answer.lstrip() if self.answer is None else self.answer.value(answer, inner)

    def partial(self, text: str, spans: Sequence[Span]) -> Any:
        return None if self.answer is None else self.answer.partial(*_answer(spans))

    def stream(self) -> StreamReader:
        return _ReasoningStream(self.start or "", self.end, (self.answer or Reader()).stream())

    def schema(self) -> dict[str, Any] | None:
        return None if self.answer is None else self.answer.schema()

    def reasoning(self, spans: Sequence[Span]) -> str:
        return spans[0].text.strip() if spans and spans[0].name == "reasoning" else ""

    def tools(self) -> list[dict[str, Any]] | None:
        return None if self.answer is None else self.answer.tools()


class _ReasoningStream(StreamReader):
    """The deltas' reasoning, joined, is the whole reasoning without the white space around it."""

    def __init__(self, start: str, end: str, answer: StreamReader) -> None:
        self._unread_start = len(start)
        self._end: str | None = end
        self._answer = answer
        self._held = ""
        self._has_begun = False
        """Whether the part under way, reasoning or answer, has had more than white space."""

    def feed(self, text: str, *, last: bool = False) -> Delta:
        settled, thoughts, rest = self._split(text, last)
        if not self._has_begun:
            answer = rest.lstrip()
            settled, rest = settled + rest.removesuffix(answer), answer
            self._has_begun = bool(rest)
        if self._end is not None:
            return Delta(settled, reasoning=thoughts)
        delta = self._answer.feed(rest, last=last)
        return replace(delta, text=settled + delta.text, reasoning=thoughts)

    def _split(self, text: str, last: bool) -> tuple[str, str, str]:
        """The settled text up to the end marker's end, the reasoning in it, and what follows."""
        if self._end is None:
            return "", "", text
        opening, text = text[: self._unread_start], self._held + text[self._unread_start :]
        self._unread_start -= len(opening)
        size = before_marker(text, self._end, last=last)
        thoughts = text[:size].rstrip() if self._has_begun else text[:size].strip()
        if text.startswith(self._end, size):
            size += len(self._end)
            self._end, self._has_begun = None, False
            return opening + text[:size], thoughts, text[size:]
        size = size if last else len(text[:size].rstrip())
        self._held, self._has_begun = text[size:], self._has_begun or bool(thoughts)
        return opening + text[:size], thoughts, ""


def reasoning(
    output_type: Any,
    *,
    start: str | None = "<think>",
    end: str = "</think>",
    max_tokens: int | None = None,
) -> Grammar:
    """Free text between `start` and `end`, then an answer whose value is the result.

    After `max_tokens` tokens of reasoning, the model has to write `end`. With `start=None`, or
    after a prompt that ends with `start`, the output begins inside the reasoning.
    """
    if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 0):
        raise OptionError(f"max_tokens={max_tokens!r}: give a whole number from 0 up, or None")
    closing = marker(end)
    typed = grammar_for(output_type)
    answer = typed or free_text()
    thoughts = b"" if max_tokens == 0 else Capture("reasoning", without(end), max_tokens)
    root: Node = Concat((thoughts, closing, PAUSE, Capture("answer", answer.root)))
    if start:
        root = Concat((marker(start), root))
    return Grammar(root, answer.notes, ReasoningReader(typed and typed.reader, start, end))


def after_prompt(grammar: Grammar, prompt_end: str) -> Grammar:
    """`grammar`, less its opening marker if the prompt has written that already.

    The chat templates of some reasoning models end with "<think>". `prompt_end` is the end of
    the prompt as the model sees it, with special tokens spelled out.
    """
    match grammar.reader, grammar.root:
        case ReasoningReader(start=str(start)) as reader, Concat((_, rest)):
            if start.strip() and prompt_end.rstrip().endswith(start.strip()):
                return Grammar(rest, grammar.notes, replace(reader, start=None))
    return grammar


def _answer(spans: Sequence[Span]) -> tuple[str, Sequence[Span]]:
    """The answer's text, and the spans within it."""
    for place, span in enumerate(spans):
        if span.name == "answer":
            return span.text, spans[place + 1 :]
    return "", ()
