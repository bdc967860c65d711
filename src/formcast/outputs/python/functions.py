"""Reads a function as a tool: the signature gives its arguments, and the docstring its help."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import docstring_parser
from docstring_parser import Docstring
from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict, is_typeddict

from formcast.errors import GrammarError
from formcast.ir import Reader, Span
from formcast.outputs.json_values import Described
from formcast.outputs.python.annotations import TypeReader, comparable, describe, plain_schema


@dataclass(frozen=True)
class ArgumentsReader(Reader):
    """Reads a function's keyword arguments. It does not hold the function, so it can be pickled."""

    name: str
    parameters: tuple[tuple[str, Any], ...]

    @cached_property
    def record(self) -> TypeReader:
        return TypeReader(TypedDict(self.name, dict(self.parameters)))  # type: ignore[operator]

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        return self.record.value(text, spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArgumentsReader) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArgumentsReader, (self.name, self.parameters)

    def _identity(self) -> tuple[str, list[Any]]:
        return self.name, [(name, comparable(annotation)) for name, annotation in self.parameters]


@dataclass(frozen=True, slots=True)
class FieldsReader(Reader):
    """Reads the keyword arguments that construct a Pydantic model: its aliases, where needed."""

    model: Reader

    def value(self, text: str, spans: Sequence[Span]) -> dict[str, Any]:
        instance = self.model.value(text, spans)
        config = instance.model_config
        by_name = config.get("populate_by_name") or config.get("validate_by_name")
        fields = {} if by_name else type(instance).model_fields
        return {_key(name, fields[name]) if name in fields else name: v for name, v in instance}


def read_function(name: str, function: Callable[..., Any]) -> tuple[dict[str, Any], Described]:
    """The tool's OpenAI-style spec, and the schema of its arguments."""
    if isinstance(function, type) and issubclass(function, RootModel):
        raise GrammarError("arguments have names, which a RootModel lacks: use a BaseModel")
    annotation: Any = function
    declared: list[tuple[str, Any]]
    if isinstance(function, type) and issubclass(function, BaseModel):
        described = describe(function)
        described = described._replace(reader=FieldsReader(described.reader))
        fields = function.model_fields.items()
        declared = [(key, Annotated[Any, *field.metadata, field]) for key, field in fields]
    elif is_typeddict(function):
        described = describe(function)
        declared = list(function.__annotations__.items())
    else:
        reader = ArgumentsReader(name, _parameters(function))
        annotation, declared = reader.record.annotation, list(reader.parameters)
        described = describe(annotation)._replace(reader=reader)

    original = function.func if isinstance(function, partial) else function
    doc = docstring_parser.parse(original.__doc__ or "")
    parameters = plain_schema(annotation)
    parameters = {k: v for k, v in parameters.items() if k not in ("title", "description")}
    properties, helps = parameters.get("properties", {}), _parameter_help(doc, declared)
    for key, kind in declared:
        shown = _key(key, FieldInfo.from_annotation(kind))
        if key in helps and shown in properties:
            properties[shown].setdefault("description", helps[key])
    description = (doc.description or "").strip()
    return {"name": name, "description": description, "parameters": parameters}, described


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


def _parameter_help(doc: Docstring, parameters: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """Each parameter's description, from `Annotated` or else from the docstring."""
    found = {
        name.strip(): " ".join(parameter.description.split())
        for parameter in doc.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
    for name, annotation in parameters:
        if get_origin(annotation) in (NotRequired, Required):
            [annotation] = get_args(annotation)
        for note in getattr(annotation, "__metadata__", ()):
            if isinstance(text := getattr(note, "documentation", note), str):
                found[name] = text
    return found


def _key(name: str, field: FieldInfo) -> str:
    """The key under which a field is given: its alias, if it has one that is a plain string."""
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias or field.alias])
    return next((alias for alias in aliases if isinstance(alias, str)), name)
