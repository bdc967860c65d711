"""What the reader of each format gives, and the layout of text that they share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from formcast.errors import LimitError
from formcast.files.errors import FileError
from formcast.files.limits import MAX_CHARACTERS, MAX_MARKUP_DEPTH, MAX_SCANNED_PAGES

STAMP_CHARACTERS = 40
"""A page with up to this much text may still be a scan, with a scanner's stamp or a title."""
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
"""For raised digits, such as a footnote's, which would otherwise lengthen the number before."""
STRUCK = "~~"
"""Goes around text that is struck out, such as an old price, as in Markdown."""


@dataclass(frozen=True, slots=True)
class Document:
    name: str
    text: str
    scans: tuple[Callable[[], bytes], ...] = ()
    """For each page that is only a picture, a function that gives it as an image file."""
    needs_vision: bool = False
    """Whether `scans` has what the text lacks, and not only blank pages or attached photographs."""

    def __post_init__(self) -> None:
        check_length(self.name, len(self.text))

    def text_alone(self) -> str:
        """The text, for a reader that cannot see pictures."""
        if self.needs_vision:
            raise FileError(
                f"{self.name} holds a scan with no text: run OCR on it, or use a model that can "
                "see images"
            )
        return self.text

    def images_for(self, can_see: bool) -> tuple[bytes, ...]:
        """The images to give a model with the text. Raises if it needs them and cannot see."""
        if can_see:
            return self.images()
        self.text_alone()
        return ()

    def images(self) -> tuple[bytes, ...]:
        if len(self.scans) > MAX_SCANNED_PAGES:
            raise LimitError(
                f"{self.name} has over {MAX_SCANNED_PAGES} scanned pages: split it, or run OCR"
            )
        return tuple(render() for render in self.scans)


def check_length(name: str, characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise LimitError(f"{name} has over {MAX_CHARACTERS:,} characters: split it")


def check_depth(name: str, depth: int) -> None:
    if depth > MAX_MARKUP_DEPTH:
        raise LimitError(f"{name} is nested over {MAX_MARKUP_DEPTH} levels deep: save it as PDF")


def table_row(cells: Sequence[str]) -> str:
    """The cells on one line. A row that only frames a text or another table keeps their lines."""
    filled = [tidied(cell) for cell in cells if cell.strip()]
    if len(cells) == 1 or any("\t" in cell and "\n" in cell for cell in filled):
        return "\n".join(filled)
    return "\t".join(" ".join(cell.split()) for cell in cells).rstrip("\t")


def tidied(text: str) -> str:
    """With no space at the end of a line, and at most one empty line in a row."""
    lines = "\n".join(line.rstrip() for line in text.split("\n"))
    return re.sub("\n{3,}", "\n\n", lines).strip("\n")
