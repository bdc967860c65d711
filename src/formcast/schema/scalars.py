"""Intersection and complement of scalar shapes: numbers, strings, booleans and null.

An intersection is `None` if it is clearly empty. A complement is taken within the shape's own type,
and only of a shape that comes straight from keywords, never of a derived one.
"""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor, gcd, inf, lcm
from typing import TypeVar

from formcast.schema.patterns import are_disjoint
from formcast.schema.shapes import ANY_LITERAL, LiteralName, Number, String, least
from formcast.schema.work import SchemaMeter

T = TypeVar("T")

_HUGE_STEP = 10**400
"""No number this large is ever written, so the only multiple of such a step is 0."""


def decimal(number: float) -> Fraction:
    """The number as it is written: 0.1 is a tenth."""
    return Fraction(Decimal(repr(number))) if isinstance(number, float) else Fraction(number)


def intersect_literals(a: LiteralName, b: LiteralName) -> LiteralName | None:
    values = tuple(value for value in a.values if value in b.values)
    return LiteralName(values) if values else None


def literal_complement(word: LiteralName) -> Iterator[LiteralName]:
    if others := tuple(value for value in ANY_LITERAL.values if value not in word.values):
        yield LiteralName(others)


def intersect_numbers(a: Number, b: Number) -> Number | None:
    number = Number(
        max(a.low, b.low),
        min(a.high, b.high),
        a.integer or b.integer,
        common_step(a.step, b.step),
        _union(a.excluded_steps, b.excluded_steps),
        _common(a.values, b.values),
        _union(a.excluded, b.excluded),
    )
    if number.step is not None and number.step > _HUGE_STEP:
        number = number._replace(step=None, values=_common(number.values, (0,)))
    if number.values is not None:
        excluded = set(number.excluded)
        values = tuple(v for v in number.values if v not in excluded and _has_number(number, v))
        return Number(integer=number.integer, values=values) if values else None
    (low, low_open), (high, high_closed) = number.low, number.high
    if low > high or (low == high and (low_open or not high_closed)):
        return None
    step = common_step(number.step, Fraction(1)) if number.integer else number.step
    if step is not None and any(
        step % excluded_step == 0 for excluded_step in number.excluded_steps
    ):
        return None
    if number.integer and -inf < low <= high < inf:
        first = floor(low) + 1 if low_open else ceil(low)
        if (first, True) > number.high:
            return None
    return number


def number_complement(number: Number) -> Iterator[Number]:
    if number.values is not None:
        yield Number(excluded=number.values)
    if number.low[0] > -inf:
        yield Number(high=number.low)
    if number.high[0] < inf:
        yield Number(low=number.high)
    if number.integer:
        yield Number(number.low, number.high, excluded_steps=(Fraction(1),))
    if number.step is not None:
        yield Number(number.low, number.high, excluded_steps=(number.step,))


def common_step(a: Fraction | None, b: Fraction | None) -> Fraction | None:
    """The least common multiple."""
    if a is None or b is None:
        return a or b
    return Fraction(lcm(a.numerator, b.numerator), gcd(a.denominator, b.denominator))


def _has_number(number: Number, value: float) -> bool:
    if (value, False) < number.low or (value, True) > number.high:
        return False
    if number.integer and value != int(value):
        return False
    if number.step is not None and decimal(value) % number.step:
        return False
    return all(decimal(value) % step for step in number.excluded_steps)


def intersect_strings(a: String, b: String, work: SchemaMeter) -> String | None:
    shortest, longest = max(a.min, b.min), least(a.max, b.max)
    within, outside = _union(a.within, b.within), _union(a.outside, b.outside)
    if (longest is not None and shortest > longest) or any(x in outside for x in within):
        return None
    values, excluded = _common(a.values, b.values), _union(a.excluded, b.excluded)
    if values is None:
        if any(x is not y and are_disjoint(x, y, work) for x in a.within for y in b.within):
            return None
        return String(shortest, longest, within, outside, None, excluded)
    # Whether a value has a format depends on who validates it, so formats stay undecided.
    if languages := len(within) + len(outside):
        work.spend(languages * (3 * len(values) + sum(map(len, values)) // 16))
    gone = set(excluded)
    values = tuple(
        value
        for value in values
        if shortest <= len(value) <= (inf if longest is None else longest)
        and value not in gone
        and all(language.may_hold(value) for language in within)
        and not any(language.must_hold(value) for language in outside if language.exact)
    )
    within, outside = (tuple(x for x in side if not x.exact) for side in (within, outside))
    return String(0, None, within, outside, values) if values else None


def string_complement(string: String) -> Iterator[String]:
    if string.values is not None:
        yield String(excluded=string.values)
    if string.min:
        yield String(max=string.min - 1)
    if string.max is not None:
        yield String(min=string.max + 1)
    for language in string.within:
        yield String(outside=(language,))


def has_string(string: String, value: str) -> bool:
    """Whether every validator would agree that `value` is in the shape."""
    return (
        string.min <= len(value) <= (inf if string.max is None else string.max)
        and (string.values is None or value in string.values)
        and value not in string.excluded
        and all(language.must_hold(value) for language in string.within)
        and not any(language.may_hold(value) for language in string.outside)
    )


def _union(a: tuple[T, ...], b: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(a + b)) if a and b else a or b


def _common(a: tuple[T, ...] | None, b: tuple[T, ...] | None) -> tuple[T, ...] | None:
    if a is None or b is None:
        return b if a is None else a
    kept = set(b)
    return tuple(value for value in a if value in kept)
