"""Tools as users give them (functions, models and specs), and the grammar of their arguments."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from formcast.errors import GrammarError
from formcast.ir import Grammar, Reader
from formcast.outputs.json_schemas import json_schema
from formcast.tools.keyed_arguments import KeyKinds
from formcast.tools.styles import NAME_CHARACTER

_NAME = re.compile(f"{NAME_CHARACTER}{{1,256}}")
_PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema")


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    spec: str
    """The OpenAI-style spec for the chat template, as JSON text so that it can be hashed."""
    arguments: Reader
    kinds: KeyKinds = ()
    """The JSON types of each key. Set only in styles that write arguments key by key."""


def read_tools(sources: Any, key_order: str) -> dict[str, tuple[Tool, Grammar]]:
    """Each tool and the grammar of its arguments, by its name."""
    found: dict[str, tuple[Tool, Grammar]] = {}
    for source in _listed(sources):
        tool, grammar = _read_tool(source, key_order)
        if tool.name in found:
            raise GrammarError(f"two tools are named {tool.name!r}: rename one")
        found[tool.name] = tool, grammar
    return found


def _listed(sources: Any) -> list[Any]:
    is_one = callable(sources) or isinstance(sources, (str, Mapping))
    listed = [sources] if is_one or not isinstance(sources, Iterable) else list(sources)
    if not listed:
        raise GrammarError("there are no tools: give at least one function or spec")
    return listed


def _read_tool(source: Any, key_order: str) -> tuple[Tool, Grammar]:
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
            grammar = json_schema({**spec["parameters"], "type": "object"}, key_order=key_order)
            # The spec may hold a `Grammar`, which the reader's copy has replaced with plain JSON.
            spec["parameters"] = grammar.reader.schema()
        else:
            from formcast.outputs.python.functions import read_function

            spec, described = read_function(name, source)
            grammar = json_schema(described, key_order=key_order)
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
