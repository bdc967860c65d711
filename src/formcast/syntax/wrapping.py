r"""Lets a quote undo the line wrapping of its text.

Where a page has "Northern Manu-\nfacturing", a model writes "Northern Manufacturing". So such a
spelling may have one space for any white space, join a word that a line's end broke, leave out soft
hyphens, and compose its accents. `unwrapped_runs` lets a model write these spellings, and
`occurrences` finds the text's own spelling again.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from formcast.ir.nodes import Automaton, Node
from formcast.syntax.words import UNSPACED, spaced_words, suffix_automaton, word_spans

if TYPE_CHECKING:
    from regex import Pattern

_SOFT_HYPHEN = "\u00ad"
_HYPHENS = "-\u2010\u2011"
_LINE_BREAK = r"[^\S\n\r\f]*+[\n\r\f]\s*+"

# Folding turns all white space into " ", which frees "\n" and "\t" to serve as these marks.
_JOIN = "\n"
"""A line break that a quote may leave out."""
_BREAKING_HYPHEN = "\t"
"""A hyphen that a quote may leave out, along with the line break after it."""


class _Piece(NamedTuple):
    """A word and the white space before it. It is one symbol of the automaton."""

    space: str
    word: str
    joins: bool
    """Whether the space may be left out."""
    rest: tuple[str, str] | None
    """For a hyphen that may be left out, the space and the word that follow it."""


class _Folded(NamedTuple):
    """A text normalized for comparison, with maps from its offsets back to the original's."""

    text: str
    starts: dict[int, int]
    ends: dict[int, int]


def unwrapped_runs(text: str, spell: Callable[[str], bytes]) -> Node:
    """A regular node for each run of the text's words, as the text spells it or unwrapped.

    It is the suffix automaton of the words, with a few more labels on each move, and with a move
    that skips each breaking hyphen. So its size is linear in the text's.
    """

    @cache
    def labels(space: str, word: str, joins: bool) -> list[bytes]:
        spaces = [space, " " if space else "", "" if joins else space]
        whole = word[0] + word[1:].replace(_SOFT_HYPHEN, "")
        words = [word, whole, unicodedata.normalize("NFC", whole)]
        words += "-" if word in _HYPHENS else ""
        try:
            return [*map(spell, dict.fromkeys(gap + form for gap in spaces for form in words))]
        except UnicodeEncodeError:
            return []  # A lone surrogate cannot be generated.

    states = suffix_automaton(_pieces(text))
    edges = []
    for state, moves in enumerate(states):
        its_edges: list[tuple[Node, int]] = []
        for (space, word, joins, rest), target in moves.items():
            its_edges += [(label, target) for label in labels(space if state else "", word, joins)]
            if rest and state:
                (beyond,) = states[target].values()
                its_edges += [(label, beyond) for label in labels("", rest[1], False)]
        edges.append(tuple(its_edges))
    return Automaton(tuple(edges), tuple(range(1, len(edges))))


def occurrences(text: str, quote: str, *, ignore_case: bool) -> Iterator[tuple[int, int]]:
    """The spans of `text` that `quote` spells, in order. They may cut a word, but not a letter."""
    folded, starts, ends = _folded_text(text, ignore_case)
    wanted = _fold(quote, ignore_case).text
    if wanted and (_JOIN in folded or _JOIN in wanted):
        kinds = {" ": f"[ {_JOIN}]", _JOIN: f"[ {_JOIN}]?"}
        kinds["-"] = kinds[_BREAKING_HYPHEN] = f"[-{_BREAKING_HYPHEN}]"
        between = f"(?:{_BREAKING_HYPHEN}?{_JOIN})?"
        pattern = between.join(kinds.get(char) or re.escape(char) for char in wanted)
        spans = [found.span(1) for found in re.finditer(f"(?=({pattern}))", folded)]
    else:
        spans = list(exact_occurrences(folded, wanted))
    return ((starts[start], ends[end]) for start, end in spans if start in starts and end in ends)


def exact_occurrences(text: str, quote: str) -> Iterator[tuple[int, int]]:
    """The spans of `text` that equal `quote`, in order. They may overlap."""
    start = text.find(quote) if quote else -1
    while start >= 0:
        yield start, start + len(quote)
        start = text.find(quote, start + 1)


@cache
def _line_joins() -> Pattern[str]:
    """A line break after a hyphen, or within a script that has no spaces.

    The group is a hyphen between letters, which may be there only for the break. That of "10-"
    before "20" is part of the text.
    """
    import regex

    letter = r"[\p{L}\p{M}]"
    return regex.compile(
        rf"(?<={letter})(?P<hyphen>[{_HYPHENS}]){_LINE_BREAK}(?=\p{{L}})"
        rf"|(?<=\S[{_HYPHENS}]|{letter}{_SOFT_HYPHEN}){_LINE_BREAK}"
        rf"|(?<=[{UNSPACED}]){_LINE_BREAK}(?=[{UNSPACED}])"
    )


@cache
def _letters() -> Pattern[str]:
    """White space, or a character with its marks. Within a word, soft hyphens count as marks."""
    import regex

    return regex.compile(
        rf"(?P<space>\s+)|(?![{UNSPACED}])[\p{{L}}\p{{N}}_][\p{{M}}{_SOFT_HYPHEN}]*|\S\p{{M}}*"
    )


def _breaks(text: str) -> tuple[set[int], set[int]]:
    """Where the line breaks that may be left out end, and where the breaking hyphens are."""
    found = list(_line_joins().finditer(text))
    return {join.end() for join in found}, {join.start() for join in found if join["hyphen"]}


def _pieces(text: str) -> list[_Piece]:
    joins, hyphens = _breaks(text)
    words = spaced_words(text)
    return [
        _Piece(*words[n], start in joins, words[n + 1] if start in hyphens else None)
        for n, (start, _) in enumerate(word_spans(text))
    ]


def _fold(text: str, ignore_case: bool) -> _Folded:
    joins, hyphens = _breaks(text)
    forms, starts, ends, length = [], {}, {}, 0
    for found in _letters().finditer(text):
        start, end = found.span()
        if found["space"]:
            form = _JOIN if end in joins else " "
        else:
            form = _BREAKING_HYPHEN if start in hyphens else _plain_letter(found[0], ignore_case)
            starts[length], ends[length + len(form)] = start, end
        forms.append(form)
        length += len(form)
    return _Folded("".join(forms), starts, ends)


_folded_text = lru_cache(maxsize=8)(_fold)


def _plain_letter(letter: str, ignore_case: bool) -> str:
    base = "-" if letter[0] in _HYPHENS else letter[0]
    letter = unicodedata.normalize("NFD", base + letter[1:].replace(_SOFT_HYPHEN, ""))
    return letter.casefold() if ignore_case else letter
