"""A form's check boxes and radio buttons, as `[x]` and `[ ]`. Their ticks are only drawings."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdfium2 import raw

_KINDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)


class Box(NamedTuple):
    """In the page's own coordinates, whose y grows upwards."""

    text: str
    left: float
    bottom: float
    right: float
    top: float


def take_boxes(pdf: Any, page: Any) -> list[Box]:
    """Removes them from the page, or a tick from a font of symbols would be read as a letter."""
    found = [*_boxes(pdf.formenv, page)] if pdf.formenv else []
    for place, _ in reversed(found):
        raw.FPDFPage_RemoveAnnot(page, place)
    return [box for _, box in found]


def _boxes(form: Any, page: Any) -> Iterator[tuple[int, Box]]:
    edges = raw.FS_RECTF()
    for place in range(raw.FPDFPage_GetAnnotCount(page)):
        widget = raw.FPDFPage_GetAnnot(page, place)
        is_shown = not raw.FPDFAnnot_GetFlags(widget) & raw.FPDF_ANNOT_FLAG_HIDDEN
        if is_shown and raw.FPDFAnnot_GetFormFieldType(form, widget) in _KINDS:
            raw.FPDFAnnot_GetRect(widget, edges)
            text = "[x]" if raw.FPDFAnnot_IsChecked(form, widget) else "[ ]"
            left, right = sorted((edges.left, edges.right))
            bottom, top = sorted((edges.bottom, edges.top))
            yield place, Box(text, left, bottom, right, top)
        raw.FPDFPage_CloseAnnot(widget)
