"""Quotes: strings that must be copied from the text that the model reads.

A grammar is compiled before there is a prompt, so it has a placeholder for each quote, which
`with_source` fills. From "Put Okafor down", a quote can be `Okafor` or `Put Okafor`, but not `Oka`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, TypeAlias, cast

from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.ir.nodes import ANY_CHAR, Node, Repeat, Terminal
from formcast.ir.placeholders import Placeholder, placeholder
from formcast.schema.dialects import QUOTE
from formcast.schema.patterns import JSON_QUOTE
from formcast.schema.spelling import quoted
from formcast.syntax.words import word_runs, word_spans
from formcast.syntax.wrapping import exact_occurrences, occurrences, unwrapped_runs


@dataclass(frozen=True, slots=True)
class _Quoted:
    """Tells pydantic to mark the string's schema."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(schema) | {QUOTE: True}


Quote: TypeAlias = Annotated[str, _Quoted()]
"""A `str` that occurs in the text, from the start of a word to the end of one."""

PLAIN_QUOTE = placeholder("quote", Repeat(ANY_CHAR, 1))
"""A quote with no escapes, for the formats that write a string outside JSON."""

_Spelling: TypeAlias = Callable[[str], bytes]
_SPELLINGS: dict[str, _Spelling] = {
    cast(Placeholder, JSON_QUOTE).name: lambda piece: quoted(piece)[1:-1],
    cast(Placeholder, PLAIN_QUOTE).name: str.encode,
}


class Unwrapped(str):
    r"""A text whose quotes may also be spelled without its line wrapping.

    The masks then allow "Northern Manufacturing" for "Northern Manu-\nfacturing". The caller
    recovers the text's own spelling with `quote_spans`.
    """

    __slots__ = ()


def has_quotes(grammar: Grammar) -> bool:
    """Whether the grammar needs a text before it can match anything."""
    return grammar._compiled[1] is not None


def with_source(grammar: Grammar, text: str | None) -> Grammar:
    """`grammar` with its quotes limited to spans of `text`; the same object if it has none.

    Raises `GrammarError` if there is no text, or if a quote is required and none fits.
    """
    index = grammar._compiled[1]
    if index is None:
        return grammar
    if text is None:
        raise GrammarError(
            "the output type has a quote, and the prompt has no text to quote from: give a raw "
            "prompt or a user's message, or make the quote a plain string"
        )
    runs = unwrapped_runs if isinstance(text, Unwrapped) else word_runs
    bound = replace(grammar, root=index.filled(lambda one: _quotes_of(text, runs, one.name)))
    if bound.is_empty():
        raise GrammarError(
            f"the output type requires a quote, and nothing in the text {text[:60]!r} fits it: let "
            "the value be absent, as in Quote | None, or loosen its pattern or length"
        )
    return bound


def quote_spans(text: str, quote: str, *, loose: bool = False) -> Iterator[tuple[int, int]]:
    """Each `(start, end)` of `text` that `quote` stands for, in code points and in order.

    The two may differ in white space, hyphenation at a line's end, soft hyphens and Unicode
    composition. With `loose`, as for a quote that a person typed, case and word edges do not count.
    """
    quote = quote.strip() if loose else quote
    spans = sorted({*exact_occurrences(text, quote), *occurrences(text, quote, ignore_case=loose)})
    if loose:
        return iter(spans)
    starts, ends = _edges(text)
    return ((start, end) for start, end in spans if start in starts and end in ends)


@lru_cache(maxsize=8)
def _quotes_of(text: str, runs: Callable[[str, _Spelling], Node], spelling: str) -> Node:
    terminal = Terminal(runs(text, _SPELLINGS[spelling]))
    terminal.single_use = True  # type: ignore[misc]
    return terminal


@lru_cache(maxsize=8)
def _edges(text: str) -> tuple[set[int], set[int]]:
    """Where words start, and where they end."""
    spans = word_spans(text)
    return {start for start, _ in spans}, {end for _, end in spans}
