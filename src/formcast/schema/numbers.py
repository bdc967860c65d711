"""Lowers number shapes to nodes.

A number must be in range under both readings: as the exact decimal that is written, and as the
value that `json.loads` returns, which is the nearest float if the text has a point.
"""

import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from math import ceil, floor, inf, log10, nextafter
from typing import NamedTuple

from formcast.ir.builders import either, optional
from formcast.ir.nodes import (
    NOTHING,
    Choice,
    Concat,
    Difference,
    Intersection,
    Multiple,
    Node,
    Repeat,
    Terminal,
)
from formcast.schema.digits import decimals, digit, integers, run
from formcast.schema.scalars import common_step, decimal
from formcast.schema.shapes import ANY_NUMBER, Number
from formcast.schema.spelling import one_of

_DIGITS = 20
"""Digits on either side of the point, unless the bounds need more: any int64, any float's repr."""

_INTEGER_DIGITS = 100
"""Digits of a number with no point, which may be an id: a parcel's has 22, and 2**256 has 78."""

_MAX_EXPONENT = 279
"""The largest exponent at which a 20-digit mantissa still gives a finite float."""

_SMALLEST, _LARGEST = Fraction(10) ** -_MAX_EXPONENT, 10 ** (_MAX_EXPONENT + 1)

_MAX_MODULUS = 5000
"""The kernel tracks a remainder, so it may have to search this many states for each digit."""

_MAX_LISTED = 1000

_SIGN = optional(b"-")
_WHOLE = Choice((b"0", Concat((digit(1, 9), run(0, _DIGITS - 1)))))
_FRACTION = optional(Concat((b".", run(1, _DIGITS))))
_ANY_DIGITS = Repeat(digit(0, 9), 1)
_E = one_of("eE")

_DISTINCT_AS_FLOATS = Concat((_SIGN, Choice((_ANY_DIGITS, Repeat(one_of("0123456789."), 1, 16)))))
"""Integers, and decimals of up to 15 digits: no two of these values round to the same float."""

_ZEROS = Repeat(b"0")
SURVIVES_PARSING = Choice(
    (
        Concat((_SIGN, _ANY_DIGITS)),
        Concat((_SIGN, Repeat(one_of("0123456789."), 1, 16), _ZEROS)),
        Concat((_SIGN, b"0.", _ZEROS, run(1, 15), _ZEROS)),
    )
)
"""The texts that `json.loads` does not round. It reads 9007199254740999.0 as ...1000.0."""


@lru_cache(maxsize=64)
def _exponents(low: int, high: int) -> Node:
    """Exponents from `low` to `high`, also with a plus sign or a leading zero, as in e+07."""

    def padded(low: int, high: int) -> Node:
        return Choice((integers(low, high), Concat((b"0", integers(low, min(high, 9))))))

    positive = Concat((optional(b"+"), padded(max(low, 0), high)))
    return Concat((_E, Choice((positive, Concat((b"-", padded(max(-high, 1), -low)))))))


_FLOAT = Concat((_WHOLE, _FRACTION, optional(_exponents(-_MAX_EXPONENT, _MAX_EXPONENT))))
_LONG_INTEGER = integers(10**_DIGITS, 10**_INTEGER_DIGITS - 1)
_UNBOUNDED = Terminal(Concat((_SIGN, Choice((_FLOAT, _LONG_INTEGER)))))


class Lowered(NamedTuple):
    node: Node
    caveat: str = ""


def spellings(value: float, bare: bool, comparable: bool) -> list[Node]:
    """The spellings of a constant: 2 and 2.0, or only 2 if `bare`. See `number_node`."""
    found = []
    if value == int(value):
        found.append(str(int(value)))
        if not bare and abs(value) <= 2**53:
            found.append(f"{int(value)}.0")
    else:
        found.append(f"{Decimal(repr(value)):f}")
    if not bare and not comparable and "e" in repr(value):
        found.append(repr(value))
    return [text.encode() for text in found]


def cost(shape: Number) -> int:
    """About how many steps `number_node` takes."""
    ends = (shape.low[0], shape.high[0], *shape.excluded)
    digits = sum(len(repr(end)) + int(log10(abs(end) + 1)) for end in ends if abs(end) < inf)
    steps = (16 + 2 * digits) if shape.integer else (100 + 6 * digits)
    steps += (16 if shape.integer else 100) * len(shape.excluded)
    for step in filter(None, (shape.step, *shape.excluded_steps)):
        steps += 8 * step.denominator.bit_length() + 16
    if shape.step is not None and _modulus(shape.step) > _MAX_MODULUS:
        steps += 5 * _MAX_LISTED
    return steps


