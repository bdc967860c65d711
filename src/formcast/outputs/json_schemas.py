"""`json_schema`: the grammar of a JSON Schema, a Python type or a function's parameters."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from inspect import isroutine
from typing import Any, NoReturn

from formcast import limits
from formcast.errors import GrammarError, LimitError
from formcast.ir import Grammar
from formcast.outputs.json_values import Described, FunctionReader, SchemaReader
from formcast.outputs.wrappers import refuse_map_of_fields, unwrapped
from formcast.schema import compile_schema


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


def _described(source: Any) -> Described:
    if isinstance(source, dict):
        if source.get("type") != "object":
            source = unwrapped(source)
            refuse_map_of_fields(source)
        return Described(source, (), SchemaReader(source))
    if isinstance(source, Described):
        return source
    if isinstance(source, bool):
        return Described(source, (), SchemaReader({}))
    if isinstance(source, (str, bytes)):
        return _described(parse_schema(source))

    from formcast.outputs.python.annotations import describe

    if not (isroutine(source) or isinstance(source, partial)):
        return describe(source)

    from formcast.outputs.python.functions import read_function

    name = getattr(source, "__name__", "function")
    try:
        spec, described = read_function(name, source)
    except GrammarError as error:
        raise GrammarError(f"the function {name} cannot be an output type: {error}") from error
    about = {"title": name} | ({"description": spec["description"]} if spec["description"] else {})
    return described._replace(reader=FunctionReader(about | spec["parameters"], described.reader))


def parse_schema(source: str | bytes) -> dict[str, Any] | bool:
    """Parses a schema from JSON text, with errors that point at the line and column."""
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
