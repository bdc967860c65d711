"""Limits a set's items to hashable values. Pydantic's own schemas allow lists and dicts there."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import core_schema

from formcast.outputs.python.late_limits import WRAPPERS, union_options

SCALAR = core_schema.union_schema([core_schema.str_schema(), core_schema.float_schema()])
"""What is generated where any hashable value will do."""

_MUTABLE = ("list", "set", "deque", "dict", "ordered-dict", "counter", "typed-dict")


def hashable_part(schema: Any, definitions: Mapping[str, Any]) -> Any:
    """A pydantic-core schema less the values that have no hash, or `None` if that leaves none.

    `definitions` holds the definitions that the schema may refer to.
    """
    match schema["type"]:
        case "any":
            return SCALAR
        case "definition-ref":
            # Remove this definition before descending, so that a recursive type is entered once.
            others = dict(definitions)
            if (target := others.pop(schema["schema_ref"], None)) is None:
                return schema
            part = hashable_part(target, others)
            if part is None or part == target:
                return part and schema
            # The schema has changed, so it can no longer go by the original's `ref`.
            return {key: value for key, value in part.items() if key != "ref"}
        case kind if kind in WRAPPERS and kind != "nullable" and not _may_convert(schema):
            inner = hashable_part(schema["schema"], definitions)
            return inner and schema | {"schema": inner}
        case "nullable":
            inner = hashable_part(schema["schema"], definitions)
            return core_schema.nullable_schema(inner) if inner else core_schema.none_schema()
        case "union":
            options = union_options(schema)
            kept = [part for option in options if (part := hashable_part(option, definitions))]
            return schema | {"choices": kept} if kept else None
        case "tagged-union":
            branches = schema["choices"].items()
            tagged = {
                tag: part for tag, one in branches if (part := hashable_part(one, definitions))
            }
            return schema | {"choices": tagged} if tagged else None
        case "tuple":
            items = [hashable_part(item, definitions) for item in schema["items_schema"]]
            return schema | {"items_schema": items} if all(items) else None
    return None if _is_mutable(schema) else schema


def _may_convert(wrapper: Any) -> bool:
    """Whether a validator could change the value's type, as from a list to a hashable tuple."""
    has_last_word = wrapper["type"] in ("function-after", "function-wrap")
    inner = wrapper["schema"]
    if inner["type"] in WRAPPERS and has_last_word:
        return _may_convert(wrapper | {"schema": inner["schema"]})
    return has_last_word and inner["type"] not in ("model", "dataclass")


def _is_mutable(schema: Any) -> bool:
    if schema["type"] in ("model", "dataclass"):
        return schema["cls"].__hash__ is None
    return schema["type"] in _MUTABLE
