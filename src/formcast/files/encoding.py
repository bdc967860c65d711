"""Finds the encoding of a text file."""

from functools import partial
from typing import IO

_UNICODE = ["utf-8", "utf-8-sig"] + [
    f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be")
]
_WINDOWS = [f"cp{page}" for page in (874, 932, 936, 949, 950, *range(1250, 1259))]
_SAMPLE_BYTES = 1 << 16


def detect_encoding(data: IO[bytes]) -> str:
    """A form of Unicode, or one of Windows' code pages."""
    import chardet

    # Further lines of plain ASCII read alike in every code page, and would drown those that differ.
    sample = bytearray(data.readline(_SAMPLE_BYTES))
    for line in iter(partial(data.readline, _SAMPLE_BYTES), b""):
        if not line.isascii() or b"\0" in line:
            sample += line
        if len(sample) > _SAMPLE_BYTES:
            break
    encoding = chardet.detect(
        sample,
        max_bytes=_SAMPLE_BYTES,
        include_encodings=["ascii", *_UNICODE, *_WINDOWS],
        compat_names=False,
    )["encoding"]
    return encoding if encoding and encoding != "ascii" else "utf-8"
