"""Tells a page that can be read only by looking at it from one with text, or with nothing."""

import re
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from pypdfium2 import raw

from formcast.files.documents.document import STAMP_CHARACTERS

_OUTLINED_SHAPES = 50
"""A page with no text and this many shapes has had its letters turned into outlines."""
_MARGIN = 0.07
"""The share of each side where a fax machine or a signing service adds its line to a scan."""
_LOGO = 0.03
"""The largest share of a page that a logo takes. A till receipt takes more."""
_SCANNER_EDGE = 0.03
_BLANK_PIXELS = 800
_PAPER, _CONTRAST = 200, 32
"""Of 255: paper is at least this light, and ink is this much darker than its paper."""
_SPECKS = 0.0001
"""The share of a blank page that may be dust. One word of small print takes more."""


def is_scan(page: Any, characters: Any, text: str) -> bool:
    """Whether what the page says can be had only by looking at it."""
    letters = "".join(text.split())
    # A font that does not say which characters its glyphs are gives private-use ones, or none.
    if 2 * len(re.findall("[\ue000-\uf8ff\ufffd]", letters)) > len(letters):
        return True
    left, bottom, right, top = page.get_bbox()
    across, down = _MARGIN * (right - left), _MARGIN * (top - bottom)
    body = characters.get_text_bounded(left + across, bottom + down, right - across, top - down)
    if len("".join(body.split())) > STAMP_CHARACTERS:
        return False
    if letters:
        # With no more than a header and a footer, a smaller picture is all that the page says.
        return _picture_share(page) > (1 / 2 if body.strip() else 1 / 8)
    return _picture_share(page) > 0 or _has_outlines(page)


def is_blank(page: Any, text: str) -> bool:
    """Whether a scan shows only a logo, or bare paper as the back of a sheet does."""
    # A picture within a form has its bounds in the form's own units, so its size is not known.
    has_forms = any(page.get_objects([raw.FPDF_PAGEOBJ_FORM]))
    if not (text or has_forms or _has_outlines(page)) and _picture_share(page) < _LOGO:
        return True
    scale = _BLANK_PIXELS / max(*page.get_size(), 1)
    edges = [_SCANNER_EDGE * side for side in 2 * page.get_size()]
    with closing(page.render(scale=scale, crop=edges, grayscale=True)) as bitmap:
        shades = np.asarray(bitmap.to_pil().convert("L"))
    paper = np.median(shades)
    return bool(paper >= _PAPER and np.mean(shades < paper - _CONTRAST) < _SPECKS)


def _picture_share(page: Any) -> float:
    """The share of the page that its pictures cover."""
    bounds = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return float(area / max(page.get_width() * page.get_height(), 1))


def _has_outlines(page: Any) -> bool:
    shapes = islice(page.get_objects([raw.FPDF_PAGEOBJ_PATH]), _OUTLINED_SHAPES)
    return len(list(shapes)) == _OUTLINED_SHAPES
