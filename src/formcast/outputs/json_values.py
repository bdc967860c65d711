"""JSON as an output: a schema in any of its forms, and the value of its text."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isroutine
from typing import Any, NoReturn, cast

from formcast import limits
from formcast.errors import GrammarError, LimitError, OutputError
from formcast.ir import Grammar, Note, Reader, Span, StreamReader
from formcast.outputs.partial_json import JsonStream
from formcast.outputs.wrappers import stray_fields, unwrapped
from formcast.schema import compile_schema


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


def json_schema(
    schema_or_type: Any,
    *,
    whitespace: str = "flexible",
    extra_keys: bool = False,
    key_order: str = "required",
    resources: Mapping[str, Any] | None = None,
    whitespace_pattern: str | None = None,
) -> Grammar:
    """JSON that follows a schema (a dict, JSON text or a bool), a type or a function.

    Args:
        whitespace: "flexible" (the model's choice, but bounded), "spaced" (as `json.dumps`
            writes it), "compact" (none) or "any" (all that JSON allows).
        extra_keys: Whether an object that lists `properties`, and is silent on
            `additionalProperties`, may have other keys.
        key_order: "required" (required keys keep their order, and the others may come anywhere),
            "declared" (all keys keep it) or "any".
        resources: Other documents that `$ref` may name, by URI. Nothing is ever fetched.
        whitespace_pattern: A regex for the white space between tokens, in place of `whitespace`.
    """
    schema, notes, reader = _described(schema_or_type)
    if resources and isinstance(reader, SchemaReader):
        reader = replace(reader, resources=resources)
    grammar = compile_schema(
        schema,
        whitespace=whitespace,
        extra_keys=extra_keys,
        key_order=key_order,
        resources=resources,
        whitespace_pattern=whitespace_pattern,
        reader=reader,
    )
    return Grammar(grammar.root, grammar.notes + notes, reader) if notes else grammar


def _described(source: Any) -> tuple[dict[str, Any] | bool, tuple[Note, ...], Reader]:
    """The schema to compile, what else there is to note, and the reader of its texts."""
    if isinstance(source, dict):
        if source.get("type") == "object":
            return source, (), SchemaReader(source)
        schema = unwrapped(source)
        if note := stray_fields(schema):
            raise GrammarError(str(note))
        return schema, (), SchemaReader(schema)
    if isinstance(source, bool):
        return source, (), SchemaReader({})
    if isinstance(source, (str, bytes)):
        return _described(parse_schema(source))

    from formcast.outputs.python.annotations import describe

    if not (isroutine(source) or isinstance(source, partial)):
        return describe(source)

    from formcast.outputs.python.functions import ArgumentsReader, read_function

    name = getattr(source, "__name__", "function")
    try:
        spec, grammar = read_function(name, source)
    except GrammarError as error:
        raise GrammarError(f"the function {name} cannot be an output type: {error}") from error
    assert isinstance(grammar.reader, ArgumentsReader)
    schema, notes, _ = describe(grammar.reader.record.annotation)
    about = {"title": name} | ({"description": spec["description"]} if spec["description"] else {})
    return schema, notes, FunctionReader(about | spec["parameters"], grammar.reader)


def _shown(schema: Any) -> Any:
    """A copy that is plain JSON, in which a `Grammar` is just a string."""
    match schema:
        case dict():
            return {key: _shown(part) for key, part in schema.items()}
        case list() | tuple():
            return [_shown(part) for part in schema]
        case Grammar():
            return {"type": "string"}
    return schema


def parse_schema(source: str | bytes) -> dict[str, Any] | bool:
    """The schema that JSON text spells."""
    if len(source) > limits.MAX_SOURCE_BYTES:
        raise LimitError(f"the schema's text is over {limits.MAX_SOURCE_BYTES:,} bytes long")
    if isinstance(source, str):
        source = source.removeprefix("\ufeff")
    try:
        schema = json.loads(source, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        raise GrammarError(_syntax_message(error)) from None
    except RecursionError:
        raise LimitError(f"the schema is nested over {limits.MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise GrammarError(f"the schema is not JSON: {error}") from None
    if not isinstance(schema, (dict, bool)):
        raise GrammarError(
            f'#: a schema is an object such as {{"type": "string"}}, not {json.dumps(schema)[:40]}'
        )
    return schema


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number; leave the bound out, or give a finite one")


def _syntax_message(error: json.JSONDecodeError) -> str:
    start = error.pos - min(error.colno - 1, 60)
    line = error.doc[start : error.pos + 30].partition("\n")[0].replace("\t", " ")
    if error.doc.lstrip().startswith(("{", "[")):
        advice = "JSON takes double quotes, no comments, and no comma before a closing bracket."
    else:
        advice = 'Give JSON, such as {"type": "string"}, and not YAML, code or a file\'s name.'
    return (
        f"line {error.lineno}, column {error.colno}: the schema is not JSON: {error.msg}\n"
        f"    {line.rstrip()}\n"
        f"    {' ' * (error.pos - start)}^\n{advice}"
    )
