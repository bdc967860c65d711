"""Finds limits that pydantic checks in a wrapper, and moves them into the wrapped type.

`Annotated[int, Field(gt=0)]` has its bound in the int's own schema. But on a union, or after a
validator, pydantic adds a function that checks it, which a JSON Schema would miss.
"""

from collections.abc import Mapping
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from typing import Any

from formcast.outputs.python import number_forms
from formcast.outputs.python.number_forms import BOUNDS
from formcast.outputs.python.string_forms import Schema

WRAPPERS = ("function-after", "function-before", "function-wrap", "nullable", "custom-error")

_LENGTHS = {"min_length": "min", "max_length": "max"}
_LOWER = ("ge", "gt", "min_length")

# The limits that each kind takes in its own schema. Others become JSON Schema keywords.
_NATIVE_LIMITS = {
    **dict.fromkeys(("int", "float", "date", "time", "datetime", "timedelta"), (*BOUNDS,)),
    **dict.fromkeys(("str", "bytes", "url", "multi-host-url"), (*_LENGTHS,)),
    "decimal": (*BOUNDS, "max_digits", "decimal_places"),
}

# The kinds for which pydantic's check of a length or a bound raises a TypeError.
_WITHOUT_LENGTH = ("none", "bool", "int", "float", "decimal", "date", "time", "datetime")
_WITHOUT_ORDER = ("none", "bool", "str", "bytes", "list", "set", "dict")


def after_validator(schema: Any) -> Any:
    """The function that a pydantic-core schema runs on its result, or `None`."""
    return schema["function"]["function"] if schema["type"] == "function-after" else None


def union_options(schema: Any) -> list[Any]:
    """A union's schemas, without the labels that some of them are paired with."""
    return [option[0] if isinstance(option, tuple) else option for option in schema["choices"]]


def checked_by(schema: Any) -> Mapping[str, Any]:
    """The limits that `schema` checks, such as {"gt": 0}, if it is one of pydantic's wrappers."""
    check = after_validator(schema)
    if isinstance(check, partial) and check.func.__module__.startswith("pydantic."):
        return check.keywords
    return {}


def as_keywords(limits: Mapping[str, Any]) -> Schema:
    lengths = {
        end + what: limits[name]
        for name, end in _LENGTHS.items()
        if name in limits
        for what in ("Length", "Items", "Properties")
    }
    return lengths | number_forms.as_keywords(limits)


def limited(schema: Any, limits: Mapping[str, Any], definitions: Mapping[str, Any]) -> Any:
    """`schema` with `limits` moved into each of its alternatives."""
    changes: dict[str, Any]
    match schema["type"]:
        case "definition-ref" if target := definitions.get(schema["schema_ref"]):
            inner = limited(target, limits, definitions)
            return schema if inner is target else inner
        case "union":
            options = union_options(schema)
            options = [one for one in options if _can_pass(one, limits)] or options
            changes = {"choices": [limited(option, limits, definitions) for option in options]}
        case "nullable":
            return limited(schema["schema"], limits, definitions)
        case kind if kind in WRAPPERS:
            changes = {"schema": limited(schema["schema"], limits, definitions)}
        case kind:
            changes = {}
            for name in limits.keys() & _NATIVE_LIMITS.get(kind, ()):
                limit = _as_compared(kind, name, limits[name])
                changes[name] = _tighter(name, schema.get(name, limit), limit)
                if isinstance(limit, datetime | time) and kind != "date" and not limit.tzinfo:
                    changes["tz_constraint"] = "naive"
    if all(schema.get(key) == value for key, value in changes.items()):
        return schema
    # The schema has changed, so it can no longer go by the original's `ref`.
    return {key: value for key, value in schema.items() if key != "ref"} | changes


def _can_pass(schema: Any, limits: Mapping[str, Any]) -> bool:
    kinds = [type(value).__name__ for value in schema.get("expected", ())] or [schema["type"]]
    unable = _WITHOUT_LENGTH if limits.keys() & _LENGTHS else _WITHOUT_ORDER
    return not any(kind in unable for kind in kinds)


def _as_compared(kind: str, name: str, limit: Any) -> Any:
    """Python compares a float and a `Decimal` exactly, and the float 0.01 is above 1/100."""
    if kind == "decimal" and isinstance(limit, float) and name != "multiple_of":
        return Decimal(limit)
    if kind == "float" and isinstance(limit, Decimal | int):
        return number_forms.float_within(name, limit, Decimal)
    return limit


def _tighter(name: str, first: Any, second: Any) -> Any:
    if name == "multiple_of":
        return first
    return max(first, second) if name in _LOWER else min(first, second)
