"""Joins glyphs to words, and words to phrases. Gaps are measured in ems, the size of the font."""

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple, TypeVar

from formcast.files.documents.document import SUPERSCRIPTS
from formcast.files.documents.pdf.glyphs import Glyph
from formcast.files.documents.pdf.scripts import RIGHT_TO_LEFT, UNSPACED, in_reading_order

_WORD_GAP = 0.15
"""Kerning moves letters less than this, and the tightest space is wider."""
_CELL_GAP = 0.9
"""A gap that separates two cells, on a page that does not draw its spaces, as TeX does not."""
_CELL_GAP_WITH_SPACE = 1.25
_NARROWEST_CELL_GAP = 0.4
_WIDEST_JUSTIFIED = 4
_WIDEST_TRACKING = 0.6
_FAR_IN_ORDER = 100
"""Neighbours that are drawn this many glyphs apart are in different columns."""
_MARKER = re.compile(r"[•◦▪■●○·*-]|\(?(\d{1,2}|[a-z]|[ivx]+)[.)]")
_ACCENTS = dict(
    zip(
        "`´ˆ˜¯˘˙¨˚˝ˇ¸",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        strict=True,
    )
)
"""TeX draws an accent as a glyph of its own, and then its letter in the same place."""
_REVERSED_LIGATURE = re.compile("[\u0622\u0623\u0625\u0627]\u0644|\u0647\u0644\u0644\u0627?")
"""Lam with alef, and the name of God."""


class Phrase(NamedTuple):
    """Words on one baseline with only spaces between them: a line of a column, or a cell."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    order: int

    @property
    def width(self) -> float:
        return self.right - self.left


class _Word(NamedTuple):
    glyphs: list[Glyph]
    left: float
    right: float
    baseline: float
    size: float

    @property
    def text(self) -> str:
        return "".join(glyph.text for glyph in self.glyphs)


_Placed = TypeVar("_Placed", Phrase, _Word)


def lines_of(items: Iterable[_Placed]) -> list[list[_Placed]]:
    """The items on each baseline, from the top down and from left to right."""
    lines: list[list[_Placed]] = []
    largest = None
    for item in sorted(items, key=lambda it: it.baseline):
        if largest is None or item.baseline - largest.baseline > 0.5 * min(item.size, largest.size):
            lines.append([])
            largest = item
        lines[-1].append(item)
        largest = item if item.size > 1.1 * largest.size else largest
    return [sorted(line, key=lambda it: it.left) for line in lines]


def phrases_of(glyphs: list[Glyph], right_to_left: bool) -> list[Phrase]:
    """In the order that they are drawn."""
    lines = [line for line in map(_Line, lines_of(_words(glyphs))) if line.words]
    gaps = [gap for line in lines for gap in line.gaps if gap.width > _WORD_GAP]
    spaces = [gap.width for gap in gaps if gap.has_space]
    # Where spaces are drawn, a gap with none in it need only be a little wider than they are.
    cell_gap = _CELL_GAP
    if 3 * len(spaces) > len(gaps):
        cell_gap = min(max(1.45 * median(spaces), _NARROWEST_CELL_GAP), _CELL_GAP)
    phrases = []
    for at, line in enumerate(lines):
        near = [it for it in lines[max(at - 2, 0) : at + 3] if line.is_next_to(it)]
        phrases += [_phrase(run, right_to_left) for run in line.runs(cell_gap, near)]
    return sorted(phrases, key=lambda phrase: phrase.order)


def _words(glyphs: list[Glyph]) -> Iterator[_Word]:
    """Glyphs that are drawn in turn and touch. A space is a word of its own."""
    run: list[Glyph] = []
    left = right = 0.0
    for glyph in glyphs:
        if run:
            last, size = run[-1], max(run[-1].size, glyph.size)
            is_apart = max(glyph.left - right, left - glyph.right) > _WORD_GAP * size
            reach = size if _is_mark(glyph) or _is_mark(last) else size / 2
            is_off_line = abs(glyph.baseline - last.baseline) > reach
            if is_apart or is_off_line or glyph.starts_word or " " in (glyph.text, last.text):
                yield _word(run, left, right)
                run = []
        left, right = (min(left, glyph.left), max(right, glyph.right)) if run else glyph[1:3]
        run.append(glyph)
    if run:
        yield _word(run, left, right)


def _word(glyphs: list[Glyph], left: float, right: float) -> _Word:
    largest = max(glyphs, key=lambda glyph: (not _is_mark(glyph), glyph.size))
    return _Word(glyphs, left, right, largest.baseline, largest.size)


class _Gap(NamedTuple):
    middle: float
    width: float
    """In ems."""
    has_space: bool
    """Whether a space is drawn in it. PDFium drops some, as in a justified line."""


class _Line:
    """The words on one baseline, across all of the page's columns, and the gaps between them."""

    def __init__(self, words: list[_Word]) -> None:
        spaces = sorted((it.left + it.right) / 2 for it in words if it.text == " ")
        self.words = [word for word in words if word.text != " "]
        self.gaps = []
        for before, after in pairwise(self.words):
            size = max(before.size, after.size)
            first, last = (bisect(spaces, x) for x in (before.right - size / 10, after.left))
            middle, width = (before.right + after.left) / 2, (after.left - before.right) / size
            self.gaps.append(_Gap(middle, width, last > first))

    def is_next_to(self, other: "_Line") -> bool:
        ours, theirs = self.words[0], other.words[0]
        return other is not self and abs(ours.baseline - theirs.baseline) < 2.5 * ours.size

    def runs(self, cell_gap: float, near: list["_Line"]) -> Iterator[list[_Word | None]]:
        """Splits the line where a gap is too wide for a space. `None` stands for a space."""
        justified, tracking = self._justified(near), self._tracking()
        run: list[_Word | None] = [self.words[0]]
        for gap, (before, after) in zip(self.gaps, pairwise(self.words), strict=True):
            extra = tracking if 1 in (len(before.glyphs), len(after.glyphs)) else 0
            is_wide = gap.width - 2 * extra > (_CELL_GAP_WITH_SPACE if gap.has_space else cell_gap)
            is_elsewhere = abs(after.glyphs[0].order - before.glyphs[0].order) > _FAR_IN_ORDER
            is_item = len(run) == 1 and gap.width < 2 and _is_list_item(before, after)
            is_cell_gap = is_wide and gap not in justified and not is_item
            if is_cell_gap or (is_elsewhere and gap.width > _NARROWEST_CELL_GAP):
                yield run
                run = []
            elif is_item or _is_space(gap, before, after, extra):
                run.append(None)
            run.append(after)
        yield run

    def _tracking(self) -> float:
        """The room that is added after each letter, as in a heading set L I K E  T H I S."""
        letters = sum(len(word.glyphs) == 1 and word.text.isalpha() for word in self.words)
        if letters < max(4, 0.6 * len(self.words)):
            return 0
        tracking = median(gap.width for gap in self.gaps)
        return tracking if tracking < _WIDEST_TRACKING else 0

    def _justified(self, near: list["_Line"]) -> set[_Gap]:
        """Gaps of one width in a row, which the lines `near` do not share as a table's would."""
        runs: list[list[_Gap]] = []
        for gap in self.gaps:
            if not runs or abs(gap.width - runs[-1][0].width) > 0.2:
                runs.append([])
            runs[-1].append(gap)
        found = set()
        for run in runs:
            if len(run) > 1 and _NARROWEST_CELL_GAP < run[0].width < _WIDEST_JUSTIFIED:
                is_covered = any(line.has_word_at(gap.middle) for line in near for gap in run)
                if is_covered and not any(line.shares(run) for line in near):
                    found.update(run)
        return found

    def has_word_at(self, x: float) -> bool:
        at = bisect(self.words, x, key=lambda word: word.left)
        return at > 0 and x < self.words[at - 1].right

    def shares(self, gaps: list[_Gap]) -> bool:
        """Whether this line has a wide gap of its own at each of `gaps`."""
        places = {bisect(self.words, it.middle, key=lambda word: word.left) - 1 for it in gaps}
        wide = {at for at, gap in enumerate(self.gaps) if gap.width > _NARROWEST_CELL_GAP}
        are_clear = not any(self.has_word_at(gap.middle) for gap in gaps)
        return places <= wide and are_clear and len(places) == len(gaps)


