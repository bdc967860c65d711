"""Tools and reasoning in a model's own format, for processors that never see the prompt."""

from collections.abc import Callable
from typing import Any

from formcast.chat.binding import Place, bind, needs_format
from formcast.chat.conversation import FormatCache
from formcast.ir import Grammar
from formcast.outputs import grammar_for


def in_format_of(tokenizer: Callable[[], Any], output_type: Any) -> Grammar | None:
    """`tokenizer` gives a back end's `Tokenizer`, which is slow to make and seldom needed."""
    grammar = grammar_for(output_type)
    if grammar is None or not needs_format(grammar.reader):
        return grammar
    return bind(grammar, FormatCache(tokenizer()).get(), Place.TEXT, "").grammar
