"""Sets of code points as ranges, and the Unicode tables behind `\\w`, `\\p{...}` and case."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import chain

from formcast.ir.nodes import Ranges

LAST = 0x10FFFF
EVERYTHING: Ranges = ((0, LAST),)
SURROGATES: Ranges = ((0xD800, 0xDFFF),)


def of(chars: Iterable[str]) -> Ranges:
    return merged([(code, code) for code in map(ord, chars)])


def merged(spans: Iterable[tuple[int, int]]) -> Ranges:
    """The union of inclusive spans that may overlap and come in any order."""
    result: list[tuple[int, int]] = []
    for span in sorted(spans):
        if not result or span[0] > result[-1][1] + 1:
            result.append(span)
        elif span[1] > result[-1][1]:
            result[-1] = (result[-1][0], span[1])
    return tuple(result)


def complement(ranges: Ranges) -> Ranges:
    gaps = []
    start = 0
    for low, high in ranges:
        if low > start:
            gaps.append((start, low - 1))
        start = high + 1
    if start <= LAST:
        gaps.append((start, LAST))
    return tuple(gaps)


def minus(ranges: Ranges, removed: Ranges) -> Ranges:
    return complement(merged(complement(ranges) + removed))


def common(left: Ranges, right: Ranges) -> Ranges:
    return complement(merged(complement(left) + complement(right)))


def contains(ranges: Ranges, code: int) -> bool:
    after = bisect_right(ranges, (code, LAST))
    return after > 0 and code <= ranges[after - 1][1]


@cache
def category(letter: str, ascii_only: bool) -> Ranges:
    """What a backslash and `letter`, one of dDsSwW, match in Python's `re`."""
    if letter.isupper():
        return complement(category(letter.lower(), ascii_only))
    # The planes beyond these hold no letter, digit or space.
    text = "".join(map(chr, range(128))) if ascii_only else every_char(planes=4)
    runs = re.finditer(rf"\{letter}+", text, re.ASCII if ascii_only else re.UNICODE)
    return tuple((run.start(), run.end() - 1) for run in runs)


@lru_cache(maxsize=256)
def with_property(name: str) -> Ranges | None:
    """The code points of `\\p{name}`, or `None` if Unicode has no such property."""
    import regex  # `unicodedata` knows neither scripts nor binary properties.

    try:
        runs = regex.finditer(rf"\p{{{name}}}+", every_char())
    except (regex.error, OverflowError):
        return None
    return tuple((run.start(), run.end() - 1) for run in runs)


def ignoring_case(ranges: Ranges, written: str, ascii_only: bool) -> Ranges:
    """What the class `written`, which stands for `ranges`, matches under `re.IGNORECASE`.

    Case only matters to a few thousand characters, so `re` itself is asked about each of them.
    """
    return merged(minus(ranges, _cased()[1]) + _letters_matching(written, ascii_only))


def cases_of(code: int, ascii_only: bool) -> Ranges:
    """What one character matches under `re.IGNORECASE`."""
    return _cases_of_letter(code, ascii_only) if contains(_cased()[1], code) else ((code, code),)


def cased(ranges: Ranges) -> Ranges:
    """Those of the characters that have another case."""
    return common(ranges, _cased()[1])


def written_span(low: int, high: int) -> str:
    """A span as it may stand in a class of Python's `re`."""
    return f"\\U{low:08x}" if low == high else f"\\U{low:08x}-\\U{high:08x}"


@cache
def _cases_of_letter(code: int, ascii_only: bool) -> Ranges:
    return _letters_matching(chr(code), ascii_only)


def _letters_matching(pattern: str, ascii_only: bool) -> Ranges:
    flags = re.IGNORECASE | (re.ASCII if ascii_only else re.UNICODE)
    return of(re.findall(pattern, _cased()[0], flags))


@cache
def _cased() -> tuple[str, Ranges]:
    text = every_char(planes=2)  # No script beyond these has case.
    blocks = (text[start : start + 128] for start in range(0, len(text), 128))
    with_case = chain.from_iterable(block for block in blocks if block.lower() != block.upper())
    letters = "".join(char for char in with_case if char.lower() != char.upper())
    return letters, of(letters)


def every_char(planes: int = 17) -> str:
    """Each code point at its own index. Laid out as UTF-32, it takes no loop over them."""
    plane = bytearray(4 << 16)
    plane[0::4] = bytes(range(256)) * 256
    plane[1::4] = b"".join(bytes([high]) * 256 for high in range(256))
    texts = []
    for number in range(planes):
        plane[2::4] = bytes([number]) * (1 << 16)
        texts.append(plane.decode("utf-32-le", "surrogatepass"))
    return "".join(texts)
