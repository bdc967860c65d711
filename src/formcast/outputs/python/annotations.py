"""Turns a Python type into a JSON Schema, and JSON text back into an instance of the type."""

import copyreg
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin

import pydantic
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import PydanticSerializationError, SchemaError

from formcast import limits
from formcast.errors import GrammarError, LimitError, OutputError
from formcast.ir import Grammar, Span
from formcast.outputs.json_values import Described, JsonReader
from formcast.outputs.python.exact_schema import ExactSchema, notes_in
from formcast.outputs.python.iterables import as_list, has_kind, materialized
from formcast.outputs.python.long_decimals import with_long_decimals_quoted
from formcast.outputs.python.typed_dicts import allowing_typed_dicts

_ERRORS_SHOWN = 5

# Pydantic stores `pattern` and `max_digits` in a local class, which pickle cannot find by name.
_Constraints = type(pydantic.Field(pattern="").metadata[0])


def _constraints(settings: dict[str, Any]) -> Any:
    return _Constraints(settings)


copyreg.pickle(_Constraints, lambda constraints: (_constraints, (vars(constraints),)))


@dataclass(frozen=True)
class TypeReader(JsonReader):
    """Gives an instance of `annotation`, checked by its validators."""

    annotation: Any
    by_name: bool = False
    """Whether fields are also accepted by name, which one whose only alias is a path needs."""

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        return adapter_for(self.annotation)

    @cached_property
    def _kinds(self) -> set[str]:
        """Which of the kinds that need extra steps occur in the type."""
        schema = self.adapter.core_schema
        return {kind for kind in ("decimal", "generator") if has_kind(schema, kind)}

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        with _validating(self.annotation, text):
            if "decimal" in self._kinds:
                text = with_long_decimals_quoted(text, self._validate)
            return self._validate(text)

    def _validate(self, text: str) -> Any:
        value = self.adapter.validate_json(text, by_name=self.by_name or None)
        return materialized(value) if "generator" in self._kinds else value

    def schema(self) -> dict[str, Any]:
        return plain_schema(self.annotation)

    def checked(self, value: Any, text: str) -> Any:
        """Validates a Python value, which the model wrote as `text`."""
        with _validating(self.annotation, text):
            return self.adapter.validate_python(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TypeReader) and comparable(self.annotation) == comparable(
            other.annotation
        )

    def __hash__(self) -> int:
        # `Annotated` metadata need not be hashable.
        return hash(self.annotation if isinstance(self.annotation, type) else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return TypeReader, (self.annotation, self.by_name)


class PlainSchema(GenerateJsonSchema):
    """A schema in the style of tool specs: keys in declared order, and no title on each field."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def describe(annotation: Any) -> Described:
    """The schema to enforce for a type, with its notes and its reader."""
    adapter = adapter_for(annotation)
    generator = ExactSchema()
    with _refusing(annotation):
        schema = generator.generate(adapter.core_schema)
    reader = TypeReader(annotation, generator.has_alias_paths)
    vars(reader)["adapter"] = adapter
    return Described(schema, tuple(notes_in(schema)), reader)


def plain_schema(annotation: Any) -> dict[str, Any]:
    """The type's schema as pydantic documents it, for a model or a person to read."""
    with _refusing(annotation):
        return adapter_for(annotation).json_schema(schema_generator=PlainSchema)


def comparable(annotation: Any) -> Any:
    """The type in a form that compares by value, which a `Field(...)` within it does not."""
    if isinstance(annotation, FieldInfo):
        return repr(annotation), [*map(comparable, annotation.metadata)], annotation.default_factory
    if isinstance(annotation, _Constraints):
        return vars(annotation)
    if arguments := get_args(annotation):
        return get_origin(annotation), [comparable(argument) for argument in arguments]
    return annotation


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    def build() -> TypeAdapter[Any]:
        adapter: TypeAdapter[Any] = TypeAdapter(as_list(annotation))
        adapter.rebuild(_parent_namespace_depth=0)
        return adapter

    with _refusing(annotation):
        if not _is_type(annotation):
            raise TypeError("it is a value, and not a type")
        return allowing_typed_dicts(build)


@contextmanager
def _validating(annotation: Any, text: str) -> Iterator[None]:
    """Turns a validator's refusal of `text` into an `OutputError`."""
    try:
        yield
    except ValidationError as error:
        found = error.errors(include_url=False)
        causes = [
            f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}".removeprefix(": ")
            for cause in found[:_ERRORS_SHOWN]
        ]
        if len(found) > _ERRORS_SHOWN:
            causes.append(f"and {len(found) - _ERRORS_SHOWN} more")
        message = f"the validators of {_name(annotation)} reject the output: {'; '.join(causes)}"
        raise OutputError(message, text) from error
    except Exception as error:
        # Pydantic wraps only a ValueError. Others, such as a validator's KeyError, arrive as is.
        raise OutputError(f"a validator of {_name(annotation)} raised {error!r}", text) from error


def _is_type(annotation: Any) -> bool:
    """Whether this is really a type. Pydantic would also take a function or a model's instance."""
    home = type(annotation).__module__
    is_form = home in ("types", "typing", "typing_extensions")
    return annotation is None or isinstance(annotation, type | Grammar) or is_form


def _name(annotation: Any) -> str:
    if get_origin(annotation) is Annotated:
        return _name(get_args(annotation)[0])
    if isinstance(annotation, type):
        return annotation.__name__
    return f"{annotation!r:.80}".replace("typing.", "")


@contextmanager
def _refusing(annotation: Any) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise LimitError(f"the type is nested over {limits.MAX_NESTING} levels deep") from None
    except (ImportError, OverflowError, PydanticSerializationError, SchemaError) as error:
        raise GrammarError(f"{_name(annotation)} cannot be an output type: {error}") from error
    except (pydantic.PydanticUserError, NameError, TypeError) as error:
        cause = str(error).partition(". ")[0].partition("\n\n")[0].rstrip(".")
        raise GrammarError(
            f"{_name(annotation)} cannot be an output type: {cause}. Give a Pydantic model, a "
            "dataclass or another type whose parts are all defined and can be written as JSON."
        ) from error
