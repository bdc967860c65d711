"""Limits that pydantic checks after the fact: on a union, or behind a validator.

It wraps the type in a validator of its own for each. Here they go back into the type.
"""

from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from formcast.outputs.number_forms import BOUNDS
from formcast.outputs.string_forms import Schema

WRAPPERS = ("function-after", "function-before", "function-wrap", "nullable", "custom-error")

_LENGTHS = {"min_length": "min", "max_length": "max"}
_LOWER = ("ge", "gt", "min_length")

# The kinds whose schemas are built from their limits; JSON Schema's keywords do for the others.
_TAKEN = {
    **dict.fromkeys(("int", "float", "date", "time", "datetime", "timedelta"), (*BOUNDS,)),
    **dict.fromkeys(("bytes", "url", "multi-host-url"), (*_LENGTHS,)),
    "decimal": (*BOUNDS, "max_digits", "decimal_places"),
}


def checked_by(schema: Any) -> Mapping[str, Any]:
    """The limits that a pydantic-core schema checks, if it is such a wrapper."""
    check = schema["function"]["function"] if schema["type"] == "function-after" else None
    if isinstance(check, partial) and check.func.__module__.startswith("pydantic."):
        return check.keywords
    return {}


def as_keywords(limits: Mapping[str, Any]) -> Schema:
    found: Schema = {}
    for name, limit in limits.items():
        if name in _LENGTHS:
            found |= {_LENGTHS[name] + what: limit for what in ("Length", "Items", "Properties")}
        elif name in BOUNDS and isinstance(limit, int | float | Decimal):
            found[BOUNDS[name]] = limit
    return found


def limited(schema: Any, limits: Mapping[str, Any], shared: Mapping[str, Any]) -> Any:
    """The schema with the limits in each of its alternatives. `shared` holds the definitions."""
    changes: dict[str, Any]
    match schema["type"]:
        case "definition-ref" if target := shared.get(schema["schema_ref"]):
            inner = limited(target, limits, shared)
            return schema if inner is target else inner
        case "union":
            options = [c[0] if isinstance(c, tuple) else c for c in schema["choices"]]
            changes = {"choices": [limited(option, limits, shared) for option in options]}
        case kind if kind in WRAPPERS:
            changes = {"schema": limited(schema["schema"], limits, shared)}
        case kind:
            changes = {
                name: _tighter(name, schema.get(name, limit), limit)
                for name, limit in limits.items()
                if name in _TAKEN.get(kind, ())
            }
    if all(schema.get(key) == value for key, value in changes.items()):
        return schema
    # It is now another type than the one of that name.
    return {key: value for key, value in schema.items() if key != "ref"} | changes


def _tighter(name: str, first: Any, second: Any) -> Any:
    if name == "multiple_of":
        return first
    return max(first, second) if name in _LOWER else min(first, second)
