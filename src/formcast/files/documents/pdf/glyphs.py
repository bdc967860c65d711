"""A page's glyphs, grouped by the way that their text runs and measured along it."""

import ctypes
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from pypdfium2 import raw

from formcast.files.documents.pdf.boxes import Box
from formcast.files.documents.pdf.scripts import CJK

_REPLACED = {"\x02": "-", "\ufffe": "-", "\xad": "-", "\uf0b7": "•", "\uf0a7": "•"}
"""PDFium marks a hyphen at a line's end with a code of its own. Word's bullets are private ones."""
_DOWNWARDS = 270


class Glyph(NamedTuple):
    """Distances are in points: `left` and `right` along the line, and `baseline` down the page."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    order: int
    """Its place among the page's glyphs as they are drawn, which is mostly as they are read."""
    starts_word: bool = False
    """Whether PDFium guesses that a space, which is not drawn, comes before it."""


class _Drawn(NamedTuple):
    """A glyph in the page's own coordinates, whose y grows upwards."""

    text: str
    degrees: int
    origin: tuple[float, float]
    box: tuple[float, float, float, float]
    size: float
    starts_word: bool


def glyphs_by_direction(page: Any, characters: Any, boxes: list[Box]) -> list[list[Glyph]]:
    """The glyphs of each direction, the commonest first."""
    drawn = list(_drawn(characters.raw, page.get_bbox()))
    for box in boxes:
        _insert(box, drawn)
    is_vertical = _is_vertical(drawn)
    groups = defaultdict(list)
    for order, it in enumerate(drawn):
        if is_vertical and it.degrees == 0 and CJK.match(it.text):
            # An upright character in a vertical line takes a square, whatever its box.
            x, y = it.origin
            glyph = Glyph(it.text, -y - 0.88 * it.size, -y + 0.12 * it.size, -x, it.size, order)
            groups[_DOWNWARDS].append(glyph)
        else:
            groups[it.degrees].append(_turned(it, order))
    return sorted(groups.values(), key=len, reverse=True)


def lacks_font(page: Any) -> bool:
    """Whether PDFium has dropped characters, for want of a Chinese, Japanese or Korean font.

    Such fonts are often not embedded. If the machine has none either, a character that is drawn by
    itself has no width, and PDFium leaves it out of the text as it does a lone space.
    """
    width = ctypes.c_float()
    for text in page.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        left, _, right, _ = text.get_bounds()
        if left == right and not raw.FPDFFont_GetIsEmbedded(font := raw.FPDFTextObj_GetFont(text)):
            raw.FPDFFont_GetGlyphWidth(font, ord("一"), 1, width)
            if width.value == 1 and not raw.FPDFFont_GetGlyphPath(font, ord("一"), 1):
                return True
    return False


def _insert(box: Box, drawn: list[_Drawn]) -> None:
    """Puts a form's box on the line of the nearest glyph, as if it were drawn next to that."""
    middle = (box.bottom + box.top) / 2
    beside = [
        (max(it.box[0] - box.right, box.left - it.box[2]), place)
        for place, it in enumerate(drawn)
        if it.degrees == 0 and it.box[1] <= middle <= it.box[3]
    ]
    place, baseline, size = len(drawn), box.bottom, max(box.top - box.bottom, 0.1)
    if beside:
        label = drawn[place := min(beside)[1]]
        baseline, size = label.origin[1], label.size
        place += label.origin[0] < box.left
    corners = box.left, box.bottom, box.right, box.top
    drawn.insert(place, _Drawn(box.text, 0, (box.left, baseline), corners, size, True))


def _drawn(characters: Any, bounds: tuple[float, float, float, float]) -> Iterator[_Drawn]:
    box, matrix, x, y = raw.FS_RECTF(), raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    guessed = None
    for at in range(raw.FPDFText_CountChars(characters)):
        if not (text := _character(characters, at)):
            continue
        # PDFium adds spaces and line breaks of its own, and knows nothing of columns.
        if text == " " and raw.FPDFText_IsGenerated(characters, at):
            guessed = at if raw.FPDFText_GetUnicode(characters, at) == ord(" ") else None
            continue
        raw.FPDFText_GetLooseCharBox(characters, at, box)
        is_beside = box.right < bounds[0] or box.left > bounds[2]
        if is_beside or box.top < bounds[1] or box.bottom > bounds[3]:
            continue
        raw.FPDFText_GetCharOrigin(characters, at, x, y)
        raw.FPDFText_GetMatrix(characters, at, matrix)
        size = raw.FPDFText_GetFontSize(characters, at)
        angle = math.degrees(math.atan2(matrix.b * size, matrix.a * size))
        size = abs(size) * math.hypot(matrix.c, matrix.d)
        # The size of a Type 3 font is in units of its own.
        if size < (extent := max(box.top - box.bottom, box.right - box.left)) / 6:
            size = extent
        # The lines of a scan that OCR has read lean by a degree or two.
        degrees = round(angle / 90) * 90 if abs((angle + 45) % 90 - 45) < 5 else round(angle)
        corners = box.left, box.bottom, box.right, box.top
        yield _Drawn(
            text, degrees % 360, (x.value, y.value), corners, max(size, 0.1), guessed == at - 1
        )


def _character(characters: Any, at: int) -> str:
    code = raw.FPDFText_GetUnicode(characters, at)
    if 0xD800 <= code < 0xDC00:
        code = 0x10000 + (code - 0xD800 << 10) + raw.FPDFText_GetUnicode(characters, at + 1) % 0x400
    if 0xDC00 <= code < 0xE000 or code > 0x10FFFF:
        return ""
    text = _REPLACED.get(chr(code), chr(code))
    if text.isspace():
        return " "
    # Ligatures, the joining forms of Arabic, and the radicals that share a Chinese word's glyph.
    if 0xFB00 <= code < 0xFE00 or 0xFE70 <= code < 0xFEFF or 0x2F00 <= code < 0x2FE0:
        return unicodedata.normalize("NFKC", text)
    return {"Cc": "\ufffd", "Cf": ""}.get(unicodedata.category(text), text)


def _is_vertical(drawn: list[_Drawn]) -> bool:
    """Whether most Chinese, Japanese or Korean characters stand under the one before them."""
    balance = 0
    for before, after in pairwise(it for it in drawn if it.degrees == 0 and CJK.match(it.text)):
        across, down = after.origin[0] - before.origin[0], before.origin[1] - after.origin[1]
        is_under = abs(across) < 0.2 * after.size and 0.8 < down / after.size < 1.15
        balance += 1 if is_under else -1
    return balance > 0


def _turned(it: _Drawn, order: int) -> Glyph:
    (x, y), (left, bottom, right, top) = it.origin, it.box
    if it.degrees == 0:
        return Glyph(it.text, left, right, -y, it.size, order, it.starts_word)
    cos, sin = math.cos(math.radians(it.degrees)), math.sin(math.radians(it.degrees))
    ends = [a * cos + b * sin for a in (left, right) for b in (bottom, top)]
    # The box is upright, so around a slanted glyph it is wider than the glyph.
    excess = it.size * abs(sin * cos)
    return Glyph(it.text, min(ends) + excess, max(ends) - excess, x * sin - y * cos, it.size, order)
