"""`Codec`: converts an output type's values between JSON, text and Python, and validates them.

A task puts many of its answers together itself, from scores or from the parts of a long text. Each
is then written out and checked against the type's grammar, so it is as valid as a generated one.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from formcast.api.completion import Completion
from formcast.chat.messages import reply_message
from formcast.errors import FormcastError, GrammarError, OutputError
from formcast.ir import Grammar
from formcast.ir.nodes import ANY_TEXT
from formcast.outputs.quotes import has_quotes, quote_spans, with_source
from formcast.replies.reasoning import ReasoningReader
from formcast.schema.validation import Validator
from formcast.tasks.answers.answer import Answer
from formcast.tasks.schema.view import Label, SchemaView
from formcast.tools.calls import ToolCall, ToolReader, answer_within, arguments_by_tool
from formcast.tools.styles import HERMES, NamedStyle

_CALL_KEYS = {"name", "arguments"}
_SHOWN_FAULTS = 3


class Validated(NamedTuple):
    text: str
    value: Any
    """The Python value that the caller gets, such as a pydantic model."""


class Codec:
    """For a type whose value is its text: free text, a regex or a grammar."""

    view = SchemaView.of({})

    def __init__(self, grammar: Grammar | None) -> None:
        self.grammar = grammar or Grammar(ANY_TEXT)
        self.is_free_text = grammar is None

    def parse(self, text: str) -> Any:
        """The JSON value of a valid text."""
        return text

    def format(self, value: Any) -> str:
        """The text of a JSON value."""
        return str(value)

    def validate(self, value: Any) -> Validated:
        """Raises `OutputError` unless the grammar and the validators take this JSON value."""
        if not isinstance(value, str):
            raise OutputError(f"the answer is {value!r:.60}: give a str")
        return _validated(self.grammar, value)

    def example_value(self, answer: Any, text: str) -> Any:
        """The JSON value of an example's answer, which is an instance or such a value already."""
        value = json_value(answer)
        self.validate(value)
        return value

    def value_of(self, done: Completion) -> Any:
        """The JSON value of a completion, whose text may have reasoning around it."""
        return self.parse(done.message["content"] if done.message else done.text)

    def message(self, text: str) -> dict[str, Any]:
        """A valid text as an assistant's message."""
        return {"role": "assistant", "content": text}


class ChoiceCodec(Codec):
    def __init__(self, grammar: Grammar) -> None:
        super().__init__(grammar)
        self.view = SchemaView.of(grammar.reader.schema())
        self._texts = grammar.reader.choices() or ()
        branches = self.view.schema.get("anyOf", ())
        abouts = {b["const"]: b.get("description", "") for b in branches if "const" in b}
        values = self.view.schema.get("enum", self._texts)
        self.labels = [Label(value, " ".join(abouts.get(value, "").split())) for value in values]
        self._values = dict(zip(self._texts, values, strict=True))

    def parse(self, text: str) -> Any:
        return self._values[text]

    def format(self, value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value)

    def validate(self, value: Any) -> Validated:
        if (text := self.format(value)) not in self._values:
            options = ", ".join(self._texts)
            raise OutputError(f"the answer {value!r:.60} is no option: give one of {options:.200}")
        return Validated(text, self.grammar.reader.value(text, ()))

    def example_value(self, answer: Any, text: str) -> Any:
        return self.parse(self.validate(json_value(answer)).text)


class JsonCodec(Codec):
    def __init__(self, grammar: Grammar, schema: dict[str, Any]) -> None:
        super().__init__(grammar)
        self.view = SchemaView.of(schema)

    def parse(self, text: str) -> Any:
        return json.loads(text)

    def format(self, value: Any) -> str:
        return json.dumps(self.view.ordered(value), ensure_ascii=False)

    def validate(self, value: Any) -> Validated:
        # The quotes were found in the text already, so the value's own strings serve as source.
        strings = [leaf for _, leaf, _ in self.view.leaves(value) if isinstance(leaf, str)]
        source, text = "\n".join(dict.fromkeys(strings)), self.format(value)
        compact = json.dumps(self.view.ordered(value), ensure_ascii=False, separators=(",", ":"))
        try:
            return _validated(with_source(self.grammar, source), text, compact)
        except GrammarError as error:
            message = f"the answer {text:.80} lacks a quote that the type requires: add one"
            raise OutputError(message, text) from error

    def example_value(self, answer: Any, text: str) -> Any:
        value = self._as_spelled_in(text, self.view.ordered(json_value(answer)))
        # An instance has passed its validators, and may hold more than a model would write.
        if type(answer) is not getattr(self.grammar.reader, "annotation", None):
            try:
                self.validate(value)
            except OutputError as error:
                raise self._by_field(value, error.text) or error from None
        return value

    def _by_field(self, value: Any, text: str) -> OutputError | None:
        """An error that names the fields at fault. A grammar can only say where a text stops."""
        with suppress(FormcastError):
            if faults := Validator(self.view.root).faults(value, lambda quote: quote):
                listed = "; ".join(map(str, faults[:_SHOWN_FAULTS]))
                return OutputError(f"the answer does not fit the type: {listed}", text)
        return None

    def _as_spelled_in(self, text: str, value: Any) -> Any:
        """`value` with the text's own spelling of each quote, whose case or accents may differ."""
        respelled: dict[str, Answer | None] = {}
        for pointer, quote, view in self.view.leaves(value) if has_quotes(self.grammar) else ():
            # Labelled data does not always keep to the edges of words, and still teaches much.
            if view.is_quote and isinstance(quote, str) and quote not in text:
                if (span := next(quote_spans(text, quote, loose=True), None)) is None:
                    raise OutputError(
                        f"the quote {quote!r:.60} at {pointer or '/'} is not in its text: "
                        "copy it exactly"
                    )
                respelled[pointer] = Answer(text[slice(*span)])
        return Answer.of(value).updated(respelled).value if respelled else value


