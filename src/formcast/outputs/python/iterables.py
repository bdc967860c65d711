"""Reads `Iterable[T]` and similar types as lists.

Pydantic returns an iterator that can be read once, and that validates each item only when it is
reached. A finished output should be a plain value that has been validated in full.
"""

from collections import abc
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema

_ITERABLE_TYPES = (
    *(abc.Iterable, abc.Iterator, abc.Generator, abc.Collection, abc.Reversible),
    *(abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator),
)


def as_list(annotation: Any) -> Any:
    """`list[T]` for `Iterator[T]` and the like, most of which pydantic does not take."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and (inner := as_list(arguments[0])) is not arguments[0]:
        return Annotated[inner, *arguments[1:]]
    if (origin or annotation) in _ITERABLE_TYPES:
        return list[as_list(arguments[0])] if arguments else list  # type: ignore[misc]
    return annotation


def has_kind(schema: Any, kind: str) -> bool:
    """Whether a pydantic-core schema has a part of this kind, such as "generator"."""
    if isinstance(schema, dict):
        parts = [part for key, part in schema.items() if key != "default"]
        return schema.get("type") == kind or has_kind(parts, kind)
    return isinstance(schema, list | tuple) and any(has_kind(part, kind) for part in schema)


def materialized(value: Any) -> Any:
    """`value` with a list for each lazy iterator. Models and dataclasses change in place."""
    if isinstance(value, _lazy_iterator()):
        return [materialized(item) for item in value]
    if isinstance(value, abc.MutableMapping):
        value.update({key: materialized(item) for key, item in value.items()})
    elif isinstance(value, abc.MutableSequence):
        for index, item in enumerate(list(value)):
            value[index] = materialized(item)
    elif isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(materialized, value))
    elif isinstance(value, BaseModel):
        materialized(vars(value))
    elif is_dataclass(value):
        for name in (field.name for field in fields(value) if field.init):
            object.__setattr__(value, name, materialized(getattr(value, name)))
    return value


@cache
def _lazy_iterator() -> type[Any]:
    """The class of pydantic's lazy iterators, which it does not export."""
    return type(SchemaValidator(core_schema.generator_schema()).validate_python(()))
