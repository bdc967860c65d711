"""Reads a keyword's value, such as `minLength`'s count, and refuses one of the wrong type."""

from collections.abc import Sequence
from decimal import Decimal
from math import isfinite, isnan
from typing import Any

from formcast import limits
from formcast.errors import GrammarError, LimitError
from formcast.schema.terms import Place, Subschema, pointer
from formcast.syntax.search import DialectPattern

_MAX_INTEGER = 10**310
"""Larger than any float."""


def malformed(place: Place, value: object, wanted: str) -> GrammarError:
    kinds = {dict: "an object", list: "an array", type(None): "null"}
    plain = isinstance(value, str | float | bool) or (type(value) is int and abs(value) < 10**20)
    found = repr(value)[:60] if plain else kinds.get(type(value), f"a {type(value).__name__}")
    return GrammarError(f"{pointer(place)}: found {found}. Write {wanted}.")


def count(schema: Subschema, keyword: str) -> int | None:
    value = schema.value.get(keyword)
    if type(value) is int and value >= 0:
        return value
    if keyword not in schema.value:
        return None
    if isinstance(value, float) and value >= 0 and value.is_integer():
        return int(value)
    raise malformed((schema.place, keyword), value, "a whole number, 0 or more")


def number(schema: Subschema, keyword: str) -> float:
    return _number(schema.value[keyword], (schema.place, keyword))


def flag(schema: Subschema, keyword: str) -> bool:
    value = schema.value.get(keyword, False)
    if isinstance(value, bool):
        return value
    raise malformed((schema.place, keyword), value, "true or false")


def text(schema: Subschema, keyword: str) -> str:
    value = schema.value[keyword]
    if isinstance(value, str):
        return value
    raise malformed((schema.place, keyword), value, "a string")


def pattern(schema: Subschema) -> str | DialectPattern:
    value = schema.value["pattern"]
    return value if isinstance(value, DialectPattern) else text(schema, "pattern")


def array(schema: Subschema, keyword: str) -> Sequence[Any]:
    value = schema.value[keyword]
    if isinstance(value, list | tuple):
        return value
    raise malformed((schema.place, keyword), value, "an array")


def mapping(schema: Subschema, keyword: str) -> dict[str, Any]:
    value = schema.value[keyword]
    if not isinstance(value, dict):
        raise malformed((schema.place, keyword), value, "an object")
    for key in value:
        if not isinstance(key, str):
            raise malformed((schema.place, keyword), key, "each key as a string")
    return value


def names(value: object, place: Place) -> dict[str, None]:
    if not isinstance(value, list | tuple):
        raise malformed(place, value, 'an array of names, on the object that has them: ["name"]')
    for name in value:
        if not isinstance(name, str):
            raise malformed(place, name, "each name as a string")
    return dict.fromkeys(value)


def json_values(values: Sequence[Any], place: Place) -> tuple[Sequence[Any], int]:
    """The values as plain JSON, and how many there are at all depths."""
    if set(map(type, values)) == {str}:
        return values, len(values)
    size = 0

    def plain(value: Any, depth: int) -> Any:
        nonlocal size
        size += 1
        if depth > limits.MAX_NESTING or size > limits.MAX_NODES // 4:
            raise LimitError(f"{pointer(place)}: the constant is too deep or too large. Split it.")
        if value is None or isinstance(value, str | bool):
            return value
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return {key: plain(value[key], depth + 1) for key in names(list(value), place)}
        if not isinstance(value, int) and not (
            isinstance(value, float | Decimal) and isfinite(value)
        ):
            raise malformed(place, value, "a JSON value")
        # A large float is written as the integer that it equals, so it is judged as that too.
        checked = _number(value, place)
        return int(checked) if abs(checked) > 2**53 else checked

    return [plain(value, 0) for value in values], size


def _number(value: object, place: Place) -> float:
    if isinstance(value, Decimal) and value.is_finite():
        whole = value.adjusted() < 310 and value == value.to_integral_value()
        value = int(value) if whole else float(value)
    if isinstance(value, float) and not isnan(value):
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise malformed(place, value, "a number")
    if abs(value) > _MAX_INTEGER:
        raise LimitError(f"{pointer(place)}: the number has over 310 digits. Use a smaller one.")
    return int(value)
