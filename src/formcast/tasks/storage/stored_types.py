"""An output type as JSON, from which the same grammar can be compiled again.

A stored type is a call of one of `formcast.grammars`: `{"kind": "regex", "pattern": "[A-Z]+"}`.
We guess the call from the grammar, and keep a guess only if it compiles to an equal one. So a
stored type is never wider than the type that it came from.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import formcast.grammars as grammars
from formcast.errors import FormcastError
from formcast.ir import Grammar, Reader, Span
from formcast.outputs.json_values import SchemaReader
from formcast.outputs.python.annotations import TypeReader, describe
from formcast.outputs.python.patterns import RustParser
from formcast.replies.reasoning import ReasoningReader
from formcast.syntax.pattern.python import PythonParser
from formcast.syntax.search import DialectPattern
from formcast.tasks.answers.codecs import ChoiceCodec
from formcast.tasks.schema.view import Label
from formcast.tools.calls import ToolReader, answer_within, arguments_by_tool
from formcast.tools.styles import STYLES

_DIALECTS: dict[str, Any] = {"python": PythonParser, "rust": RustParser}
_SOURCE_KINDS = ("regex", "lark", "gbnf")


def store_type(grammar: Grammar | None) -> dict[str, Any] | None:
    """`None` for a type that only code can build, such as two grammars joined by `+`."""
    if grammar is None:
        return {"kind": "text"}
    with suppress(FormcastError, TypeError, ValueError):
        for guess in _guesses(grammar):
            stored: dict[str, Any] = json.loads(json.dumps(guess, default=_store_part))
            restored = restore_type(stored)
            if restored is not None and restored.has_same_texts(grammar):
                return stored
    return None


def restore_type(stored: dict[str, Any]) -> Grammar | None:
    arguments = dict(stored)
    match arguments.pop("kind"):
        case "text":
            return None
        case "choice":
            return _choice(**arguments)
        case "json":
            shown, enforced = arguments.pop("schema"), arguments.pop("enforced", None)
            schema = json.loads(json.dumps(enforced or shown), object_hook=_restore_part)
            reader = SchemaReader(shown, enforced=schema)
            return replace(grammars.json_schema(schema, **arguments), reader=reader)
        case "reasoning":
            return grammars.reasoning(restore_type(arguments.pop("answer")), **arguments)
        case "tools":
            answer = restore_type(arguments.pop("answer"))
            return grammars.tools(arguments.pop("tools"), answer=answer, **arguments)
        case kind if kind in _SOURCE_KINDS:
            built: Grammar = getattr(grammars, kind)(**arguments)
            return built
    raise ValueError(f"{stored['kind']!r} is no kind of type")


def _guesses(grammar: Grammar) -> Iterator[dict[str, Any]]:
    reader = grammar.reader
    if grammar.source is not None:
        yield json.loads(grammar.source)
    elif isinstance(reader, ReasoningReader):
        answer, (start, end) = store_type(answer_within(grammar, reader.answer)), reader.asked
        block = {"start": start, "end": end, "max_tokens": reader.block.max_tokens}
        yield {"kind": "reasoning", "answer": answer, **block}
    elif isinstance(reader, ToolReader):
        yield from _tool_guesses(grammar, reader)
    elif reader.choices() is not None:
        codec = ChoiceCodec(grammar)
        yield {"kind": "choice", "labels": codec.labels, "description": codec.view.description}
    elif (shown := reader.schema()) is not None:
        enforced = (
            describe(reader.annotation)[0]
            if isinstance(reader, TypeReader)
            else getattr(reader, "enforced", None) or getattr(reader, "source", shown)
        )
        options = product(
            ("flexible", "spaced", "compact", "any"), ("required", "declared", "any"), (False, True)
        )
        for values in options:
            named = dict(zip(("whitespace", "key_order", "extra_keys"), values, strict=True))
            yield {"kind": "json", "schema": shown, **named}
            yield {"kind": "json", "schema": shown, "enforced": enforced, **named}


def _tool_guesses(grammar: Grammar, reader: ToolReader) -> Iterator[dict[str, Any]]:
    allowed = [*arguments_by_tool(grammar)]
    choices = ["auto", "none"] if reader.may_answer else ["required", *allowed[:1]]
    styles = [name for name, style in STYLES.items() if style == reader.style]
    for choice, key_order in product(choices, ("any", "required", "declared")):
        yield {
            "kind": "tools",
            "tools": reader.tools(),
            "answer": store_type(answer_within(grammar, reader.answer)),
            "style": "auto" if reader.is_auto else styles[0],
            "choice": choice,
            "parallel": reader.parallel,
            "key_order": key_order,
        }


@dataclass(frozen=True, slots=True)
class _LabelReader(Reader):
    """Reads a stored choice, whose labels may also be numbers, booleans or null."""

    labels: tuple[Label, ...]
    description: str

    def choices(self) -> tuple[str, ...]:
        return tuple(v if isinstance(v, str) else json.dumps(v) for v, _ in self.labels)

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        return self.labels[self.choices().index(text)].value

    def schema(self) -> dict[str, Any]:
        branches = [{"const": value, "description": about} for value, about in self.labels]
        values = [label.value for label in self.labels]
        return {"description": self.description, "anyOf": branches, "enum": values}


def _choice(labels: list[list[Any]], description: str) -> Grammar:
    reader = _LabelReader(tuple(Label(*label) for label in labels), description)
    return replace(grammars.choice(reader.choices()), reader=reader)


def _store_part(part: object) -> dict[str, Any]:
    """The parts of an enforced schema that are not JSON: a grammar, or a pattern of pydantic's."""
    if isinstance(part, DialectPattern):
        [dialect] = (name for name, parser in _DIALECTS.items() if parser is part.dialect)
        return {"x-pattern": part.text, "dialect": dialect, "flags": sorted(part.flags)}
    if isinstance(part, Grammar) and (stored := store_type(part)):
        return {"x-grammar": json.dumps(stored)}
    raise TypeError(f"{part!r} is not JSON")


def _restore_part(part: dict[str, Any]) -> Any:
    match part:
        case {"x-pattern": str(text), "dialect": str(dialect), "flags": [*flags]}:
            return DialectPattern(text, _DIALECTS[dialect], frozenset(flags))
        case {"x-grammar": str(stored)}:
            return restore_type(json.loads(stored))
    return part
