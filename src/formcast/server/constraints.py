"""`Constraint`: all that a request says of its output's form, and the grammar that it means.

A constraint holds only text and numbers, so it can be a cache's key and be sent to a process.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from formcast import grammars
from formcast.errors import FormcastError
from formcast.ir import Grammar
from formcast.outputs.json_schemas import parse_schema
from formcast.outputs.wrappers import refuse_map_of_fields, unwrapped
from formcast.syntax.grammar_files import MAX_IGNORED, is_gbnf
from formcast.tasks import describe

Language: TypeAlias = Literal["json", "regex", "choice", "lark", "gbnf", "gbnf or lark", "text"]


@dataclass(frozen=True, slots=True)
class TypeSource:
    """A type as it was written, in the field `param`. A schema or a choice is JSON text."""

    language: Language
    text: str
    param: str


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    input: TypeSource
    namespace: str | None = None

    @staticmethod
    def qualified(name: str, namespace: str | None) -> str:
        return f"{namespace}.{name}" if namespace else name

    @property
    def full_name(self) -> str:
        """What the model calls it, such as `stores.count`."""
        return self.qualified(self.name, self.namespace)

    @property
    def is_custom(self) -> bool:
        """Whether it takes one text, and not named arguments. The model calls that `input`."""
        return self.input.language != "json"


@dataclass(frozen=True, slots=True)
class Reasoning:
    max_tokens: int | None


@dataclass(frozen=True, slots=True)
class Constraint:
    answer: TypeSource | None = None
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "required", "none"] = "auto"
    parallel: bool = True
    reasoning: Reasoning | None = None
    """`None` leaves it to the model's chat template."""


@dataclass(frozen=True, slots=True)
class Compiled:
    grammar: Grammar | None = None
    description: str = ""
    """The answer's type, as a `Task` would show it to the model."""


class TypeSourceError(Exception):
    """Its arguments are a message, and the field that cannot be compiled."""


def compile_constraint(constraint: Constraint) -> Compiled:
    grammar = answer = None if constraint.answer is None else _grammar(constraint.answer)
    if constraint.tools:
        specs = [_spec(tool) for tool in constraint.tools]
        with _errors_in("tools"):
            grammar = grammars.tools(
                specs, choice=constraint.tool_choice, parallel=constraint.parallel, answer=answer
            )
    if constraint.reasoning is not None:
        grammar = grammars.reasoning(grammar, max_tokens=constraint.reasoning.max_tokens)
    description = describe(answer)
    if description and constraint.tools and constraint.tool_choice == "auto":
        description = f"When you need no tool:\n{description}"
    return Compiled(grammar, description)


def _json(text: str) -> Grammar:
    # Programs read these answers. With fixed white space, twice as many tokens are forced.
    return grammars.json_schema(_checked(parse_schema(text)), whitespace="spaced")


def _checked(schema: Any) -> Any:
    """Refuses a map of fields, which as a schema would allow any JSON."""
    if isinstance(schema, dict):
        refuse_map_of_fields(unwrapped(schema))
    return schema


def _lark(text: str) -> Grammar:
    return grammars.lark(text, max_ignored=MAX_IGNORED)


_BUILDERS: dict[Language, Callable[[str], Grammar]] = {
    "json": _json,
    "regex": grammars.regex,
    "choice": lambda text: grammars.choice(json.loads(text)),
    "lark": _lark,
    "gbnf": grammars.gbnf,
    "gbnf or lark": lambda text: grammars.gbnf(text) if is_gbnf(text) else _lark(text),
    "text": lambda _: grammars.text(),
}


def _grammar(source: TypeSource) -> Grammar:
    with _errors_in(source.param):
        return _BUILDERS[source.language](source.text)


def _spec(tool: Tool) -> dict[str, Any]:
    if tool.is_custom:
        properties = {"input": _grammar(tool.input)}
        parameters = {"type": "object", "properties": properties, "required": ["input"]}
    else:
        with _errors_in(tool.input.param):
            parameters = _checked(json.loads(tool.input.text))
    return {"name": tool.full_name, "description": tool.description, "parameters": parameters}


@contextmanager
def _errors_in(param: str) -> Iterator[None]:
    try:
        yield
    except FormcastError as error:
        raise TypeSourceError(str(error), param) from None
