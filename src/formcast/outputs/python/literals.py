"""Literals, enums and booleans at top level, where strings are written without quotes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import takewhile
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin

from formcast.errors import OutputError
from formcast.ir import Grammar, Reader, Span, StreamReader
from formcast.outputs.partial_json import JsonStream
from formcast.outputs.python.annotations import TypeReader
from formcast.syntax.choice import choice


@dataclass(frozen=True, slots=True)
class LiteralReader(Reader):
    """Maps the text `texts[i]` to `values[i]`."""

    texts: tuple[str, ...]
    values: tuple[Any, ...]
    validators: TypeReader

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        return self.validators.checked(self.values[self.texts.index(text)], text)

    def stream(self) -> StreamReader:
        """Numbers, booleans and null are JSON; bare strings are not."""
        has_strings = any(isinstance(_plain(value), str) for value in self.values)
        return StreamReader() if has_strings else JsonStream()

    def choices(self) -> tuple[str, ...]:
        return self.texts

    def schema(self) -> dict[str, Any]:
        return self.validators.schema() | {"enum": [_plain(value) for value in self.values]}


def bare_grammar(annotation: Any) -> Grammar | None:
    """A choice of the type's values, if it has finitely many and no two are spelled alike."""
    values = _values(annotation)
    if not values:
        return None
    by_text: dict[str, Any] = {}
    for value in values:
        plain = _plain(value)
        if not isinstance(plain, (str, int, float, NoneType)):
            return None
        text = plain if isinstance(plain, str) else json.dumps(plain)
        if by_text.setdefault(text, value) != value:
            return None
    reader = LiteralReader(tuple(by_text), tuple(by_text.values()), TypeReader(annotation))
    return Grammar(choice(by_text).root, reader=reader)


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value


def _values(annotation: Any) -> list[Any] | None:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return list(arguments)
    if origin is Annotated:
        values = _values(arguments[0])
        return values and _within_constraints(values, arguments[0], arguments[1:])
    if isinstance(annotation, NewType):
        return _values(annotation.__supertype__)
    if origin in (Union, UnionType):
        parts = [_values(argument) for argument in arguments]
        return [value for part in parts for value in part or ()] if all(parts) else None
    if type(annotation).__name__ == "TypeAliasType":
        return _values(annotation.__value__)
    if annotation is bool:
        return [True, False]
    if annotation is NoneType:
        return [None]
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return list(annotation.__members__.values())
    return None


def _within_constraints(values: list[Any], base: Any, metadata: Sequence[Any]) -> list[Any]:
    """The values that meet bounds such as `Field(gt=2)`. The user's validators are not run."""
    # A bound that follows a validator applies to that validator's result.
    bounds = tuple(takewhile(lambda item: not hasattr(item, "func"), metadata))
    if not bounds:
        return values
    # Rebuild any other base as a plain `Literal`, since it may carry validators of its own.
    plain = base if isinstance(base, type) else Literal[*values]
    reader = TypeReader(Annotated[plain, *bounds])
    kept = []
    for value in values:
        with suppress(OutputError):
            reader.checked(value, "")
            kept.append(value)
    return kept
