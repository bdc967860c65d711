"""`Codec`: an output type's values as JSON, as text and as Python, and the ways between them.

A task puts many of its answers together itself, from scores or from the parts of a long text. Each
is then spelled out and held against the type's grammar, so that it is as valid as a generated one.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from formcast.errors import OutputError
from formcast.ir import Grammar, Reader
from formcast.ir.nodes import ANY_TEXT
from formcast.outputs.quotes import has_quotes, with_source
from formcast.outputs.thinking import FreeTextReader
from formcast.outputs.tool_calls import captures
from formcast.tasks.answers import Answer, leaves, pointer
from formcast.tasks.merging import merged
from formcast.tasks.schema_view import Label, SchemaView


class Spelled(NamedTuple):
    text: str
    value: Any
    """As the caller gets it."""


class Codec:
    """For a type whose value is its text: free text, a regex or a grammar."""

    view = SchemaView.of({})

    def __init__(self, grammar: Grammar | None) -> None:
        self.grammar = grammar or Grammar(ANY_TEXT)
        self.is_free = grammar is None

    def parsed(self, text: str) -> Any:
        """The JSON value of a valid text."""
        return text

    def shown(self, value: Any) -> str:
        """The text of a JSON value."""
        return str(value)

    def spelled(self, value: Any) -> Spelled:
        """Raises `OutputError` unless the grammar and the validators take `value`."""
        if not isinstance(value, str):
            raise OutputError(f"the answer is {value!r:.60}: give a str")
        return self._read(self.grammar, value)

    def checked(self, answer: Any, text: str) -> Any:
        """The JSON value of an example's answer, which is an instance or such a value already."""
        value = json_value(answer)
        self.spelled(value)
        return value

    def merged(self, parts: Sequence[Answer], lost: list[object]) -> Answer:
        """The answer for a long text. Adds to `lost` what the type has no room for."""
        if not self.is_free:
            return merged(parts, self.view, lost)
        text = "\n\n".join(part.value for part in parts)
        return Answer.scalar(text, min(part.confidence for part in parts))

    def message(self, value: Any, text: str) -> dict[str, Any]:
        """A value and its text as an assistant's message."""
        return {"role": "assistant", "content": text}

    def _read(self, grammar: Grammar, *spellings: str) -> Spelled:
        for text in spellings:
            if grammar.matches(text):
                return Spelled(text, grammar.reader.value(text, ()))
        text = max(spellings, key=lambda it: grammar.probe(it).offset)
        at = len(
            text.encode(errors="replace")[: grammar.probe(text).offset].decode(errors="ignore")
        )
        where = f"after {text[max(at - 40, 0) : at]!r}" if at else "from its start"
        raise OutputError(f"the answer {text:.80} does not fit the type {where}: correct it", text)


class ChoiceCodec(Codec):
    def __init__(self, grammar: Grammar) -> None:
        super().__init__(grammar)
        self.view = SchemaView.of(grammar.reader.schema())
        self._texts = grammar.reader.choices() or ()
        branches = self.view.schema.get("anyOf", ())
        abouts = {it["const"]: it.get("description", "") for it in branches if "const" in it}
        values = self.view.schema.get("enum", self._texts)
        self.labels = [Label(value, " ".join(abouts.get(value, "").split())) for value in values]
        self._values = dict(zip(self._texts, values, strict=True))

    def parsed(self, text: str) -> Any:
        return self._values[text]

    def shown(self, value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value)

    def spelled(self, value: Any) -> Spelled:
        if (text := self.shown(value)) not in self._values:
            options = ", ".join(self._texts)
            raise OutputError(f"the answer {value!r:.60} is no option: give one of {options:.200}")
        return Spelled(text, self.grammar.reader.value(text, ()))

    def checked(self, answer: Any, text: str) -> Any:
        return self.parsed(self.spelled(json_value(answer)).text)


class JsonCodec(Codec):
    def __init__(self, grammar: Grammar, schema: dict[str, Any]) -> None:
        super().__init__(grammar)
        self.view = SchemaView.of(schema)

    def parsed(self, text: str) -> Any:
        return json.loads(text)

    def shown(self, value: Any) -> str:
        return json.dumps(self.view.ordered(value), ensure_ascii=False)

    def spelled(self, value: Any) -> Spelled:
        # Where its quotes come from is known already, so here they only have to fit their types.
        strings = [leaf for _, leaf in leaves(value) if isinstance(leaf, str)]
        grammar = with_source(self.grammar, "\n".join(strings))
        compact = json.dumps(self.view.ordered(value), ensure_ascii=False, separators=(",", ":"))
        return self._read(grammar, self.shown(value), compact)

    def checked(self, answer: Any, text: str) -> Any:
        value = self.view.ordered(json_value(answer))
        # Labelled data does not always keep to the edges of words, and still teaches much.
        for place, quote in self.quotes(value):
            if quote not in text:
                raise OutputError(
                    f"the quote {quote!r:.60} at {place or '/'} is not in its text: copy it exactly"
                )
        # An instance has passed its validators, and may hold more than a model would write.
        if type(answer) is not getattr(self.grammar.reader, "annotation", None):
            self.spelled(value)
        return value

    def quotes(self, value: Any) -> Iterator[tuple[str, str]]:
        """The pointer and the text of each quote within `value`, in order."""
        return _quotes(value, self.view, "") if has_quotes(self.grammar) else iter(())


def codec_of(grammar: Grammar | None) -> Codec:
    if grammar is None:
        return Codec(None)
    if grammar.reader.choices() is not None:
        return ChoiceCodec(grammar)
    schema = grammar.reader.schema()
    return Codec(grammar) if schema is None else JsonCodec(grammar, schema)


def answer_within(grammar: Grammar, reader: Reader | None) -> Grammar | None:
    """The grammar of the answer that follows reasoning, or stands in the place of tool calls."""
    if reader is None or isinstance(reader, FreeTextReader):
        return None
    *_, answer = (capture for capture in captures(grammar.root) if capture.name == "answer")
    return Grammar(answer.body, reader=reader)


def json_value(answer: Any) -> Any:
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        return to_jsonable_python(answer, by_alias=True)
    except (PydanticSerializationError, UnicodeError) as error:
        raise OutputError(f"the answer cannot be written as JSON: {error}") from error


def _quotes(value: Any, view: SchemaView, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and view.is_quote:
        yield place, value
    for key, member, inner in view.members(value):
        yield from _quotes(member, inner, place + pointer(key))
