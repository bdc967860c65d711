"""The package that an .xlsx or a .docx file is: a zip archive of XML parts (ECMA-376, part 2).

Elements and attributes are found by their local names. The strict and the usual form of the
standard differ in their namespaces, so both are read alike.
"""

import posixpath
import zlib
from collections.abc import Iterator
from typing import IO
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, parse
from zipfile import BadZipFile, ZipFile

from formcast.errors import LimitError

ZIP_MAGIC = b"PK\x03\x04"
OLE_MAGIC = b"\xd0\xcf\x11\xe0"
"""How an .xls or a .doc starts, and also a newer file that has a password."""

DAMAGE = (
    BadZipFile,
    EOFError,
    LookupError,
    NotImplementedError,
    OSError,
    ParseError,
    RuntimeError,
    ValueError,
    zlib.error,
)
"""What reading a damaged package raises."""


class Package:
    def __init__(self, name: str, data: IO[bytes], max_unpacked: int) -> None:
        self._archive = ZipFile(data)
        members = self._archive.infolist()
        self._members = {it.filename.replace("\\", "/").lower(): it for it in members}
        # zipfile never unpacks more than the size that a member declares.
        if sum(it.file_size for it in members if "/media/" not in it.filename) > max_unpacked:
            raise LimitError(f"{name} unpacks to over {max_unpacked >> 20:,} MB: split it")
        self.main = self.related("", "officeDocument")[0]
        """The path of the workbook's or the document's own part."""

    def open(self, part: str) -> IO[bytes]:
        return self._archive.open(self._members[part.lower()])

    def root(self, part: str) -> Element:
        with self.open(part) as xml:
            return parse(xml).getroot()

    def related(self, part: str, kind: str) -> list[str]:
        """The paths of the parts of one kind, such as "styles", that `part` refers to."""
        return [path for _, found, path in self._relationships(part) if found == kind]

    def targets(self, part: str, kind: str) -> dict[str, str]:
        """As `related`, by the ids that `part` knows them by."""
        return {key: path for key, found, path in self._relationships(part) if found == kind}

    def _relationships(self, part: str) -> Iterator[tuple[str, str, str]]:
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        if listing.lower() not in self._members:
            return
        for link in self.root(listing):
            if link.get("TargetMode") != "External":
                target = posixpath.join(folder, unquote(link.attrib["Target"]))
                kind = link.attrib["Type"].rpartition("/")[2]
                yield link.attrib["Id"], kind, posixpath.normpath(target).lstrip("/")


def tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def attribute(element: Element | None, name: str, default: str = "") -> str:
    pairs = element.items() if element is not None else ()
    return next((value for key, value in pairs if key.rpartition("}")[2] == name), default)


def is_true(value: str | None) -> bool:
    return value in ("1", "true", "on")
