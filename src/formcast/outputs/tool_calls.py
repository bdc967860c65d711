"""Tool calls: functions and specs in, a list of `ToolCall`s or plain text out."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from formcast.errors import GrammarError, OptionError, OutputError
from formcast.ir import Grammar, Note, Reader, Span, StreamReader
from formcast.outputs.json_values import json_schema, partial_json
from formcast.outputs.tool_streams import CallStream
from formcast.outputs.tool_styles import STYLES

_NAME = re.compile(r"[\w.:/-]{1,256}")
_PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asks for. Make it with `function(**call.arguments)`."""

    name: str
    arguments: dict[str, Any]
    id: str | None = field(default=None, compare=False, repr=False)
    """The model's own name for this call, in the styles that have one."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    spec: str
    """Its description for the chat template, as JSON text so that it can be hashed."""
    arguments: Reader


@dataclass(frozen=True, slots=True)
class ToolReader(Reader):
    offered: tuple[Tool, ...]
    style: str

    def value(self, text: str, spans: Sequence[Span]) -> list[ToolCall] | str:
        readers = {tool.name: tool.arguments for tool in self.offered}
        calls = []
        for call in _calls(spans):
            try:
                arguments = readers[call["name"]].value(call["arguments"], ())
            except OutputError as error:
                raise OutputError(f"in the call to {call['name']}: {error}", text) from error
            calls.append(ToolCall(call["name"], dict(arguments), call.get("id")))
        return calls or text

    def partial(self, text: str, spans: Sequence[Span]) -> list[dict[str, Any]] | None:
        return [
            {"name": call["name"], "arguments": partial_json(call["arguments"]) or {}}
            for call in _calls(spans)
        ] or None

    def stream(self) -> StreamReader:
        return CallStream(STYLES[self.style])

    def tools(self) -> list[dict[str, Any]]:
        return [{"type": "function", "function": json.loads(tool.spec)} for tool in self.offered]


def tools(
    functions_or_specs: Iterable[Any],
    *,
    style: str = "hermes",
    choice: str | Mapping[str, Any] = "auto",
    parallel: bool = True,
) -> Grammar:
    """Calls to the given tools. The value is a list of `ToolCall`s, or the model's plain text.

    Args:
        functions_or_specs: Python functions, Pydantic models, `TypedDict`s or OpenAI-style specs.
        style: The model's format: "hermes" (or "qwen"), "llama3", "mistral" or "mistral-v11".
        choice: "auto" (calls or text), "required" (calls), "none" (text), or a tool's name.
        parallel: Whether there may be more than one call.
    """
    if not isinstance(style, str) or style not in STYLES:
        raise OptionError(f"style={style!r} is unknown: give one of {', '.join(STYLES)}")
    offered: list[Tool] = []
    grammars: dict[str, Grammar] = {}
    for source in _listed(functions_or_specs):
        tool, grammar = _read_tool(source)
        if tool.name in grammars:
            raise GrammarError(f"two tools are named {tool.name!r}: rename one")
        offered.append(tool)
        grammars[tool.name] = grammar
    if choice not in ("auto", "required", "none"):
        name = _chosen(choice, grammars)
        grammars = {name: grammars[name]}

    form = STYLES[style]
    root = form.calls({name: g.root for name, g in grammars.items()}, None if parallel else 1)
    if choice == "auto":
        root = form.text_or_calls(root)
    elif choice == "none":
        root = form.plain_text()
    notes = [Note(name + n.pointer, n.message) for name, g in grammars.items() for n in g.notes]
    return Grammar(root, tuple(notes), ToolReader(tuple(offered), style))


def _listed(sources: Any) -> list[Any]:
    is_one = callable(sources) or isinstance(sources, (str, Mapping))
    listed = [sources] if is_one or not isinstance(sources, Iterable) else list(sources)
    if not listed:
        raise GrammarError("there are no tools: give at least one function or spec")
    return listed


def _chosen(choice: Any, names: Mapping[str, Grammar]) -> str:
    """The name in "f", or in OpenAI's {"type": "function", "function": {"name": "f"}}."""
    name = choice
    while isinstance(name, Mapping):
        name = name.get("function", name.get("name"))
    if not isinstance(name, str) or name not in names:
        raise OptionError(
            f"choice={choice!r} names no tool: give auto, required, none or one of "
            f"{', '.join(names)}"
        )
    return name


def _read_tool(source: Any) -> tuple[Tool, Grammar]:
    if isinstance(source, Mapping):
        spec = _read_spec(source)
    elif callable(source):
        function = getattr(source, "func", source)
        spec = {"name": getattr(function, "__name__", type(function).__name__)}
    else:
        raise GrammarError(f"{source!r} is not a tool: give a function or an OpenAI-style spec")
    name = spec["name"]
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise GrammarError(
            f"{name!r} cannot name a tool: give a name of letters, digits and any of _ . : / -"
        )
    try:
        if isinstance(source, Mapping):
            grammar = json_schema({**spec["parameters"], "type": "object"})
        else:
            from formcast.outputs.functions import read_function

            spec, grammar = read_function(name, source)
    except GrammarError as error:
        raise GrammarError(f"tool {name}: {error}") from error
    try:
        return Tool(name, json.dumps(spec, default=str), grammar.reader), grammar
    except (RecursionError, TypeError, ValueError) as error:
        raise GrammarError(f"tool {name}: its spec cannot be written as JSON: {error}") from None


def _read_spec(source: Mapping[str, Any]) -> dict[str, Any]:
    """A spec's name, description and parameters, whether or not "function" wraps them."""
    spec = source.get("function", source)
    if not isinstance(spec, Mapping) or "name" not in spec:
        raise GrammarError(
            'a tool\'s spec has no name: write {"type": "function", "function": '
            '{"name": ..., "description": ..., "parameters": ...}}'
        )
    given = (spec[key] for key in _PARAMETER_KEYS if spec.get(key) not in (None, {}))
    parameters = next(given, {"type": "object", "properties": {}})
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise GrammarError(
            f"tool {spec['name']}: its parameters must be the schema of an object: write "
            '{"type": "object", "properties": ...}'
        )
    description = spec.get("description") or ""
    return {"name": spec["name"], "description": description, "parameters": dict(parameters)}


def _calls(spans: Sequence[Span]) -> list[dict[str, str]]:
    """The captured parts of each call whose arguments have begun."""
    calls: list[dict[str, str]] = []
    for span in spans:
        if span.name == "name":
            calls.append({})
        calls[-1][span.name] = span.text
    return [call for call in calls if "arguments" in call]
