"""What pydantic asks of a number beyond its own schema: a `Decimal`'s digits, and precision."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from formcast.outputs.string_forms import NARROWED, Schema, matching

BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
"""Pydantic's names for the limits on a number, and JSON Schema's."""

_MOST_DIGITS = 28
"""The precision of Python's default decimal context."""

_FLOAT_DIGITS = 15
"""Pydantic reads a JSON number as a float first, which keeps this many digits."""

_TOLERANT_BELOW = 10**6
"""Above this, a float's rounding can exceed the 1e-9 that pydantic allows in a multiple."""


def decimal(core: Mapping[str, Any]) -> Schema:
    """A JSON number; or, where there are no bounds, a string, which keeps all of its digits."""
    sizes = _sizes(core.get("max_digits"), core.get("decimal_places"))
    number: Schema = {"type": "number"}
    if "max_digits" in core or "decimal_places" in core:
        number["anyOf"] = [_number(whole, places) for whole, places in sizes]
    bounds = {BOUNDS[key]: _plain(core[key]) for key in BOUNDS if key in core}
    if not bounds:
        return {"anyOf": [number, matching("|".join(_text(*size) for size in sizes))]}
    return number | bounds | exact_multiples(core)


def exact_multiples(core: Mapping[str, Any]) -> Schema:
    """Keeps a number small enough that, once read as a float, it is still a multiple."""
    if "multiple_of" not in core:
        return {}
    step = Decimal(str(core["multiple_of"])).normalize()
    _, digits, exponent = step.as_tuple()
    top = 10 ** max(_FLOAT_DIGITS + min(int(exponent), 0), 0)
    if core["type"] == "float" and digits != (1,) and step != Decimal(float(step)):
        top = min(top, _TOLERANT_BELOW)
    if core.get("ge", core.get("gt", 0)) >= top or core.get("le", core.get("lt", 0)) <= -top:
        return {}
    return {
        "allOf": [{"exclusiveMinimum": -top, "exclusiveMaximum": top}],
        NARROWED: f"with this multiple_of, only numbers below {top:.0e} in size are generated",
    }


def _sizes(digits: int | None, places: int | None) -> list[tuple[int, int]]:
    """The pairs of most digits before and after the point, any one of which is enough."""
    if digits is None:
        return [(_MOST_DIGITS, _MOST_DIGITS if places is None else places)]
    if places is not None:
        return [(max(digits - places, 0), min(places, digits))]
    return [(digits - after, after) for after in range(min(digits, _MOST_DIGITS) + 1)]


def _number(whole: int, places: int) -> Schema:
    schema = {
        "multipleOf": float(f"1e-{places}"),
        "exclusiveMinimum": -(10**whole),
        "exclusiveMaximum": 10**whole,
    }
    # Pydantic counts the one digit of 0 as a whole digit.
    return schema if whole else schema | {"not": {"const": 0}}


def _text(whole: int, places: int) -> str:
    if not whole:
        return rf"-?0\.(?=.*[1-9])[0-9]{{1,{max(places, 1)}}}"
    fraction = rf"(?:\.[0-9]{{1,{places}}})?" if places else ""
    return f"-?(?:0|[1-9][0-9]{{0,{whole - 1}}}){fraction}"


def _plain(bound: Any) -> float:
    return int(bound) if bound % 1 == 0 else float(bound)
