"""The cells of an .xlsx workbook as its sheets show them, read a row at a time (ECMA-376, 18)."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, iterparse

from formcast.files.limits import MAX_WORKBOOK_BYTES
from formcast.files.office.number_formats import built_in_format, format_cell
from formcast.files.office.package import Package, attribute, is_true, tag

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
"""How a workbook spells a control character, or an underscore that would start such a spelling."""
_MAX_ROWS, _MAX_COLUMNS = 1 << 20, 1 << 14


class Sheet(NamedTuple):
    title: str
    part: str
    is_visible: bool


class SheetRow(NamedTuple):
    number: int
    """From 1."""
    texts: list[str]
    is_hidden: bool = False
    uncomputed: tuple[int, ...] = ()
    """The places of formulas that have no saved result. Their text is the formula."""


class Workbook:
    def __init__(self, name: str, data: IO[bytes]) -> None:
        from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

        self._package = package = Package(name, data, MAX_WORKBOOK_BYTES)
        root, parts = package.root(package.main), package.targets(package.main, "worksheet")
        if tag(root) != "workbook":
            raise ValueError("it is another kind of Office file")
        self.sheets = [
            Sheet(sheet.attrib["name"], parts[key], sheet.get("state", "visible") == "visible")
            for sheet in root.iterfind("{*}sheets/{*}sheet")
            if (key := attribute(sheet, "id")) in parts
        ]
        is_from_1904 = is_true(attribute(root.find("{*}workbookPr"), "date1904"))
        self._epoch = MAC_EPOCH if is_from_1904 else WINDOWS_EPOCH
        # A library that cannot compute formulas stores 0 for each, and asks for them on opening.
        self._has_placeholders = is_true(attribute(root.find("{*}calcPr"), "fullCalcOnLoad"))
        self._strings = [
            _string(item)
            for part in package.related(package.main, "sharedStrings")
            for item in self._elements(part, "si")
        ]
        self._formats = self._number_formats()

    def rows(self, sheet: Sheet) -> Iterator[SheetRow]:
        """Each row down to the last that is stored, the empty ones too."""
        last = 0
        for row in self._elements(sheet.part, "row"):
            number = int(float(row.get("r", last + 1)))
            if number > _MAX_ROWS:
                raise ValueError(f"it has a row {number:,}")
            yield from (SheetRow(empty, []) for empty in range(last + 1, number))
            yield self._row(number, row)
            last = number

    def hidden_columns(self, sheet: Sheet) -> set[int]:
        """Their places, from 0."""
        hidden: set[int] = set()
        with self._package.open(sheet.part) as xml:
            for _, element in iterparse(xml, ["start"]):
                if tag(element) == "sheetData":
                    break
                if tag(element) == "col" and is_true(element.get("hidden")):
                    first, last = int(element.attrib["min"]), int(element.attrib["max"])
                    hidden.update(range(max(first - 1, 0), min(last, _MAX_COLUMNS)))
        return hidden

    def _row(self, number: int, row: Element) -> SheetRow:
        from openpyxl.utils.cell import coordinate_to_tuple

        texts: dict[int, str] = {}
        uncomputed, place = [], -1
        for cell in row.iterfind("{*}c"):
            place = coordinate_to_tuple(name)[1] - 1 if (name := cell.get("r")) else place + 1
            if self._is_uncomputed(cell):
                texts[place] = f"={cell.findtext('{*}f')}"
                uncomputed.append(place)
            elif text := self._text(cell):
                texts[place] = text
        cells = [texts.get(place, "") for place in range(max(texts, default=-1) + 1)]
        return SheetRow(number, cells, is_true(row.get("hidden")), tuple(uncomputed))

    def _is_uncomputed(self, cell: Element) -> bool:
        if cell.find("{*}f") is None or cell.get("t", "n") != "n":
            return False
        result = cell.findtext("{*}v")
        return not result or (result == "0" and self._has_placeholders)

    def _text(self, cell: Element) -> str:
        from openpyxl.styles.numbers import is_date_format, is_timedelta_format
        from openpyxl.utils.datetime import from_excel, from_ISO8601

        kind, value = cell.get("t", "n"), cell.findtext("{*}v")
        if (inline := cell.find("{*}is")) is not None:
            return _string(inline)
        if not value:
            return ""
        code = self._formats.get(int(cell.get("s") or 0), "General")
        match kind:
            case "s":
                return self._strings[int(value)]
            case "b":
                return format_cell(is_true(value), code)
            case "d":
                return format_cell(from_ISO8601(value), code)
            case "n" if is_date_format(code):
                try:
                    moment = from_excel(float(value), self._epoch, is_timedelta_format(code))
                except (OverflowError, ValueError):
                    return "#VALUE!"
                return format_cell(moment, code)
            case "n":
                return format_cell(
                    int(value) if value.lstrip("-").isdigit() else float(value), code
                )
        return _unescaped(value)

    def _number_formats(self) -> dict[int, str]:
        """Each style's number format. Nothing else of a style bears on a cell's text."""
        formats = {}
        for part in self._package.related(self._package.main, "styles"):
            root = self._package.root(part)
            own = {
                int(it.attrib["numFmtId"]): it.get("formatCode", "")
                for it in root.iterfind("{*}numFmts/{*}numFmt")
            }
            for place, style in enumerate(root.iterfind("{*}cellXfs/{*}xf")):
                key = int(style.get("numFmtId") or 0)
                formats[place] = own.get(key) or built_in_format(key)
        return formats

    def _elements(self, part: str, name: str) -> Iterator[Element]:
        """The rows of a sheet or the items of the string table, each dropped once it is read."""
        parent = None
        with self._package.open(part) as xml:
            for event, element in iterparse(xml, ["start", "end"]):
                if event == "start" and tag(element) in ("sheetData", "sst"):
                    parent = element
                elif event == "end" and parent is not None and tag(element) == name:
                    yield element
                    parent.clear()


def _string(item: Element) -> str:
    """Plain text or runs of rich text, without the phonetic guides of Japanese."""
    pieces = [*item.iterfind("{*}t"), *item.iterfind("{*}r/{*}t")]
    return _unescaped("".join(piece.text or "" for piece in pieces))


def _unescaped(text: str) -> str:
    text = _ESCAPE.sub(lambda code: chr(int(code[1], 16)), text)
    # A character past U+FFFF is escaped as two halves, which are joined here.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return re.sub("\r\n?", "\n", text).strip()
