"""An output's value as JSON that its own type reads back."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from formcast.cli.settings import OnLimit, RunSettings
from formcast.errors import BudgetError, OutputError
from formcast.ir import Grammar, Reader
from formcast.outputs.json_values import JsonReader
from formcast.replies.reasoning import ReasoningReader

if TYPE_CHECKING:
    from formcast.api import Completion


def whole_value(completion: "Completion", reader: Reader, settings: RunSettings) -> Any:
    """The value as JSON. Raises for one that was cut short, unless the user asked for that."""
    if completion.finish_reason == "closed" and settings.on_limit is not OnLimit.CLOSE:
        raise BudgetError('the output is cut short: use on_limit="close" to accept it')
    return _as_json(completion, reader)


def _as_json(completion: "Completion", reader: Reader) -> Any:
    """The value as its type writes it; or as it was generated, if the type's way would alter it.

    A type may mask a secret, leave out a field, or write it under another name or in another form.
    """
    value = completion.value
    reader = answer_reader(reader)
    written = _serialized(value)
    if not isinstance(reader, JsonReader):
        return written
    generated = _serialized(_generated(completion))
    return written if written == generated or _reads_as(written, value, reader) else generated


def answer_reader(reader: Reader) -> Reader:
    """The reader of the answer, past any reasoning."""
    while isinstance(reader, ReasoningReader) and reader.answer is not None:
        reader = reader.answer
    return reader


def answer_schema(grammar: Grammar) -> dict[str, Any] | None:
    """The JSON Schema of the answer. A regex, a grammar and tool calls have none."""
    reader = answer_reader(grammar.reader)
    choices = reader.choices()
    return reader.schema() or ({"enum": list(choices)} if choices else None)


def _serialized(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value, inf_nan_mode="null", fallback=str)
    except Exception as error:  # A serializer is the user's own code, which may raise anything.
        cause = f"{type(error).__name__}: {error}"
        raise OutputError(f"the value cannot be written as JSON: {cause}") from error


def _reads_as(written: Any, value: Any, reader: JsonReader) -> bool:
    with suppress(Exception):
        return bool(reader.value(json.dumps(written), ()) == value)
    return False


def _generated(completion: "Completion") -> Any:
    """From the message's content, since the whole text may have reasoning and markers around it."""
    text = completion.message["content"] if completion.message else completion.text
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        raise OutputError("Python cannot read the output as JSON", text) from None
