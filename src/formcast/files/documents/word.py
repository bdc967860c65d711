"""The text of a .docx file, with its tracked changes accepted (ECMA-376, 17).

The headers come first, since a letterhead is often there. The body, the notes and the footers
follow. Comments, deleted text and hidden text are left out.
"""

import io
from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

from formcast.files.documents.document import (
    STAMP_CHARACTERS,
    STRUCK,
    SUPERSCRIPTS,
    Document,
    check_depth,
    table_row,
    tidied,
)
from formcast.files.documents.word_lists import Lists
from formcast.files.errors import FileError
from formcast.files.limits import MAX_DOCUMENT_BYTES, MAX_UNPACKED_BYTES
from formcast.files.office.package import DAMAGE, OLE_MAGIC, Package, attribute, is_true, tag

_CHARACTERS = {"br": "\n", "cr": "\n", "noBreakHyphen": "-", "ptab": "\t", "tab": "\t"}
_INVISIBLE = {"del", "Fallback", "moveFrom", "pPr", "rPr", "rt", "sdtPr"}
"""A drawing is stored twice, as a `Choice` and as a `Fallback`. `rt` is a phonetic guide."""
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp")
_MAX_COLUMNS = 63
_LARGE_PICTURE = 150 * 360_000**2
"""A quarter of a page: 150 cm², in the units of a drawing's extent."""


def read_word(name: str, data: bytes) -> Document:
    if data.startswith(OLE_MAGIC):
        raise FileError(f"{name} has a password, or is an old .doc: save it as .docx without one")
    try:
        package = Package(name, io.BytesIO(data), MAX_UNPACKED_BYTES)
        if tag(package.root(package.main)) != "document":
            raise ValueError("it is another kind of Office file")
        reader = _Reader(name, Lists(package))
        headers, footnotes, endnotes, footers = (
            [reader.text(package.root(part)) for part in package.related(package.main, kind)]
            for kind in ("header", "footnotes", "endnotes", "footer")
        )
        body = reader.text(root := package.root(package.main))
        pictures = package.related(package.main, "image") if _is_scan(root, body) else []
    except DAMAGE as error:
        raise FileError(f"{name} is a damaged Word file ({error}): save it again") from None
    parts = dict.fromkeys(map(tidied, [*headers, body, *footnotes, *endnotes, *footers]))
    scans = [partial(_picture, name, package, it) for it in pictures if it.endswith(_PICTURES)]
    return Document(name, "\n\n".join(filter(None, parts)), tuple(scans), bool(scans))


def _is_scan(root: Element, body: str) -> bool:
    """Whether the body is only pictures, or a title above a large one, as a pasted scan is."""
    if len("".join(body.split())) > STAMP_CHARACTERS:
        return False
    areas = (int(it.get("cx", 0)) * int(it.get("cy", 0)) for it in root.iterfind(".//{*}extent"))
    return not body.strip() or any(area > _LARGE_PICTURE for area in areas)


class _Reader:
    def __init__(self, name: str, lists: Lists) -> None:
        self._name, self._lists = name, lists

    def text(self, element: Element, depth: int = 0) -> str:
        check_depth(self._name, depth)
        name = tag(element)
        if name == "t":
            return element.text or ""
        if name in _CHARACTERS:
            return _CHARACTERS[name]
        if name in _INVISIBLE or _is_hidden(element):
            return ""
        if name == "tr":
            return table_row(list(self._cells(element, depth))) + "\n"
        if name == "checkBox":
            state = element.find("{*}checked")
            state = element.find("{*}default") if state is None else state
            return "[x]" if state is not None and _is_on(state) else "[ ]"
        label = self._lists.label(element) if name == "p" else ""
        inner = "".join([self.text(child, depth + 1) for child in element])
        match name:
            case "p":
                return f"{label}{inner.replace(2 * STRUCK, '')}\n"
            case "r" if inner.strip():
                return _styled(element, inner)
            case "tbl" | "txbxContent":
                return f"\n{inner}\n"
            case "footnoteReference" | "endnoteReference":
                return f"[{attribute(element, 'id')}]"
            case "footnote" | "endnote" if inner.strip():
                return f"[{attribute(element, 'id')}] {inner.lstrip()}"
        return inner

    def _cells(self, row: Element, depth: int) -> Iterator[str]:
        """A text for each column, so that a merged cell moves no other out of its column."""
        check_depth(self._name, depth)
        yield from [""] * _count(row.find("{*}trPr/{*}gridBefore"), 0)
        for child in row:
            if tag(child) == "tc":
                yield self.text(child, depth + 1)
                yield from [""] * (_count(child.find("{*}tcPr/{*}gridSpan"), 1) - 1)
            elif tag(child) in ("customXml", "sdt", "sdtContent"):
                yield from self._cells(child, depth + 1)


def _styled(run: Element, text: str) -> str:
    """A run's text, with the formatting that changes what it says."""
    if attribute(run.find("{*}rPr/{*}vertAlign"), "val") == "superscript":
        text = text.translate(SUPERSCRIPTS)
    strikes = (it for kind in ("strike", "dstrike") for it in run.iterfind(f"{{*}}rPr/{{*}}{kind}"))
    return f"{STRUCK}{text}{STRUCK}" if any(map(_is_on, strikes)) else text


def _is_hidden(element: Element) -> bool:
    match tag(element):
        case "r":
            return any(map(_is_on, element.iterfind("{*}rPr/{*}vanish")))
        case "tr":
            return element.find("{*}trPr/{*}del") is not None
    return False


def _is_on(switch: Element) -> bool:
    return is_true(attribute(switch, "val", "1"))


def _count(element: Element | None, default: int) -> int:
    return min(int(attribute(element, "val") or default), _MAX_COLUMNS)


def _picture(name: str, package: Package, part: str) -> bytes:
    try:
        with package.open(part) as picture:
            return picture.read(MAX_DOCUMENT_BYTES)
    except DAMAGE as error:
        raise FileError(f"{name} has a damaged picture ({error}): save it again") from None
