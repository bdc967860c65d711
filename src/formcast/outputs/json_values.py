"""Readers that turn JSON output into plain Python values."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from formcast.errors import OutputError
from formcast.ir import Grammar, Note, Reader, Span, StreamReader
from formcast.outputs.partial_json import JsonStream


@dataclass(frozen=True, slots=True)
class JsonReader(Reader):
    """Gives dicts, lists, strings, numbers, booleans and `None`."""

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        try:
            return json.loads(text)
        except (RecursionError, ValueError) as error:
            raise OutputError(f"Python cannot read the output as JSON: {error}", text) from None

    def stream(self) -> StreamReader:
        return JsonStream()


@dataclass(frozen=True, slots=True)
class SchemaReader(JsonReader):
    """Reads JSON that follows `source`, which is the caller's own schema and not a copy."""

    source: dict[str, Any] = field(compare=False, repr=False)
    resources: Mapping[str, Any] | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    enforced: Any = field(default=None, kw_only=True, compare=False, repr=False)
    """The schema that was compiled, if `source` is only its plainer form for a model to read."""

    def schema(self) -> dict[str, Any]:
        return cast(dict[str, Any], _shown(self.source))


@dataclass(frozen=True, slots=True)
class FunctionReader(SchemaReader):
    """Gives a `dict` of a function's arguments, each of its parameter's type."""

    arguments: Reader

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        return self.arguments.value(text, spans)


class Described(NamedTuple):
    """An output type as a JSON Schema that is ready to compile."""

    schema: Any
    notes: tuple[Note, ...]
    """Where the schema is narrower than the type."""
    reader: Reader


def _shown(schema: Any) -> Any:
    """A copy of the schema as plain JSON, with `{"type": "string"}` for each `Grammar` in it."""
    match schema:
        case dict():
            return {key: _shown(part) for key, part in schema.items()}
        case list() | tuple():
            return [_shown(part) for part in schema]
        case Grammar():
            return {"type": "string"}
    return schema
