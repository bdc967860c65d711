"""The tree of a regular expression. Build it with the functions here, which keep it small.

Every assertion is a look-around (`Look`): `$` is "no character follows", and `\\b` is two pairs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias

from formcast.ir.nodes import Ranges
from formcast.syntax import charsets
from formcast.syntax.source import WorkMeter

# What a tree holds anywhere within it, as bits of its `traits`.
AHEAD: Final = 1
BEHIND: Final = 2
LOOPED: Final = 4
"""An assertion under a repetition."""
LAZY: Final = 8
LOOKS: Final = AHEAD | BEHIND

ENDLESS: Final = 1 << 64
"""The width of a tree that has no longest match."""


@dataclass(slots=True, eq=False)
class _Measured:
    least: int
    """No match has fewer characters than this."""
    most: int
    traits: int


@dataclass(slots=True, eq=False)
class Literal(_Measured):
    text: str


@dataclass(slots=True, eq=False)
class OneOf(_Measured):
    ranges: Ranges


@dataclass(slots=True, eq=False)
class Seq(_Measured):
    parts: tuple[Tree, ...]


@dataclass(slots=True, eq=False)
class Alt(_Measured):
    options: tuple[Tree, ...]


@dataclass(slots=True, eq=False)
class Rep(_Measured):
    body: Tree
    min: int
    max: int | None
    lazy: bool


@dataclass(slots=True, eq=False)
class Look(_Measured):
    body: Tree
    behind: bool
    negated: bool


Tree: TypeAlias = Literal | OneOf | Seq | Alt | Rep | Look

EMPTY: Final = Seq(0, 0, 0, ())
FAIL: Final = OneOf(1, 1, 0, ())


def text(chars: str) -> Tree:
    return Literal(len(chars), len(chars), 0, chars) if chars else EMPTY


def one_of(ranges: Ranges) -> Tree:
    return OneOf(1, 1, 0, ranges) if ranges else FAIL


def seq(parts: Sequence[Tree]) -> Tree:
    if len(parts) == 1:
        return parts[0]
    flat: list[Tree] = []
    least = most = traits = 0
    for part in parts:
        if part is FAIL:
            return FAIL
        if part is not EMPTY:
            flat.append(part)
            least += part.least
            most += part.most
            traits |= part.traits
    if len(flat) < 2:
        return flat[0] if flat else EMPTY
    return Seq(least, min(most, ENDLESS), traits, tuple(flat))


def alt(options: Sequence[Tree]) -> Tree:
    if len(options) == 1:
        return options[0]
    kept = [option for option in options if option is not FAIL]
    if len(kept) < 2:
        return kept[0] if kept else FAIL
    least, most, traits = ENDLESS, 0, 0
    for option in kept:
        least = min(least, option.least)
        most = max(most, option.most)
        traits |= option.traits
    return Alt(least, most, traits, tuple(kept))


def rep(body: Tree, low: int, high: int | None, lazy: bool = False) -> Tree:
    if high == 0 or body is EMPTY or (body is FAIL and low == 0):
        return EMPTY
    if low == high == 1 or body is FAIL:
        return body
    lazy = lazy and low != high
    traits = body.traits | (LAZY if lazy else 0)
    if traits & LOOKS and high != 1:
        traits |= LOOPED
    most = min(body.most * (ENDLESS if high is None else high), ENDLESS)
    return Rep(min(body.least * low, ENDLESS), most, traits, body, low, high, lazy)


def look(body: Tree, *, behind: bool = False, negated: bool = False) -> Tree:
    if body is FAIL or (body.least == 0 and not body.traits & LOOKS):
        return EMPTY if (body is FAIL) == negated else FAIL
    return Look(0, 0, body.traits & ~LAZY | (BEHIND if behind else AHEAD), body, behind, negated)


def parts_of(tree: Tree) -> list[Tree]:
    """The tree as one flat sequence."""
    if not isinstance(tree, Seq):
        return [tree]
    flat: list[Tree] = []
    for part in tree.parts:
        if isinstance(part, Seq):
            flat += parts_of(part)
        else:
            flat.append(part)
    return flat


def edge(tree: Tree, side: int, work: WorkMeter) -> Ranges:
    """The characters that may stand first (`side` 0) or last (-1) in a match, or some more."""
    spans: list[tuple[int, int]] = []
    stack = [tree]
    while stack:
        work.spend(1)
        match stack.pop():
            case Literal(text=chars):
                spans.append((ord(chars[side]), ord(chars[side])))
            case OneOf(ranges=ranges):
                work.spend(len(ranges) // 2)
                spans += ranges
            case Rep(body=body):
                stack.append(body)
            case Alt(options=options):
                stack += options
            case Seq(parts=parts):
                for part in reversed(parts) if side else parts:
                    stack.append(part)
                    if part.least:
                        break
    return charsets.merged(spans)


def reach(tree: Tree, side: int, work: WorkMeter) -> int:
    """How many characters before (`side` 0) or after (-1) a match its assertions may look at."""
    if not tree.traits & (AHEAD if side else BEHIND):
        return 0
    work.spend(3)
    match tree:
        case Look():
            return reach(tree.body, side, work) + (
                0 if tree.behind == bool(side) else tree.body.most
            )
        case Rep():
            return reach(tree.body, side, work)
        case Alt():
            return max(reach(option, side, work) for option in tree.options)
        case Seq():
            furthest = 0
            for part in tree.parts if side else reversed(tree.parts):
                furthest = max(furthest - part.least, reach(part, side, work))
            return furthest
        case _:
            return 0


def boundary(word: Ranges, *, negated: bool = False) -> Tree:
    """`\\b`, or `\\B`, where `word` are the characters of words."""
    char = one_of(word)
    after_word = seq([look(char, behind=True), look(char, negated=not negated)])
    elsewhere = seq([look(char, behind=True, negated=True), look(char, negated=negated)])
    return alt([after_word, elsewhere])


ANY: Final = one_of(charsets.EVERYTHING)
ANYTHING: Final = rep(ANY, 0, None)
START: Final = look(ANY, behind=True, negated=True)
END: Final = look(ANY, negated=True)
