"""Free reasoning, followed by a typed answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from formcast.errors import OptionError
from formcast.ir import Grammar, Reader, Span
from formcast.ir.nodes import Capture, Concat, Node
from formcast.outputs.markers import PAUSE, marker
from formcast.outputs.output_type import grammar_for
from formcast.syntax.text import text as free_text
from formcast.syntax.text import without


@dataclass(frozen=True, slots=True)
class ReasoningReader(Reader):
    """Gives the answer's value. `answer` reads it, or is `None` if it is free text."""

    answer: Reader | None
    start: str | None

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        answer, inner = _answer(spans)
        return answer.lstrip() if self.answer is None else self.answer.value(answer, inner)

    def partial(self, text: str, spans: Sequence[Span]) -> Any:
        return None if self.answer is None else self.answer.partial(*_answer(spans))

    def reasoning(self, spans: Sequence[Span]) -> str:
        return spans[0].text.strip() if spans and spans[0].name == "reasoning" else ""

    def tools(self) -> list[dict[str, Any]] | None:
        return None if self.answer is None else self.answer.tools()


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
    return Grammar(root, answer.notes, ReasoningReader(typed.reader if typed else None, start))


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
