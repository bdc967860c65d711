"""Schemas for what pydantic's own leave out of numbers: a `Decimal`'s digits, and precision."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from math import inf, nextafter
from typing import Any

from formcast.errors import LimitError
from formcast.outputs.python.string_forms import NARROWED, Schema, matching, whole_numbers

BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
"""Pydantic's names for the limits on a number, and JSON Schema's."""

_MAX_DIGITS = 28
"""The precision of Python's default decimal context."""

_MAX_PLACES = 300
"""The most digits on either side of the point, whatever the type allows."""

_FLOAT_DIGITS = 15
"""Pydantic reads a JSON number as a float first, which keeps this many digits."""

_TOLERANT_BELOW = 8 * 10**6
"""From 2**23 on, floats are further apart than the 1e-9 that pydantic allows in a multiple."""

_ANY_FRACTION = r"(?:\..*)?"


def decimal(core: Mapping[str, Any]) -> Schema:
    """A JSON number; or, without a `multiple_of`, a string, which keeps all of its digits."""
    number: Schema = {"type": "number"}
    if "max_digits" in core or "decimal_places" in core:
        number["anyOf"] = [_number(*size) for size in _sizes(core)]
    number |= as_keywords(core)
    if "multiple_of" in core:
        return number | exact_multiples(core)
    return {"anyOf": [number, decimal_text(core)]}


def as_keywords(core: Mapping[str, Any]) -> Schema:
    """JSON Schema's keywords for the limits that are numbers."""
    limits = {key: core[key] for key in BOUNDS if isinstance(core.get(key), int | float | Decimal)}
    return {BOUNDS[key]: _plain(key, limit) for key, limit in limits.items()}


def float_within(key: str, limit: Decimal | int, read: Callable[[float], Decimal]) -> float:
    """The float nearest to `limit` that is still within it, when `read` back as a decimal."""
    near = float(limit)
    if key in ("ge", "gt") and read(near) < limit:
        return nextafter(near, inf)
    if key in ("le", "lt") and read(near) > limit:
        return nextafter(near, -inf)
    return near


def decimal_text(core: Mapping[str, Any]) -> Schema:
    return matching("|".join(_text(*size) for size in _sizes(core)), *texts_within(core))


def texts_within(core: Mapping[str, Any]) -> Iterator[str]:
    """For each bound, a pattern for the numbers without an exponent that keep to it."""
    for key in ("ge", "gt", "le", "lt"):
        bound = Decimal(str(core.get(key, "inf")))
        if not bound.is_finite():
            continue
        upward, strict = key.startswith("g"), key.endswith("t")
        inward, outward = ("", "-") if upward else ("-", "")
        if (bound > 0 if upward else bound < 0) or (bound == 0 and strict):
            yield f"{inward}(?:{'|'.join(_above(*_digits(bound), strict))})"
        else:
            yield f"{inward}[0-9].*|{outward}(?:{'|'.join(_below(*_digits(bound), strict))})"


def exact_multiples(core: Mapping[str, Any]) -> Schema:
    """Keeps a number small enough that, once read as a float, it is still a multiple."""
    if "multiple_of" not in core:
        return {}
    step = Decimal(str(core["multiple_of"])).normalize()
    top = 10 ** max(_FLOAT_DIGITS + min(int(step.as_tuple().exponent), 0), 0)
    error = abs(Decimal(float(step)) / step - 1)
    options, besides = [], ""
    if core["type"] == "float" and error and top > _TOLERANT_BELOW:
        # If the step's float is this accurate, rounding error cannot spoil a whole multiple.
        if error <= 2**-54:
            options = [_sized(top) | {"type": "integer"}]
            besides = f", and whole ones below {top:.0e},"
        top = _TOLERANT_BELOW
    low, high = core.get("ge", core.get("gt", -inf)), core.get("le", core.get("lt", inf))
    if low >= top or high <= -top or -top < low <= high < top:
        return {}
    note = f"with this multiple_of, only numbers below {top:.0e} in size{besides} are generated"
    return {"allOf": [{"anyOf": [_sized(top), *options]}], NARROWED: note}


def _sized(top: int) -> Schema:
    return {"exclusiveMinimum": -top, "exclusiveMaximum": top}


def _digits(bound: Decimal) -> tuple[int, str]:
    """Splits the bound's absolute value: -12.50 gives (12, "5")."""
    whole, _, decimals = f"{bound.copy_abs():f}".partition(".")
    return int(whole), decimals.rstrip("0")


def _above(whole: int, decimals: str, strict: bool) -> Iterator[str]:
    yield whole_numbers(whole + 1, upward=True) + _ANY_FRACTION
    for place, digit in enumerate(decimals):
        if digit != "9":
            yield rf"{whole}\.{decimals[:place]}[{int(digit) + 1}-9].*"
    yield rf"{whole}\.{decimals}{'0*[1-9]' if strict else ''}.*"
    if not decimals and not strict:
        yield str(whole)


def _below(whole: int, decimals: str, strict: bool) -> Iterator[str]:
    if whole:
        yield whole_numbers(whole - 1, upward=False) + _ANY_FRACTION
    for place, digit in enumerate(decimals):
        smaller = f"(?:[0-{int(digit) - 1}].*)?" if digit != "0" else ""
        yield rf"{whole}(?:\.{decimals[:place]}{smaller})?"
    if not strict:
        yield rf"{whole}(?:\.{decimals}0*)?"


def _sizes(core: Mapping[str, Any]) -> list[tuple[int, int]]:
    """The allowed (digits before the point, digits after it). A number must fit one such pair."""
    counts = core.get("max_digits"), core.get("decimal_places")
    digits, places = (count and min(count, _MAX_PLACES) for count in counts)
    if digits is None:
        return [(_MAX_DIGITS, _MAX_DIGITS if places is None else places)]
    if places is not None:
        return [(max(digits - places, 0), min(places, digits))]
    return [(digits - after, after) for after in range(min(digits, _MAX_DIGITS) + 1)]


def _number(whole: int, places: int) -> Schema:
    schema = {"multipleOf": float(f"1e-{places}")} | _sized(10**whole)
    # Pydantic counts the one digit of 0 as a whole digit.
    return schema if whole else schema | {"not": {"const": 0}}


def _text(whole: int, places: int) -> str:
    if not whole:
        return rf"-?0\.(?=.*[1-9])[0-9]{{1,{max(places, 1)}}}"
    fraction = rf"(?:\.[0-9]{{1,{places}}})?" if places else ""
    return f"-?(?:0|[1-9][0-9]{{0,{whole - 1}}}){fraction}"


def _plain(key: str, limit: float | Decimal) -> float:
    """The limit as an int, or as a float whose digits are within it."""
    if not isinstance(limit, Decimal):
        return limit
    if abs(limit.adjusted()) > _MAX_PLACES:
        raise LimitError(f"{key}={limit:.3e} has over {_MAX_PLACES} digits: give a shorter one")
    if limit.is_finite() and limit == limit.to_integral_value():
        return int(limit)
    return float_within(key, limit, lambda near: Decimal(repr(near)))