@lru_cache(maxsize=512)
def number_node(shape: Number, comparable: bool) -> Lowered:
    """`comparable` is for `uniqueItems`: no exponents, and different decimals differ as floats."""
    if shape == ANY_NUMBER and not comparable:
        return Lowered(_UNBOUNDED)
    step = common_step(shape.step, Fraction(1)) if shape.integer and shape.step else shape.step
    plain = comparable or bool(shape.excluded_steps)
    ranges = [
        node
        for low, high in _intervals(shape)
        for node in _signed(low, high, shape.integer, step, exponents=not (plain or step))
    ]
    parts, caveat = [either(ranges)], ""
    if plain and not shape.integer:
        parts.append(_DISTINCT_AS_FLOATS)
    if step is not None and _modulus(step) <= _MAX_MODULUS:
        parts.append(_multiples(step))
    elif step is not None:
        listed, caveat = _listed_multiples(shape, step)
        parts.append(listed)
    body = parts[0] if len(parts) == 1 else Intersection(tuple(parts))
    # Rounding only drops digits, which does no harm to a multiple of 1, 0.1 or 0.01.
    if step is not None and not shape.integer and step * 10 ** _places(step) != 1:
        body = Intersection((body, SURVIVES_PARSING))
    if any(_modulus(excluded_step) >= 2**32 for excluded_step in shape.excluded_steps):
        return Lowered(NOTHING, "numbers are left out: a negated multipleOf has over 9 digits")
    if shape.excluded_steps:
        body = Difference(body, Choice(tuple(map(_multiples, shape.excluded_steps))))
    return Lowered(Terminal(body), caveat)


class _Bound(NamedTuple):
    value: float
    open: bool

    def mirrored(self) -> "_Bound":
        return _Bound(-self.value, self.open)


def _intervals(shape: Number) -> Iterator[tuple[_Bound, _Bound]]:
    low, high = _Bound(*shape.low), _Bound(shape.high[0], not shape.high[1])
    holes = [_Bound(v, True) for v in sorted(shape.excluded) if low.value <= v <= high.value]
    return pairwise([low, *holes, high])


def _signed(
    low: _Bound, high: _Bound, integer: bool, step: Fraction | None, exponents: bool
) -> Iterator[Node]:
    zero = _Bound(0, False)
    if high.value >= 0:
        yield from _unsigned(max(low, zero), high, integer, step, exponents)
    if low.value < 0:
        # A minus zero is still a zero, so it is in range if zero is.
        mirrored = _unsigned(max(high.mirrored(), zero), low.mirrored(), integer, step, exponents)
        yield Concat((b"-", either(list(mirrored))))


def _unsigned(
    low: _Bound, high: _Bound, integer: bool, step: Fraction | None, exponents: bool
) -> Iterator[Node]:
    needed = max(low.value, ceil(step or 0), high.value if high.value < 1e40 else 0)
    top = 10 ** max(_DIGITS, len(str(int(needed))) + 1) - 1
    first = max(floor(x) + 1 if low.open else ceil(x) for x in _readings(low.value))
    last = max(top, 10**_INTEGER_DIGITS - 1)
    if high.value < inf:
        last = min(last, *(ceil(x) - 1 if high.open else floor(x) for x in _readings(high.value)))
    yield integers(first, last)
    if integer or low.value >= sys.float_info.max:
        return
    # Rounding is monotonic, so any decimal between two floats in range rounds into the range.
    start, end = _inside(low, inf), _inside(high, -inf)
    if start > end:
        return
    least, greatest = decimal(start), decimal(end)
    if low.value >= 2**53 or 2**53 <= high.value < inf:
        least = max(least, decimal(low.value) + low.open)
        greatest = greatest if high.value == inf else min(greatest, decimal(high.value) - high.open)
    places = max(_DIGITS, _places(step)) if step else _DIGITS
    if high.value < 1:
        places = max(places, *(_places(decimal(bound.value)) + 1 for bound in (low, high)))
    scale = 10**places
    yield decimals(ceil(least * scale), min(floor(greatest * scale), (top + 1) * scale - 1), places)
    if exponents and end:
        yield _scientific(least, greatest)


