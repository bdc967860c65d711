"""The two JSON Schemas of a type: the one that a model is shown, and the one that checks it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from formcast.ir import Reader
from formcast.outputs.json_values import FunctionReader, SchemaReader
from formcast.outputs.python.annotations import PlainSchema, TypeReader, describe
from formcast.outputs.python.exact_schema import grammar_of
from formcast.outputs.python.functions import ArgumentsReader, FieldsReader
from formcast.outputs.python.string_forms import NARROWED
from formcast.remote.connection import Json
from formcast.remote.portable_schemas import map_subschemas, self_contained, string_matching
from formcast.schema.dialects import QUOTE


class TypeSchemas(NamedTuple):
    shown: Json
    """Plain, self-contained JSON, with the type's descriptions."""
    exact: Json
    resources: Mapping[str, Any] | None = None


def schemas_of(reader: Reader) -> TypeSchemas | None:
    """`None` unless the reader's texts are JSON."""
    match reader:
        case FunctionReader():
            inner = schemas_of(reader.arguments)
            return inner and inner._replace(shown=self_contained(reader.source))
        case SchemaReader():
            shown = self_contained(reader.source, reader.resources)
            return TypeSchemas(shown, reader.enforced or reader.source, reader.resources)
        case ArgumentsReader():
            return schemas_of(reader.record)
        case FieldsReader():
            return schemas_of(reader.model)
        case TypeReader():
            shown = reader.adapter.json_schema(schema_generator=_ShownSchema)
            return TypeSchemas(self_contained(shown), _widened(describe(reader.annotation)[0]))
    return None


class _ShownSchema(PlainSchema):
    """A field that has a grammar for its type gets that grammar's pattern."""

    def function_after_schema(self, schema: Any) -> Json:
        found, grammar = super().function_after_schema(schema), grammar_of(schema)
        is_string = found.get("type") == "string"
        return string_matching(grammar) | found if grammar and is_string else found


def _widened(schema: Any) -> Any:
    """Where the masks allow only some strings of a type, as with URLs, pydantic alone judges."""
    if not isinstance(schema, dict):
        return schema
    if NARROWED in schema and schema.get("type") == "string":
        return {keyword: schema[keyword] for keyword in ("type", QUOTE) if keyword in schema}
    return map_subschemas(schema, _widened)
