"""How JSON is written: white space, punctuation and the characters of strings."""

from dataclasses import dataclass
from functools import lru_cache
from json.encoder import encode_basestring

from formcast.errors import GrammarError, OptionError
from formcast.ir import Grammar
from formcast.ir.builders import either, optional
from formcast.ir.nodes import Chars, Choice, Concat, Difference, Node, Ranges, Repeat, Terminal
from formcast.syntax.regex import regex

_MAX_COUNT = 1 << 30
"""No text is this long, so any greater limit may be lowered to it."""


def one_of(characters: str) -> Chars:
    return Chars(tuple((point, point) for point in sorted(map(ord, characters))))


def counts(fewest: int, most: int | None) -> tuple[int, int | None]:
    """Clamps an upper limit to what the kernel can store. The caller has checked `fewest`."""
    return fewest, None if most is None else min(most, _MAX_COUNT)


def quoted(text: str) -> bytes:
    """The one spelling of a key or a constant: that of `json.dumps(ensure_ascii=False)`."""
    return encode_basestring(text).encode()


_UNESCAPED: Ranges = ((0x20, 0x21), (0x23, 0x5B), (0x5D, 0x10FFFF))
_ESCAPES = {point: quoted(chr(point))[2:-1] for point in (*range(0x20), 0x22, 0x5C)}


@lru_cache(maxsize=1024)
def spell(ranges: Ranges) -> Node:
    """One character out of `ranges`, as `quoted` writes it.

    Each string has one spelling, so subtracting texts also subtracts the values that they stand
    for.
    """
    plain = tuple(
        (max(low, start), min(high, end))
        for low, high in ranges
        for start, end in _UNESCAPED
        if low <= end and start <= high
    )
    endings: dict[bytes, str] = {}
    for low, high in ranges:
        for point, escape in _ESCAPES.items() if low <= 0x5C else ():
            if low <= point <= high:
                endings[escape[:-1]] = endings.get(escape[:-1], "") + chr(escape[-1])
    if not endings:
        return Chars(plain)
    escapes: list[Node] = [Concat((start, one_of(last))) for start, last in endings.items()]
    return Choice((Chars(plain), Concat((b"\\", either(escapes)))))


CHARACTER = spell(((0, 0x10FFFF),))

_HEX = one_of("0123456789abcdefABCDEF")
_D = one_of("dD")
_CODE_POINT = Choice(
    (
        Concat((one_of("0123456789abcefABCEF"), _HEX, _HEX, _HEX)),
        Concat((_D, one_of("01234567"), _HEX, _HEX)),
        Concat((_D, one_of("89abAB"), _HEX, _HEX, b"\\u", _D, one_of("cdefCDEF"), _HEX, _HEX)),
    )
)
CHARACTER_IN_ANY_SPELLING = Choice(
    (Chars(_UNESCAPED), Concat((b"\\", Choice((one_of('"\\/bfnrt'), Concat((b"u", _CODE_POINT)))))))
)
"""A surrogate pair is one character; a lone surrogate is none."""


@dataclass(frozen=True, slots=True, eq=False)
class Punctuation:
    """JSON's punctuation with its white space. A key's opening quote goes with what precedes it."""

    margin: Node | None
    """What may stand before and after the whole value."""
    colon: Node
    comma: Node
    first_key: Node
    next_key: Node
    close_object: Node
    open_array: Node
    close_array: Node


def _punctuation(inside: Node, before: Node, after: Node, margin: bool = False) -> Punctuation:
    """White space goes `inside` brackets, and `before` and `after` colons and commas."""

    def token(*parts: Node) -> Node:
        literals = [part for part in parts if isinstance(part, bytes)]
        return b"".join(literals) if len(literals) == len(parts) else Terminal(Concat(parts))

    return Punctuation(
        Terminal(inside) if margin else None,
        token(before, b":", after),
        token(before, b",", after),
        token(inside, b'"'),
        token(before, b",", after, b'"'),
        token(inside, b"}"),
        token(b"[", inside),
        token(inside, b"]"),
    )


_ANY_SPACE = Repeat(one_of(" \t\n\r"))
_BLANK = one_of(" \t")
_NEW_LINE = Concat((Repeat(Concat((optional(b"\r"), b"\n")), 1, 2), Repeat(_BLANK, 0, 64)))
_SOME_SPACE = Concat((Repeat(_BLANK, 0, 4), optional(_NEW_LINE)))

_STYLES = {
    "flexible": _punctuation(_SOME_SPACE, optional(b" "), _SOME_SPACE),
    "spaced": _punctuation(b"", b"", b" "),
    "compact": _punctuation(b"", b"", b""),
    "any": _punctuation(_ANY_SPACE, _ANY_SPACE, _ANY_SPACE, margin=True),
}


def punctuation(style: str, pattern: str | None) -> Punctuation:
    if not isinstance(style, str) or style not in _STYLES:
        raise OptionError(f"whitespace={style!r}: give one of {', '.join(map(repr, _STYLES))}")
    if pattern is None:
        return _STYLES[style]
    if not isinstance(pattern, str):
        raise OptionError(f"whitespace_pattern={pattern!r}: give a regex as a str, such as '[ ]?'")
    return _custom(pattern)


@lru_cache(maxsize=32)
def _custom(pattern: str) -> Punctuation:
    space = regex(pattern).root
    wrong = Grammar(Terminal(Difference(space, _ANY_SPACE)))
    if not wrong.is_empty():
        example = wrong.probe().completion.decode(errors="replace")
        raise GrammarError(
            f"whitespace_pattern={pattern!r} matches {example!r}, which is not white space in "
            r"JSON. Use only spaces, tabs and line breaks, as in '[ \t\n\r]{0,8}'."
        )
    return _punctuation(space, space, space)
