"""Splits a text into words, and builds the automaton of all its runs of whole words.

A *word* is a run of letters or a run of digits, so "250mg" is 250|mg. Any other character that is
not white space is a word by itself, with the marks that belong to it: a comma, a whole emoji, or
one character of a script that puts no spaces around its words. So "Dr. Wu去了" is Dr|.|Wu|去|了.
A particle that Arabic, Hebrew or Amharic writes against the next word is a word too.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

from formcast.ir.nodes import NOTHING, Automaton, Node

if TYPE_CHECKING:
    from regex import Pattern

_Symbol = TypeVar("_Symbol")

# Scripts in which each character counts as a word. Korean has spaces, but joins particles to the
# name before them. Line_Break=SA is Thai, Lao, Khmer and similar scripts.
UNSPACED = (
    r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Bopomofo}\p{Yi}\p{Hangul}\p{Line_Break=SA}"
)
_JOINERS = r"\p{M}\u00ad\u200c\u200d"
_ABJAD = r"[[\p{scx=Arabic}\p{scx=Hebrew}]&&\p{L}]"
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]--[{_ABJAD}--\p{{Lm}}]]"
_DIGIT = rf"[\p{{N}}--[{UNSPACED}]]"
_RUN = "|".join(rf"{kind}[{kind}{_JOINERS}]*+" for kind in (_ABJAD, _LETTER, _DIGIT))

# The particles that a script writes against the next word, in the order in which they combine.
# Spelling cannot tell a particle from a word's own first letter, so بيروت is also ب|يروت.
_PARTICLES = (
    ("وف", "بكل"),  # Arabic: "and" or "so", then "in", "as" or "to".
    ("ו", "כמ", "ש", "בכלמ", "ה"),  # Hebrew: "and", "when" or "that", a preposition, "the".
    ("በለየከ",),  # Amharic: "in", "to", "of" or "from".
)
_PARTICLE_LETTERS = frozenset("".join(map("".join, _PARTICLES)))


@cache
def _word() -> Pattern[str]:
    """A regex whose group is the next word, with any particles. Underscores join runs into one."""
    import regex  # `re` knows neither scripts nor grapheme clusters.

    return regex.compile(rf"(?V1)\G\s*+((?:{_RUN}|(?=_))(?:_[_{_JOINERS}]*+(?:{_RUN})?)*+|\X)")


@cache
def _particles() -> Pattern[str]:
    """A regex with a group for each particle that starts a word. Two letters must remain."""
    import regex

    clusters = (
        "".join(rf"([{letters}][\p{{M}}\u0640]*+)?" for letters in script) for script in _PARTICLES
    )
    return regex.compile(rf"(?:{'|'.join(clusters)})(?!^)(?=\X\X)")


def word_spans(text: str) -> list[tuple[int, int]]:
    """The start and the end of each word, in code points."""
    spans = []
    for found in _word().finditer(text):
        start, end = found.span(1)
        if text[start] in _PARTICLE_LETTERS and (cluster := _particles().match(found[1])):
            for particle in filter(None, cluster.groups()):
                spans.append((start, start + len(particle)))
                start += len(particle)
        spans.append((start, end))
    return spans


def spaced_words(text: str) -> list[tuple[str, str]]:
    """Each word, and before it the white space that parts it from the last."""
    spans = pairwise([(0, 0), *word_spans(text)])
    return [(text[last:start], text[start:end]) for (_, last), (start, end) in spans]


def word_runs(text: str, spell: Callable[[str], bytes]) -> Node:
    """A regular node for each run of one or more of the text's words, as `spell` writes it."""
    return runs_of(spaced_words(text), spell)


def runs_of(pieces: list[tuple[str, str]], spell: Callable[[str], bytes]) -> Node:
    """A regular node for each run of `pieces`, which are (preceding space, word) pairs.

    A run omits its first space. The node is a suffix automaton, with under two states per word.
    """
    symbols = [space + word for space, word in pieces]
    words = dict(zip(symbols, (word for _, word in pieces), strict=True))

    def label(piece: str) -> Node:
        try:
            return spell(piece)
        except UnicodeEncodeError:
            return NOTHING  # A lone surrogate cannot be generated.

    start, *others = suffix_automaton(symbols)
    labels = {symbol: label(symbol) for symbol in start}
    edges = [tuple([(label(words[symbol]), state) for symbol, state in start.items()])]
    edges += [tuple([(labels[symbol], state) for symbol, state in one.items()]) for one in others]
    return Automaton(tuple(edges), tuple(range(1, len(edges))))


def suffix_automaton(symbols: list[_Symbol]) -> list[dict[_Symbol, int]]:
    """Each state's moves, such that the paths from state 0 spell exactly the runs of `symbols`.

    This is the usual on-line construction. A state stands for the runs that end at the same
    places; `longest` is the length of its longest, and `link` the state of the next shorter ones.
    """
    moves: list[dict[_Symbol, int]] = [{}]
    longest, link = [0], [-1]

    def add_state(its_moves: dict[_Symbol, int], its_longest: int, its_link: int) -> int:
        moves.append(its_moves)
        longest.append(its_longest)
        link.append(its_link)
        return len(moves) - 1

    last = 0
    for symbol in symbols:
        state, last = last, add_state({}, longest[last] + 1, 0)
        while state >= 0 and symbol not in moves[state]:
            moves[state][symbol] = last
            state = link[state]
        if state < 0:
            continue
        known = link[last] = moves[state][symbol]
        if longest[known] > longest[state] + 1:
            # Only the shorter runs of `known` end here too, so they get a state of their own.
            split = add_state(dict(moves[known]), longest[state] + 1, link[known])
            link[known] = link[last] = split
            while state >= 0 and moves[state].get(symbol) == known:
                moves[state][symbol] = split
                state = link[state]
    return moves
