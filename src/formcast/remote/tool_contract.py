"""`ToolContract`: calls to tools, or else an answer.

A server is sent the tools in its own field, so that the model sees them as it was trained to. For a
server or a model that cannot do that, the calls are asked for as plain JSON:

    {"calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}    or    {"answer": ...}
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from formcast.errors import OutputError
from formcast.ir import Grammar, StreamReader
from formcast.remote import constraints
from formcast.remote.connection import Json
from formcast.remote.constraints import UNCONSTRAINED, Constraint
from formcast.remote.contracts import Contract, ValidReply
from formcast.remote.dialects import Dialect
from formcast.remote.json_replies import JsonChecker, parse, unwrapped
from formcast.remote.portable_schemas import (
    nested,
    record,
    self_contained,
    strict_subset,
    without_quotes,
)
from formcast.remote.protocols import RawCall, ServerReply
from formcast.remote.streams import SilentFollower
from formcast.remote.type_schemas import schemas_of
from formcast.tools import ToolCall
from formcast.tools.calls import ToolReader, arguments_by_tool
from formcast.tools.styles import HERMES, NamedStyle


class ToolContract:
    def __init__(self, grammar: Grammar, reader: ToolReader, answer: Contract) -> None:
        self._reader, self._answer = reader, answer
        allowed = arguments_by_tool(grammar)
        self._tools = {tool.name: tool for tool in reader.offered if tool.name in allowed}
        self._specs = [json.loads(tool.spec) for tool in self._tools.values()]
        self._checkers = {
            name: JsonChecker(schemas)
            for name, tool in self._tools.items()
            if (schemas := schemas_of(tool.arguments))
        }
        self.description = answer.description and f"When you need no tool:\n{answer.description}"

    @property
    def schema(self) -> Json:
        def either(parts: list[Json]) -> Json:
            calls = [
                record(name={"type": "string", "enum": [spec["name"]]}, arguments=arguments)
                for spec, arguments in zip(self._specs, parts, strict=False)
            ]
            most = {} if self._reader.parallel else {"maxItems": 1}
            some = record(calls={"type": "array", "items": {"anyOf": calls}, "minItems": 1, **most})
            return {"anyOf": [some, record(answer=parts[-1])]} if self._reader.may_answer else some

        arguments = map(_parameters, self._specs)
        return nested(either, *arguments, self._answer.schema)

    def constraints(self, dialect: Dialect) -> list[Constraint]:
        if not self._tools:
            return self._answer.constraints(dialect)
        as_json = [
            replace(
                it, is_json=True, instruction=f"{self._instruction()}\n{it.instruction}".strip()
            )
            for it in constraints.for_schema(self.schema, dialect)
        ]
        if not (self._reader.may_answer or dialect.follows_tool_choice):
            return as_json
        strict = [] if dialect.takes_any_keyword else [self._native(strict=True)]
        return [*strict, self._native(strict=False), *as_json]

    def read(self, reply: ServerReply, constraint: Constraint, source: str | None) -> ValidReply:
        calls = list(reply.calls.values())
        if constraint.is_json and self._tools and not calls:
            match parse(unwrapped(reply.content, constraint)):
                case {"calls": [_, *_] as listed}:
                    calls = [_raw_call(call) for call in listed]
                case {"answer": answer}:
                    reply = ServerReply(json.dumps(answer, ensure_ascii=False))
                    constraint = replace(constraint, is_wrapped=False)
                case _:
                    raise OutputError('the reply has neither "calls" nor "answer"', reply.content)
        if calls:
            return self._read_calls(calls, constraint.requires_all_keys, source)
        if not self._reader.may_answer:
            message = f"the reply must be a call to {' or '.join(self._tools)}"
            raise OutputError(message, reply.content)
        return self._answer.read(reply, constraint, source)

    def follower(self, constraint: Constraint) -> StreamReader:
        if not self._tools:
            return self._answer.follower(constraint)
        may_show = self._reader.may_answer and not constraint.is_json
        return self._answer.follower(UNCONSTRAINED) if may_show else SilentFollower()

    def _native(self, *, strict: bool) -> Constraint:
        tools = []
        for spec in self._specs:
            parameters = without_quotes(_parameters(spec))
            subset = strict_subset(parameters) if strict else None
            typed = {"parameters": subset, "strict": True} if subset else {"parameters": parameters}
            tools.append({"type": "function", "function": spec | typed})
        fields = {"tools": tools, "tool_choice": "auto" if self._reader.may_answer else "required"}
        one = {} if self._reader.parallel else {"parallel_tool_calls": False}
        return Constraint(fields | one, requires_all_keys=strict)

    def _instruction(self) -> str:
        specs = (json.dumps(spec, ensure_ascii=False) for spec in self._specs)
        lines = [
            "These are the tools:",
            *specs,
            'To call them, answer with JSON: {"calls": [{"name": ..., "arguments": {...}}]}.',
            'Otherwise answer with JSON: {"answer": ...}.' if self._reader.may_answer else "",
        ]
        return "\n".join(filter(None, lines))

    def _read_calls(
        self, calls: list[RawCall], drops_nulls: bool, source: str | None
    ) -> ValidReply:
        if len(calls) > 1 and not self._reader.parallel:
            raise OutputError(f"the reply has {len(calls)} calls, and may have one", written(calls))
        checked = []
        for call in calls:
            try:
                if call.name not in self._tools:
                    raise OutputError(f"it is not one of the tools on offer: {[*self._tools]}")
                given = call.arguments.strip() or "{}"
                text = self._checkers[call.name].valid_text(given, source, drops_nulls=drops_nulls)
                arguments = dict(self._tools[call.name].arguments.value(text, ()))
            except OutputError as error:
                raise OutputError(f"in the call to {call.name}: {error}", written(calls)) from error
            checked.append((ToolCall(call.name, arguments, call.id), text))
        # The text is in the reader's style, so that the reader finds the same calls in it.
        style = self._reader.style if isinstance(self._reader.style, NamedStyle) else HERMES
        text = style.written((call.name, json.loads(arguments)) for call, arguments in checked)
        return ValidReply(text, [call for call, _ in checked], tuple(checked))


def written(calls: list[RawCall]) -> str:
    """Calls as plain text. In a chat's history, servers refuse calls that are not valid."""
    return "\n".join(f'{{"name": "{it.name}", "arguments": {it.arguments}}}' for it in calls)


def _parameters(spec: Json) -> Json:
    return self_contained({**spec["parameters"], "type": "object"})


def _raw_call(call: Any) -> RawCall:
    match call:
        case {"name": str(name)}:
            return RawCall(name, json.dumps(call.get("arguments", {}), ensure_ascii=False))
    raise OutputError('each call must have a "name" and "arguments"', json.dumps(call))