def _is_space(gap: _Gap, before: _Word, after: _Word, tracking: float) -> bool:
    ends = before.text[-1] + after.text[0]
    if RIGHT_TO_LEFT.search(before.text + after.text):
        # PDFium moves the spaces of such a line as it reorders it, so only the gap can tell.
        return gap.width > (0.1 if gap.has_space else _WORD_GAP)
    if gap.has_space or UNSPACED.search(ends):
        return gap.has_space
    # An italic f leans over most of the gap after it, which PDFium's guess allows for.
    return gap.width - tracking > _WORD_GAP or (after.glyphs[0].starts_word and not tracking)


def _is_list_item(marker: _Word, word: _Word) -> bool:
    return word.text[0].isalpha() and bool(_MARKER.fullmatch(marker.text))


def _phrase(run: list[_Word | None], right_to_left: bool) -> Phrase:
    words = [word for word in run if word]
    if any(RIGHT_TO_LEFT.search(word.text) for word in words):
        clusters = [it for word in run for it in (_clusters(word) if word else " ")]
        text = in_reading_order(clusters, right_to_left)
    else:
        text = "".join(_word_text(word) if word else " " for word in run)
    longest = max(words, key=lambda word: len(word.glyphs))
    right, order = max(it.right for it in words), min(it.glyphs[0].order for it in words)
    return Phrase(text, words[0].left, right, longest.baseline, longest.size, order)


def _word_text(word: _Word) -> str:
    texts = [glyph.text for glyph in word.glyphs]
    for at, (before, glyph) in enumerate(pairwise(word.glyphs), 1):
        if before.text in _ACCENTS and glyph.left < (before.left + before.right) / 2 < glyph.right:
            texts[at - 1 : at + 1] = "", glyph.text.replace("ı", "i") + _ACCENTS[before.text]
        # A footnote's number would otherwise become a further digit of the amount before it.
        is_raised = glyph.size < 0.9 * word.size and glyph.baseline < word.baseline - glyph.size / 4
        if is_raised and texts[at - 1][-1:].isdigit():
            texts[at] = glyph.text.translate(SUPERSCRIPTS)
    return "".join(texts)


def _clusters(word: _Word) -> list[str]:
    """From left to right, each glyph's characters: several for a ligature, and then its marks."""
    by_place: dict[tuple[float, float], str] = {}
    for glyph in word.glyphs:
        if not _is_mark(glyph):
            place = round(glyph.left, 2), round(glyph.right, 2)
            by_place[place] = by_place.get(place, "") + glyph.text
    if not by_place:
        return [word.text]
    for mark in filter(_is_mark, word.glyphs):
        nearest = min(by_place, key=lambda place: abs(sum(place) - mark.left - mark.right))
        by_place[nearest] += mark.text
    # PDFium reverses the letters within some ligatures. These have only one order.
    clusters = (by_place[place] for place in sorted(by_place, key=sum))
    return [text[::-1] if _REVERSED_LIGATURE.fullmatch(text) else text for text in clusters]


def _is_mark(glyph: Glyph) -> bool:
    return unicodedata.category(glyph.text[0]) == "Mn"
