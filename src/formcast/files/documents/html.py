"""The text of a web page, less what its own markup hides. No script runs, and no style sheet."""

import re
from typing import Any, NamedTuple

from lxml import etree

from formcast.files.documents.document import (
    STRUCK,
    SUPERSCRIPTS,
    check_depth,
    check_length,
    table_row,
    tidied,
)
from formcast.files.documents.plain import decoded

_INVISIBLE = {"datalist", "head", "iframe", "noembed", "rp", "rt", "script", "style", "template"}
_PARAGRAPHS = {"blockquote", "dl", "h1", "h2", "h3", "h4", "h5", "h6", "hr", "p", "pre", "table"}
_BLOCKS = {"address", "article", "aside", "caption", "center", "dd", "details", "div", "dt"}
_BLOCKS |= {"fieldset", "figcaption", "figure", "footer", "form", "header", "legend", "li", "main"}
_BLOCKS |= {"nav", "ol", "section", "summary", "text", "tr", "ul"}
_HIDING = re.compile(r"(?i)(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)")
_KEEPS_SPACES = re.compile(r"(?i)white-space\s*:\s*(pre|break-spaces)")
_STRUCK = re.compile(r"(?i)text-decoration(-line)?\s*:[^;]*line-through")
_BOX = re.compile(r"(?i)display\s*:\s*(block|inline-block|table-cell)|float\s*:\s*(left|right)")
_ROW_OF_BOXES = re.compile(r"(?i)display\s*:\s*(inline-)?(flex|grid)")
_ROW_CLASSES = {"flex", "grid", "d-flex", "d-grid"}
"""Tailwind's and Bootstrap's names for those styles."""
_CHARSET = re.compile(rb"""(?i)<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""")
_MAX_SPAN = 100


def html_text(
    name: str, data: bytes, encoding: str | None = None, declared: str | None = None
) -> str:
    if not declared and (found := _CHARSET.search(data, 0, 4096)):
        declared = found[1].decode()
    source = decoded(name, data, encoding, declared).encode(errors="replace")
    page = _Page(name)
    # With a target the parser builds no tree, so its own limit on depth cuts nothing off.
    parser = etree.HTMLParser(target=page, encoding="utf-8", no_network=True, huge_tree=True)
    parser.feed(source or b" ")
    parser.close()
    return tidied(page.text())


