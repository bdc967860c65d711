"""An output's value as JSON that its own type reads back, and whether stored JSON fits a type."""

import json
import re
import sys
from contextlib import redirect_stdout, suppress
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from formcast.errors import FormcastError, OutputError
from formcast.ir import Grammar, Reader
from formcast.outputs.json_values import JsonReader, SchemaReader, json_schema
from formcast.outputs.quotes import has_quotes
from formcast.outputs.thinking import ReasoningReader

if TYPE_CHECKING:
    from formcast.api import Completion

_EXPONENT = re.compile(r'("(?:[^"\\]|\\.)*")|[\d.]+e[-+]\d+')


def jsonable(completion: "Completion", reader: Reader) -> Any:
    """The value as its type writes it; or as it was generated, if the type's way would alter it.

    A type may mask a secret, leave out a field, or write it under another name or in another form.
    """
    value = completion.value
    reader = answer_reader(reader)
    # Serializers and validators are the user's own code, which may print, or raise anything.
    with redirect_stdout(sys.stderr):
        written = _serialized(value)
        if not isinstance(reader, JsonReader):
            return written
        generated = _serialized(_last_json(completion.text))
        return written if written == generated or _reads_as(written, value, reader) else generated


def could_give(grammar: Grammar, output: Any) -> bool:
    """Whether a stored `output` may be a value of the grammar, whose text was not kept."""
    reader = answer_reader(grammar.reader)
    if choices := reader.choices():
        return (output if isinstance(output, str) else json.dumps(output)) in choices
    if tools := reader.tools():
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
        calls = output if isinstance(output, list) else [output]
        return isinstance(output, str) or all(
            isinstance(call, dict)
            and _follows(schemas.get(call.get("name"), False), call.get("arguments"))
            for call in calls
        )
    if isinstance(reader, SchemaReader):
        return _follows(reader.schema(), output)
    if isinstance(reader, JsonReader):
        with suppress(FormcastError), redirect_stdout(sys.stderr):
            reader.value(json.dumps(output), ())
            return True
        return False
    is_whole_text = type(grammar.reader) is Reader and not has_quotes(grammar)
    return isinstance(output, str) and (not is_whole_text or grammar.matches(output))


def answer_reader(reader: Reader) -> Reader:
    """The reader of the answer, past any reasoning."""
    while isinstance(reader, ReasoningReader) and reader.answer is not None:
        reader = reader.answer
    return reader


def _follows(schema: Any, value: Any) -> bool:
    grammar = _lenient(json.dumps(schema))
    # A bounded number is written without an exponent.
    text = _EXPONENT.sub(
        lambda found: found[1] or f"{Decimal(found[0]):f}", json.dumps(value, ensure_ascii=False)
    )
    return schema is not False and (grammar is None or grammar.matches(text))


@lru_cache(64)
def _lenient(schema: str) -> Grammar | None:
    """The schema in any layout; `None` if it needs more, such as a text or other documents."""
    with suppress(FormcastError):
        grammar = json_schema(schema, whitespace="any", key_order="any", extra_keys=True)
        return None if has_quotes(grammar) else grammar
    return None


def _serialized(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value, inf_nan_mode="null", fallback=str)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise OutputError(f"the value cannot be written as JSON: {cause}") from error


def _reads_as(written: Any, value: Any, reader: JsonReader) -> bool:
    with suppress(Exception):
        return bool(reader.value(json.dumps(written), ()) == value)
    return False


def _last_json(text: str) -> Any:
    """The JSON value that ends `text`, which may start with reasoning."""
    for start in range(len(text)):
        with suppress(RecursionError, ValueError):
            return json.loads(text[start:])
    raise OutputError("Python cannot read the output as JSON", text)
