"""Refuses a small PDF that unpacks to a huge one, before PDFium spends minutes on it."""

import base64
import re
import zlib
from contextlib import suppress

from formcast.errors import LimitError
from formcast.files.limits import MAX_UNPACKED_BYTES

_STREAM = re.compile(rb">>\s*stream\r?\n")
_IMAGE = re.compile(rb"/Subtype\s*/Image")
_ASCII85 = re.compile(rb"/A(SCII)?85")


def check_unpacked_size(name: str, data: bytes) -> None:
    """Pictures do not count, since reading a page's text does not unpack them."""
    room, end = MAX_UNPACKED_BYTES, 0
    while found := _STREAM.search(data, end):
        entries = data[end : found.start()].rpartition(b"obj")[2]
        if (end := data.find(b"endstream", found.end())) < 0:
            end = len(data)
        if _IMAGE.search(entries):
            continue
        content = data[found.end() : end]
        # A stream that is damaged or encrypted is left for PDFium to judge.
        with suppress(ValueError, zlib.error):
            if _ASCII85.search(entries):
                content = base64.a85decode(content.partition(b"~>")[0])
            for _ in re.findall(rb"/Fl", entries):
                content = zlib.decompressobj().decompress(content, room + 1)
                if (room := room - len(content)) < 0:
                    raise LimitError(
                        f"{name} unpacks to over {MAX_UNPACKED_BYTES >> 20} MB: split it"
                    )
