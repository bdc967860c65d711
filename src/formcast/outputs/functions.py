"""Python functions as tools: their parameters are the arguments, and their docstring the help."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict, is_typeddict

from formcast.errors import GrammarError
from formcast.ir import Grammar, Reader, Span
from formcast.outputs.json_values import json_schema
from formcast.outputs.python_types import TypeReader, parts, plain_schema

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields|Examples?):?$|:\w+[ :])", re.MULTILINE
)


@dataclass(frozen=True)
class ArgumentsReader(Reader):
    """Gives a function's keyword arguments. It holds no function, so that it can be pickled."""

    name: str
    parameters: tuple[tuple[str, Any], ...]

    @cached_property
    def record(self) -> TypeReader:
        return TypeReader(TypedDict(self.name, dict(self.parameters)))  # type: ignore[operator]

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        return self.record.value(text, spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArgumentsReader) and self._parts() == other._parts()

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArgumentsReader, (self.name, self.parameters)

    def _parts(self) -> tuple[str, list[Any]]:
        return self.name, [(name, parts(annotation)) for name, annotation in self.parameters]


def read_function(name: str, function: Callable[..., Any]) -> tuple[dict[str, Any], Grammar]:
    """The tool's spec, and the grammar of its arguments."""
    original = function.func if isinstance(function, partial) else function
    doc = inspect.cleandoc(original.__doc__ or "")
    if isinstance(function, type) and issubclass(function, RootModel):
        raise GrammarError("arguments have names, which a RootModel lacks: use a BaseModel")
    if is_typeddict(function) or (isinstance(function, type) and issubclass(function, BaseModel)):
        annotation: Any = function
        grammar = json_schema(function)
    else:
        reader = ArgumentsReader(name, _parameters(function))
        annotation = reader.record.annotation
        record = json_schema(annotation)
        grammar = Grammar(record.root, record.notes, reader)

    parameters = plain_schema(annotation)
    parameters = {k: v for k, v in parameters.items() if k not in ("title", "description")}
    summary = _SECTION.split(doc)[0]
    for key, schema in parameters.get("properties", {}).items():
        if text := _parameter_help(key, doc[len(summary) :]):
            schema.setdefault("description", text)
    return {"name": name, "description": summary.strip(), "parameters": parameters}, grammar


def _parameters(function: Callable[..., Any]) -> tuple[tuple[str, Any], ...]:
    """Each parameter that the model may give, with its annotation as a `TypedDict` takes it."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except (AttributeError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise GrammarError(
            f"its signature cannot be read: {error}. Define its types at the top of the module, "
            "or give a spec."
        ) from error
    bound = function.keywords if isinstance(function, partial) else {}
    found = []
    for name, parameter in signature.parameters.items():
        if name in bound or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise GrammarError(f"arguments are given by name: remove the / after {name}")
        annotation: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
        if isinstance(parameter.default, FieldInfo):
            annotation = Annotated[annotation, parameter.default]
        elif parameter.default is not parameter.empty:
            annotation = NotRequired[annotation]
        found.append((name, annotation))
    return tuple(found)


def _parameter_help(name: str, sections: str) -> str:
    """What a Google- or Sphinx-style docstring says of one parameter."""
    name = re.escape(name)
    head = rf"(?:{name}(?: \(.*?\))?|:param (?:\S+ )?{name}):"
    found = re.search(rf"^( *){head}(.*(?:\n\1 +\S.*)*)", sections, re.MULTILINE)
    return " ".join(found[2].split()) if found else ""
