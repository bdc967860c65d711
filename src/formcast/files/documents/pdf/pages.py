"""Opens a PDF, and reads each page as text or sets it aside as a scan."""

import threading
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from formcast.errors import LimitError
from formcast.files.documents.document import Document, check_length
from formcast.files.documents.images import as_png
from formcast.files.documents.pdf.boxes import Box, take_boxes
from formcast.files.documents.pdf.columns import sections
from formcast.files.documents.pdf.glyphs import glyphs_by_direction, lacks_font
from formcast.files.documents.pdf.phrases import phrases_of
from formcast.files.documents.pdf.rows import section_text
from formcast.files.documents.pdf.scans import is_blank, is_scan
from formcast.files.documents.pdf.scripts import is_right_to_left
from formcast.files.documents.pdf.streams import check_unpacked_size
from formcast.files.errors import FileError
from formcast.files.limits import MAX_PAGES

_PDFIUM = threading.Lock()
"""PDFium may be used by only one thread at a time, even for different files."""
_SCAN_DPI, _SCAN_PIXELS = 150, 2000


def read_pdf(name: str, data: bytes) -> Document:
    check_unpacked_size(name, data)
    texts, scans, length, has_scan = [], [], 0, False
    with _opened(name, data) as pdf:
        if len(pdf) > MAX_PAGES:
            raise LimitError(f"{name} has over {MAX_PAGES:,} pages: split it")
        for number in range(len(pdf)):
            page, boxes = _page(pdf, number)
            with closing(page):
                if lacks_font(page):
                    raise FileError(
                        f"{name} needs a Chinese, Japanese or Korean font that it does not embed: "
                        "install one, such as Noto Sans CJK"
                    )
                characters = page.get_textpage()
                check_length(name, length := length + characters.count_chars())
                text = _text(page, characters, boxes)
                if is_scan(page, characters, text):
                    has_scan = has_scan or not is_blank(page, text)
                    scans.append(partial(_rendered, name, data, number))
                elif text:
                    texts.append(text)
    return Document(name, "\n\n".join(texts), tuple(scans), has_scan or bool(scans and not texts))


@contextmanager
def _opened(name: str, data: bytes) -> Iterator[Any]:
    try:
        with _PDFIUM, closing(pdfium.PdfDocument(data)) as pdf:
            if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
                raise FileError(f"{name} is an XFA form, which only Acrobat shows: print it to PDF")
            if pdf.get_formtype() == raw.FORMTYPE_ACRO_FORM:
                pdf.init_forms()
            yield pdf
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise FileError(f"{name} is locked with a password: save a copy without one") from None
        raise FileError(f"{name} is damaged, or is not a PDF: save or download it again") from None


def _page(pdf: Any, number: int) -> tuple[Any, list[Box]]:
    """The page, with what was typed into its form as part of its text, and the form's boxes."""
    page = pdf[number]
    if not raw.FPDFPage_GetAnnotCount(page):
        return page, []
    boxes = take_boxes(pdf, page)
    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    page.close()
    return pdf[number], boxes


def _text(page: Any, characters: Any, boxes: list[Box]) -> str:
    """Text that runs another way than most, such as a watermark or a margin's note, comes last."""
    texts = []
    for glyphs in glyphs_by_direction(page, characters, boxes):
        right_to_left = is_right_to_left("".join(glyph.text for glyph in glyphs))
        parts = sections(phrases_of(glyphs, right_to_left), right_to_left)
        texts.append("\n".join(section_text(part, right_to_left) for part in parts))
    return unicodedata.normalize("NFC", "\n\n".join(filter(None, texts)))


def _rendered(name: str, data: bytes, number: int) -> bytes:
    with _opened(name, data) as pdf, closing(pdf[number]) as page:
        scale = min(_SCAN_DPI / 72, _SCAN_PIXELS / max(*page.get_size(), 1))
        with closing(page.render(scale=scale)) as bitmap:
            return as_png(bitmap.to_pil())