class _Flow:
    """Text as a browser sets it: runs of white space are one space, and line breaks merge."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._gap = ""

    def write(self, text: str) -> None:
        """Writes `text` as it is."""
        if self.pieces and not (self._gap == " " and self.pieces[-1].endswith(("\n", " "))):
            self.pieces.append(self._gap.removeprefix("\n" * self.pieces[-1].endswith("\n")))
        self.pieces.append(text)
        self._gap = ""

    def write_words(self, text: str) -> None:
        if text[:1].isspace():
            self.separate(" ")
        if words := text.split():
            self.write(" ".join(words))
            if text[-1].isspace():
                self.separate(" ")

    def separate(self, gap: str) -> None:
        """Puts at least `gap` (a space, a line break or an empty line) before further text."""
        self._gap = max(self._gap, gap, key=["", " ", "\n", "\n\n"].index)


class _Table:
    def __init__(self) -> None:
        self.cells: list[str] = []
        self._rows_left: dict[int, int] = {}
        """By column, how many more rows a cell from above takes."""

    def add(self, text: str, columns: int, rows: int) -> None:
        while self._rows_left.get(len(self.cells)):
            self.cells.append("")
        for piece in [text] + [""] * (columns - 1):
            self._rows_left[len(self.cells)] = rows
            self.cells.append(piece)

    def end_row(self) -> str:
        self._rows_left = {at: left - 1 for at, left in self._rows_left.items() if left > 1}
        cells, self.cells = self.cells, []
        return table_row(cells)


class _Element(NamedTuple):
    attributes: dict[str, str]
    is_hidden: bool = False
    is_verbatim: bool = False
    is_raised: bool = False
    is_box: bool = False
    """Whether a style sets it apart from its neighbours, even with no space between them."""

    @property
    def holds_boxes(self) -> bool:
        classes, style = (self.attributes.get(name, "") for name in ("class", "style"))
        return bool(_ROW_OF_BOXES.search(style) or _ROW_CLASSES.intersection(classes.split()))


class _Page:
    """Takes the parser's events. A table's cell is written to a flow of its own."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._flows, self._tables = [_Flow()], [_Table()]
        self._counters: list[int | None] = [None]
        """For each open list, its next number, or `None` if it has bullets."""
        self._open = [_Element({})]
        self._length = 0

    def text(self) -> str:
        return "\n".join("".join(flow.pieces) for flow in self._flows)

    def start(self, tag: str, given: Any) -> None:
        attributes, parent = dict(given), self._open[-1]
        is_hidden, is_verbatim = parent.is_hidden, parent.is_verbatim
        style = attributes.get("style", "")
        is_hidden |= tag in _INVISIBLE or "hidden" in attributes or bool(_HIDING.search(style))
        is_hidden |= tag == "option" and "selected" not in attributes
        is_verbatim |= tag in ("pre", "textarea") or bool(_KEEPS_SPACES.search(style))
        is_raised = parent.is_raised or tag == "sup"
        is_box = parent.holds_boxes or bool(_BOX.search(style))
        element = _Element(attributes, is_hidden, is_verbatim, is_raised, is_box)
        self._open.append(element)
        if is_hidden:
            return
        self._separate_at(tag, element)
        flow = self._flows[-1]
        match tag:
            case "br":
                flow.write("\n")
            case "table":
                self._tables.append(_Table())
                check_depth(self._name, len(self._tables))
            case "td" | "th":
                self._flows.append(_Flow())
            case "ol" | "ul":
                self._counters.append(_number(attributes, "start") if tag == "ol" else None)
            case "li":
                number = self._counters[-1]
                self._counters[-1] = None if number is None else number + 1
                flow.write("- " if number is None else f"{number}. ")
            case "input":
                flow.write_words(f" {_field_value(attributes)} ")
        if _is_struck(tag, attributes):
            self._flows[-1].write(STRUCK)

    def end(self, tag: str) -> None:
        element = self._open.pop()
        if element.is_hidden:
            return
        if _is_struck(tag, attributes := element.attributes):
            self._flows[-1].write(STRUCK)
        match tag:
            case "td" | "th":
                spans = (min(_number(attributes, it), _MAX_SPAN) for it in ("colspan", "rowspan"))
                self._tables[-1].add("".join(self._flows.pop().pieces), *spans)
            case "tr" | "table" | "html":
                if row := self._tables[-1].end_row():
                    self._flows[-1].separate("\n")
                    self._flows[-1].write(row)
                if tag == "table":
                    self._tables.pop()
            case "ol" | "ul":
                self._counters.pop()
        self._separate_at(tag, element)

    def data(self, text: str) -> None:
        element = self._open[-1]
        if not element.is_hidden:
            text = text.translate(SUPERSCRIPTS) if element.is_raised else text
            self._length += len(text.strip())
            check_length(self._name, self._length)
            (self._flows[-1].write if element.is_verbatim else self._flows[-1].write_words)(text)

    def close(self) -> None:
        pass

    def _separate_at(self, tag: str, element: _Element) -> None:
        flow = self._flows[-1]
        follows_marker = bool(flow.pieces) and re.fullmatch(r"(-|\d+\.) ", flow.pieces[-1])
        if (tag in _PARAGRAPHS or tag in _BLOCKS) and (tag == "li" or not follows_marker):
            flow.separate("\n\n" if tag in _PARAGRAPHS else "\n")
        elif element.is_box:
            flow.separate(" ")


def _is_struck(tag: str, attributes: dict[str, str]) -> bool:
    return tag in ("del", "s", "strike") or bool(_STRUCK.search(attributes.get("style", "")))


def _number(attributes: dict[str, str], name: str) -> int:
    found = re.match(r"\s*(\d{1,9})", attributes.get(name) or "")
    return max(int(found[1]), 1) if found else 1


def _field_value(attributes: dict[str, str]) -> str:
    kind = attributes.get("type", "").lower()
    if kind in ("checkbox", "radio"):
        return "[x]" if "checked" in attributes else "[ ]"
    return "" if kind in ("hidden", "password") else attributes.get("value", "")