def _readings(value: float) -> tuple[Fraction | float, ...]:
    """Both meanings of a large bound: the float 1e23 is slightly below the integer 10**23."""
    return (value, decimal(value)) if value > 2**53 else (value,)


def _inside(bound: _Bound, inward: float) -> float:
    """The float nearest to a bound that is within it."""
    near = float(min(bound.value, sys.float_info.max))
    outside = near < bound.value if inward > 0 else near > bound.value
    return nextafter(near, inward) if outside or (bound.open and near == bound.value) else near


def _scientific(start: Fraction, end: Fraction) -> Node:
    """Numbers such as 1.5e-07, with one digit before the point."""
    whole = 10**_DIGITS, 10 ** (_DIGITS + 1) - 1
    low, least = _normalized(start, ceil) if start > _SMALLEST else (-_MAX_EXPONENT, whole[0])
    high, greatest = _normalized(end, floor) if end < _LARGEST else (_MAX_EXPONENT, whole[1])
    if low >= high:
        pieces = [(least, greatest, low, high)]
    else:
        pieces = [(*whole, low + (least > whole[0]), high - (greatest < whole[1]))]
        pieces += [(least, whole[1], low, low)] if least > whole[0] else []
        pieces += [(whole[0], greatest, high, high)] if greatest < whole[1] else []
    return Choice(
        tuple(
            Concat((_mantissas(first, last), _exponents(lowest, highest)))
            for first, last, lowest, highest in pieces
            if lowest <= highest
        )
    )


def _normalized(value: Fraction, rounded: Callable[[Fraction], int]) -> tuple[int, int]:
    """The value in scientific notation: its exponent, and its mantissa times 10**_DIGITS."""
    exponent = len(str(value.numerator)) - len(str(value.denominator))
    exponent -= value < Fraction(10) ** exponent
    return exponent, rounded(value * Fraction(10) ** (_DIGITS - exponent))


@lru_cache(maxsize=64)
def _mantissas(first: int, last: int) -> Node:
    """Mantissas from `first` to `last`, both in units of 10**-_DIGITS."""
    scale = 10**_DIGITS
    units = digit(-(-first // scale), last // scale)
    return Choice((units, decimals(first, last, _DIGITS)))


def _places(value: Fraction) -> int:
    places = 0
    while 10**places % value.denominator:
        places += 1
    return places


def _modulus(step: Fraction) -> int:
    return int(str(step * 10 ** _places(step)).rstrip("0"))


def _multiples(step: Fraction) -> Node:
    """Every spelling without an exponent of every multiple of `step`."""
    places = _places(step)
    zeros = Repeat(b"0")
    if not places:
        tens = len(str(step)) - len(str(_modulus(step)))
        whole = Choice((b"0", Concat((_divisible(_ANY_DIGITS, _modulus(step)), b"0" * tens))))
        return Concat((_SIGN, whole, optional(Concat((b".", zeros)))))
    options = []
    for count in range(places + 1):
        shape = Concat((_ANY_DIGITS, b".", run(count, count))) if count else _ANY_DIGITS
        node = _divisible(shape, (step * 10**count).numerator)
        options.append(Concat((node, zeros)) if count == places else node)
    return Concat((_SIGN, either(options)))


def _divisible(digits: Node, modulus: int) -> Node:
    return digits if modulus == 1 else Intersection((digits, Multiple(modulus)))


def _listed_multiples(shape: Number, step: Fraction) -> Lowered:
    """The multiples in range that are nearest to zero."""
    (low, _), (high, _) = shape.low, shape.high
    first = -inf if low == -inf else ceil(decimal(low) / step)
    last = inf if high == inf else floor(decimal(high) / step)
    start = int(max(first, min(-_MAX_LISTED // 2, last - _MAX_LISTED + 1)))
    end = int(min(last, start + _MAX_LISTED - 1))
    places = _places(step)
    texts: list[Node] = []
    for factor in range(start, end + 1):
        whole, part = divmod(int(abs(factor) * step * 10**places), 10**places)
        text = f"{'-' * (factor < 0)}{whole}.{part:0{places}}".rstrip("0")
        texts += (text[:-1].encode(), f"{text}0".encode()) if text[-1] == "." else (text.encode(),)
    caveat = (
        f"multipleOf has many digits, so only the {_MAX_LISTED:,} multiples nearest 0 are generated"
    )
    return Lowered(Choice(tuple(texts)), "" if (start, end) == (first, last) else caveat)
