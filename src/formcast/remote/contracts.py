"""`Contract`: what a server is told of one output type, and how its reply is held to that."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from formcast.errors import OutputError
from formcast.ir import Grammar, StreamReader
from formcast.outputs.quotes import has_quotes, with_source
from formcast.remote import constraints
from formcast.remote.connection import Json
from formcast.remote.constraints import UNCONSTRAINED, Constraint
from formcast.remote.dialects import Dialect
from formcast.remote.json_replies import JsonChecker, unfenced, unwrapped
from formcast.remote.notations import to_gbnf
from formcast.remote.portable_schemas import string_matching
from formcast.remote.protocols import ServerReply
from formcast.remote.streams import JsonFollower, SilentFollower
from formcast.remote.type_schemas import TypeSchemas
from formcast.schema.dialects import QUOTE
from formcast.tools import ToolCall

_SHOWN_CHARACTERS = 40
_LONGEST_GRAMMAR = 4000
"""A longer grammar that we wrote out ourselves would be of no help to a model."""


class ValidReply(NamedTuple):
    """A valid reply."""

    text: str
    value: Any
    calls: tuple[tuple[ToolCall, str], ...] = ()
    """Each tool call, with its arguments as JSON text."""


class Contract(Protocol):
    @property
    def description(self) -> str:
        """The type as an instruction to the model."""

    @property
    def schema(self) -> Json:
        """The output's schema as a member of some JSON, in which a text is a string."""

    def constraints(self, dialect: Dialect) -> list[Constraint]: ...

    def read(self, reply: ServerReply, constraint: Constraint, source: str | None) -> ValidReply:
        """Raises `OutputError`, which says where and why. Quotes are taken from `source`."""

    def follower(self, constraint: Constraint) -> StreamReader:
        """Reads a reply as it arrives, and gives as much as is known of the output's text."""


class FreeText:
    description = ""

    @property
    def schema(self) -> Json:
        return {"type": "string"}

    def constraints(self, dialect: Dialect) -> list[Constraint]:
        return [UNCONSTRAINED]

    def read(self, reply: ServerReply, constraint: Constraint, source: str | None) -> ValidReply:
        text = _decoded(reply.content) if constraint.is_json else reply.content
        return ValidReply(text, text)

    def follower(self, constraint: Constraint) -> StreamReader:
        return StreamReader()


class JsonContract:
    """A JSON Schema, a Python type or a function's arguments."""

    def __init__(self, grammar: Grammar, schemas: TypeSchemas) -> None:
        self._reader, self._checker = grammar.reader, JsonChecker(schemas)
        self.schema = schemas.shown
        self.description = (
            f"Answer with JSON alone, which follows this JSON Schema:\n{_json(self.schema)}"
        )
        if has_quotes(grammar):
            self.description += f'\nCopy each string with "{QUOTE}" from the text, word for word.'

    def constraints(self, dialect: Dialect) -> list[Constraint]:
        return constraints.for_schema(self.schema, dialect)

    def read(self, reply: ServerReply, constraint: Constraint, source: str | None) -> ValidReply:
        written = unwrapped(reply.content, constraint)
        text = self._checker.valid_text(written, source, drops_nulls=constraint.requires_all_keys)
        return ValidReply(text, self._reader.value(text, ()))

    def follower(self, constraint: Constraint) -> StreamReader:
        return JsonFollower(constraint.is_wrapped)


class TextContract:
    """A choice, a regex or a grammar."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar, self._choices = grammar, grammar.reader.choices()
        # A `Literal` lists its values, which need not be strings.
        self._options = self._choices and (grammar.reader.schema() or {}).get("enum", self._choices)
        self.schema = {"enum": [*self._options]} if self._options else string_matching(grammar)
        self.description = _describe_text(grammar)

    def constraints(self, dialect: Dialect) -> list[Constraint]:
        return constraints.for_text(self._grammar, self._options, dialect)

    def read(self, reply: ServerReply, constraint: Constraint, source: str | None) -> ValidReply:
        grammar = with_source(self._grammar, source)
        candidates = list(_candidates(reply.content, constraint))
        if (text := next(filter(grammar.matches, candidates), None)) is not None:
            return ValidReply(text, grammar.reader.value(text, ()))
        if self._choices is None:
            raise OutputError(_mismatch(grammar, candidates[0]), candidates[0])
        shown = _json(candidates[0][: 5 * _SHOWN_CHARACTERS])
        raise OutputError(f"{shown} is not one of the options", candidates[0])

    def follower(self, constraint: Constraint) -> StreamReader:
        is_enforced = bool(constraint.fields) and not constraint.is_json
        return self._grammar.reader.stream() if is_enforced else SilentFollower()


def _candidates(content: str, constraint: Constraint) -> Iterator[str]:
    """The texts that a reply may stand for, the likeliest first."""
    plain = unfenced(content).strip()
    if constraint.is_json:
        inner = unwrapped(content, constraint)
        yield (decoded := _decoded(inner))
        if (inner if constraint.is_wrapped else decoded) != plain:
            # The wrapper and the quotation marks that we asked for are no part of the answer.
            return
    yield from (content, content.strip(), unfenced(content), _decoded(plain))


def _decoded(text: str) -> str:
    """The content of a JSON string. Any other text stays as it is."""
    if len(text) < 2 or not text[0] == text[-1] == '"':
        return text
    # llama.cpp applies a pattern to the JSON text, so what the pattern matches is not escaped.
    with suppress(ValueError):
        return str(json.loads(text, strict=False))
    return text[1:-1]


def _mismatch(grammar: Grammar, text: str) -> str:
    probe, data = grammar.probe(text), text.encode(errors="surrogatepass")
    fitting = data[: probe.offset].decode(errors="ignore")
    place = f"after {_json(fitting[-_SHOWN_CHARACTERS:])}" if fitting else "at its start"
    rest = text[len(fitting) :][:_SHOWN_CHARACTERS]
    problem = f"has {_json(rest)} {place}" if rest else f"ends too early, {place}"
    wanted = _json(bytes(it for it in probe.next_bytes if it < 0x80).decode())
    if probe.can_end:
        return f"the reply {problem}, where it could have ended"
    is_short = 2 < len(wanted) <= 2 * _SHOWN_CHARACTERS
    return f"the reply {problem}" + f", where one of the characters {wanted} must come" * is_short


def _describe_text(grammar: Grammar) -> str:
    reader = grammar.reader
    if (choices := reader.choices()) is not None:
        schema = reader.schema() or {}
        notes = {it.get("const"): it.get("description") for it in schema.get("anyOf", ())}
        lines = (f"- {it}: {notes[it]}" if notes.get(it) else f"- {it}" for it in choices)
        return "\n".join(["Answer with one of these options alone:", *lines])
    match json.loads(grammar.source or "null"):
        case {"pattern": pattern}:
            return f"Answer with a text alone, which matches this regex in full: {pattern}"
        case {"text": rules}:
            pass
        case _:
            rules = to_gbnf(grammar.root)
            if rules is None or len(rules) > _LONGEST_GRAMMAR:
                return ""
    return f"Answer with a text alone, which follows this grammar:\n{rules.strip()}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