class CallsCodec(Codec):
    """In JSON, calls are a list of {"name": ..., "arguments": {...}}."""

    def __init__(self, grammar: Grammar, reader: ToolReader) -> None:
        super().__init__(grammar)
        self.parallel = reader.parallel
        self.answer = codec_of(answer_within(grammar, reader.answer)) if reader.may_answer else None
        """The codec of the answer that the model may give in place of calls."""
        self._style = reader.style if isinstance(reader.style, NamedStyle) else HERMES
        allowed = arguments_by_tool(grammar)
        self.tools: dict[str, JsonCodec] = {}
        """The codec of the arguments, for each tool that may be called."""
        for tool in (tool for tool in reader.offered if tool.name in allowed):
            spec = json.loads(tool.spec)
            schema = spec["parameters"] | {"description": spec["description"]}
            arguments = Grammar(allowed[tool.name], reader=tool.arguments)
            self.tools[tool.name] = JsonCodec(arguments, schema)

    def is_calls(self, value: Any) -> bool:
        if not isinstance(value, list) or not value:
            return False
        return all(isinstance(call, dict) and call.keys() >= _CALL_KEYS for call in value)

    def format(self, value: Any) -> str:
        if not self.is_calls(value):
            return self._answer().format(value)
        return self._style.written((call["name"], call["arguments"]) for call in value)

    def validate(self, value: Any) -> Validated:
        if not self.is_calls(value):
            return self._answer().validate(value)
        calls = [
            ToolCall(call["name"], dict(tool.validate(call["arguments"]).value))
            for call, tool in zip(value, self._tools_of(value), strict=True)
        ]
        return Validated(self.format(value), calls)

    def example_value(self, answer: Any, text: str) -> Any:
        """One call may stand for a list of one."""
        value = json_value(answer)
        calls = value if isinstance(value, list) else [value]
        if not self.is_calls(calls):
            return self._answer().example_value(answer, text)
        return [
            {"name": call["name"], "arguments": tool.example_value(call["arguments"], text)}
            for call, tool in zip(calls, self._tools_of(calls), strict=True)
        ]

    def value_of(self, done: Completion) -> Any:
        if not (done.message or {}).get("tool_calls"):
            return self._answer().value_of(done)
        return [{"name": call.name, "arguments": json_value(call.arguments)} for call in done.value]

    def message(self, text: str) -> dict[str, Any]:
        return reply_message(self.grammar.reader, text)

    def _answer(self) -> Codec:
        if self.answer is None:
            raise OutputError("the answer has to be a call: give ToolCall(name, arguments)")
        return self.answer

    def _tools_of(self, calls: Sequence[dict[str, Any]]) -> list[JsonCodec]:
        if len(calls) > 1 and not self.parallel:
            raise OutputError(f"there are {len(calls)} calls, and parallel=False: give one")
        for name in (call["name"] for call in calls):
            if not isinstance(name, str) or name not in self.tools:
                raise OutputError(
                    f"{name!r} may not be called: give one of {', '.join(self.tools)}"
                )
        return [self.tools[call["name"]] for call in calls]


def codec_of(grammar: Grammar | None) -> Codec:
    """For a type with reasoning, it is the codec of the answer that follows."""
    if grammar is None:
        return Codec(None)
    if isinstance(grammar.reader, ReasoningReader):
        return codec_of(answer_within(grammar, grammar.reader.answer))
    if isinstance(grammar.reader, ToolReader):
        return CallsCodec(grammar, grammar.reader)
    if grammar.reader.choices() is not None:
        return ChoiceCodec(grammar)
    schema = grammar.reader.schema()
    return Codec(grammar) if schema is None else JsonCodec(grammar, schema)


def has_reasoning(grammar: Grammar | None) -> bool:
    return grammar is not None and isinstance(grammar.reader, ReasoningReader)


def json_value(answer: Any) -> Any:
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        return to_jsonable_python(answer, by_alias=True)
    except (PydanticSerializationError, UnicodeError) as error:
        raise OutputError(f"the answer cannot be written as JSON: {error}") from error


def _validated(grammar: Grammar, *spellings: str) -> Validated:
    """The first spelling that fits the grammar. If none does, the error shows where it fails."""
    for text in spellings:
        if grammar.matches(text):
            return Validated(text, grammar.reader.value(text, ()))
    text = max(spellings, key=lambda spelling: grammar.probe(spelling).offset)
    at = len(text.encode(errors="replace")[: grammar.probe(text).offset].decode(errors="ignore"))
    where = f"after {text[max(at - 40, 0) : at]!r}" if at else "from its start"
    raise OutputError(f"the answer {text:.80} does not fit the type {where}: correct it", text)
