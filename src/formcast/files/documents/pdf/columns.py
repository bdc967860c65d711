"""Splits a page where prose is set in columns, so that each column is read to its end.

A table has gaps between its columns too, but is read across them. Two things tell them apart. A
writer draws prose column by column, so that the pen jumps back up the page, and draws a table row
by row. And a column of prose has long lines, where a table has names and numbers.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from formcast.files.documents.pdf.phrases import Phrase, lines_of
from formcast.files.documents.pdf.scripts import CJK

_MAX_SECTIONS = 50


class _Gutter(NamedTuple):
    """The gap between two columns, from the baseline `top` down to the baseline `bottom`."""

    x: float
    top: float
    bottom: float
    starts_left: bool

    def is_beside(self, phrase: Phrase) -> bool:
        return self.top - phrase.size / 2 < phrase.baseline < self.bottom + phrase.size / 2

    def is_before(self, phrase: Phrase) -> bool:
        """Whether the phrase is read before the second column is."""
        if self.is_beside(phrase):
            return ((phrase.left + phrase.right) / 2 < self.x) == self.starts_left
        return phrase.baseline < self.top


def sections(phrases: list[Phrase], right_to_left: bool) -> list[list[Phrase]]:
    """The phrases in groups, each of which is read line by line before the next."""
    done: list[list[Phrase]] = []
    waiting = [phrases]
    while waiting:
        group = waiting.pop()
        is_full = len(done) + len(waiting) > _MAX_SECTIONS
        gutter = None if is_full else next(_gutters(group, right_to_left), None)
        first = [it for it in group if gutter and gutter.is_before(it)]
        if gutter and 0 < len(first) < len(group):
            waiting += [[it for it in group if not gutter.is_before(it)], first]
        else:
            done.append(group)
    return done


def _gutters(phrases: list[Phrase], right_to_left: bool) -> Iterator[_Gutter]:
    for end, start in pairwise(phrases):
        is_aside = start.left > end.right or start.right < end.left
        if is_aside and end.baseline - start.baseline > 1.8 * end.size:
            gutter = _at_jump(phrases, end, start)
            if _separates_prose(phrases, gutter):
                yield gutter
    yield from _drawn_across(lines_of(phrases), right_to_left)


def _at_jump(phrases: list[Phrase], end: Phrase, start: Phrase) -> _Gutter:
    """The gutter beside the column that begins with `start`, which is drawn just after `end`."""
    gutter = _Gutter(0, start.baseline, end.baseline, start.left > end.right)
    later = [it for it in phrases if it.order >= start.order and gutter.is_beside(it)]
    if gutter.starts_left:
        return gutter._replace(x=min(it.left for it in later if it.left > end.right) - 1)
    return gutter._replace(x=max(it.right for it in later if it.right < end.left) + 1)


def _separates_prose(phrases: list[Phrase], gutter: _Gutter) -> bool:
    beside = list(filter(gutter.is_beside, phrases))
    first = [it for it in beside if gutter.is_before(it)]
    second = [it for it in beside if not gutter.is_before(it)]
    crossing = sum(it.left < gutter.x < it.right for it in beside)
    if not first or not second or 10 * crossing > len(beside):
        return False
    if _is_prose(first) and _is_prose(second):
        return True
    # A sidebar has short lines, but they are not level with those beside it, as a table's are.
    fewer, more = sorted((lines_of(first), lines_of(second)), key=len)
    level = sum(any(abs(a[0].baseline - b[0].baseline) < 1 for b in more) for a in fewer)
    if len(fewer) >= 5 and 2 * level < len(fewer):
        return True
    return len(more) >= 10 and (_is_prose(first) or _is_prose(second)) and _is_text(first, second)


def _is_text(*sides: list[Phrase]) -> bool:
    """Whether each side is mostly words, as a column of amounts is not."""
    texts = ["".join(phrase.text for phrase in side) for side in sides]
    is_uneven = max(map(len, sides)) > 1.5 * min(map(len, sides))
    return is_uneven and all(2 * sum(map(str.isalpha, text)) > len(text) for text in texts)


def _drawn_across(lines: list[list[Phrase]], right_to_left: bool) -> Iterator[_Gutter]:
    """The gutter of columns that are drawn a line of each in turn, as OCR may draw them.

    A table is drawn in that order too. Prose differs in that most of its lines fill their column
    and start in lower case.
    """
    starts = (line[::-1] if right_to_left else line for line in lines if len(line) > 1)
    pairs = [(a, b) for a, b, *_ in starts if _is_long(a) and _is_long(b)]
    if len(pairs) < 5:
        return
    firsts = [a for a, _ in pairs]
    drawn = sorted((it for line in lines for it in line), key=lambda it: it.order)
    following = dict(pairwise(drawn))
    widest = max(it.width for it in firsts)
    signs = (
        sum(following.get(a) == b or following.get(b) == a for a, b in pairs),
        sum(it.width > 0.75 * widest for it in firsts),
        sum(it.text[0].islower() for it in firsts),
    )
    if 2 * min(signs) <= len(pairs):
        return
    x = max(b.right for _, b in pairs) + 1 if right_to_left else min(b.left for _, b in pairs) - 1
    top, bottom = firsts[0].baseline, firsts[-1].baseline
    clear = [line[0] for line in lines if not any(it.left < x < it.right for it in line)]
    # The columns go on above and below, for as long as their lines follow each other closely.
    for it in clear:
        bottom = it.baseline if 0 < it.baseline - bottom < 1.7 * it.size else bottom
    for it in reversed(clear):
        top = it.baseline if 0 < top - it.baseline < 1.7 * it.size else top
    gutter = _Gutter(x, top, bottom, not right_to_left)
    if not any(gutter.is_beside(it) and it.left < x < it.right for it in drawn):
        yield gutter


def _is_prose(phrases: list[Phrase]) -> bool:
    in_long_lines = sum(len(it.text) for it in phrases if _is_long(it))
    return in_long_lines > 0.7 * sum(len(it.text) for it in phrases)


def _is_long(phrase: Phrase) -> bool:
    text = phrase.text
    return (len(text) >= 20 and text.count(" ") >= 2) or len(CJK.findall(text)) >= 10
