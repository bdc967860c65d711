"""Generates a JSON Schema that allows only values that the type's built-in validators accept.

Pydantic's own schemas document a type, and are wider than its validators in many places: the keys
of a `dict[int, T]`, a tag with a default, the bounds of a date, the digits of a `Decimal`.
"""

import json
from collections.abc import Hashable, Iterator
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import (
    PydanticSerializationError,
    SchemaValidator,
    ValidationError,
    core_schema,
    to_jsonable_python,
)

from formcast.errors import GrammarError
from formcast.ir import Grammar, Note
from formcast.outputs.python import late_limits, number_forms, string_forms
from formcast.outputs.python.hashables import SCALAR, hashable_part
from formcast.outputs.python.patterns import read_by_pydantic
from formcast.outputs.python.string_forms import NARROWED, PYDANTIC_FORMATS, Schema, matching
from formcast.pointers import segment

_ASCII = r"[\x00-\x1b\x20-\x7f]*"
_SPACES = r"\s\x1c-\x1f\x85"


class ExactSchema(GenerateJsonSchema):
    """Pydantic calls the method `<kind>_schema` for each pydantic-core schema of that kind."""

    ignored_warning_kinds = {  # noqa: RUF012
        "skipped-choice",
        "skipped-discriminator",
        "non-serializable-default",
    }

    def __init__(self) -> None:
        super().__init__()
        self.has_alias_paths = False
        self._definitions: dict[str, Any] = {}

    def generate_inner(self, schema: Any) -> Schema:
        alias = schema.get("validation_alias")
        if isinstance(alias, list) and not any(isinstance(p, list) and len(p) == 1 for p in alias):
            self.has_alias_paths = True
        if late_limits.checked_by(schema):
            # Drop pydantic's keywords for these limits, which would overwrite the inner type's.
            schema = schema | {"metadata": schema.get("metadata", {}) | {"pydantic_js_updates": {}}}
        found = super().generate_inner(schema)
        if found.get("format") in PYDANTIC_FORMATS:
            found = _both(found, matching(PYDANTIC_FORMATS[found.pop("format")]))
        return found

    def definitions_schema(self, schema: Any) -> Schema:
        self._definitions |= {shared["ref"]: shared for shared in schema["definitions"]}
        return super().definitions_schema(schema)

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def field_is_present(self, field: Any) -> bool:
        return field.get("init", True) and super().field_is_present(field)

    def function_after_schema(self, schema: Any) -> Schema:
        if limits := late_limits.checked_by(schema):
            found = self.generate_inner(
                late_limits.limited(schema["schema"], limits, self._definitions)
            )
            return _both(found, late_limits.as_keywords(limits))
        found = super().function_after_schema(schema)
        if grammar := grammar_of(schema):
            return _both(found, {"anyOf": [grammar, {"type": "null"}]})
        return found

    def str_schema(self, schema: Any) -> Schema:
        found = super().str_schema(schema)
        # Before 2.14, pydantic leaves out the lengths that a model's config sets.
        if self._config.str_min_length:
            found.setdefault("minLength", self._config.str_min_length)
        if self._config.str_max_length is not None:
            found.setdefault("maxLength", self._config.str_max_length)
        if "pattern" in schema:
            engine = schema.get("regex_engine", self._config.regex_engine)
            found["pattern"] = read_by_pydantic(schema["pattern"], engine)
        stripped = schema.get("strip_whitespace", self._config.str_strip_whitespace)
        if stripped and found.keys() & {"pattern", "minLength"}:
            found = _both(found, matching(f"(?:[^{_SPACES}](?:[^]*[^{_SPACES}])?)?"))
        if schema.get("ascii_only"):
            found = _both(found, matching(_ASCII))
        return found

    def chain_schema(self, schema: Any) -> Schema:
        if schema["steps"][0]["type"] == "any" and schema["steps"][-1].get("cls") is Hashable:
            return self.generate_inner(SCALAR)
        found = super().chain_schema(schema)
        takes_text = any(one.get("type") == "string" for one in found.get("anyOf", [found]))
        for step in schema["steps"][1:]:
            # A pattern on a union, or after a validator, is checked in a step of its own.
            inner = step.get("schema", step)
            if inner["type"] == "str" and takes_text:
                found = _both(found, self.str_schema(inner))
        return found

    def bytes_schema(self, schema: Any) -> Schema:
        low, high = schema.get("min_length", 0), schema.get("max_length")
        found: Schema = {"type": "string", "minLength": low}
        match self._config.val_json_bytes:
            case "hex":
                return matching(f"(?:[0-9a-fA-F]{{2}}){{{low},{'' if high is None else high}}}")
            case "base64":
                # Four characters hold three bytes, but the last four may hold only one.
                found |= {"format": "base64url", "minLength": low and (low + 2) * 4 // 3}
                return found if high is None else found | {"maxLength": high // 3 * 4}
        if high is None:
            return found
        note = "bytes with a max_length are generated in ASCII"
        return found | matching(_ASCII) | {"maxLength": high, NARROWED: note}

    def float_schema(self, schema: Any) -> Schema:
        return super().float_schema(schema) | number_forms.exact_multiples(schema)

    def decimal_schema(self, schema: Any) -> Schema:
        return number_forms.decimal(schema)

    def fraction_schema(self, schema: Any) -> Schema:
        bounds = {
            word: float(schema[key]) for key, word in number_forms.BOUNDS.items() if key in schema
        }
        text = [] if bounds else [matching(PYDANTIC_FORMATS["fraction"])]
        return {"anyOf": [{"type": "number", **bounds}, *text]}

    def complex_schema(self, schema: Any) -> Schema:
        return matching(string_forms.COMPLEX)

    def date_schema(self, schema: Any) -> Schema:
        return string_forms.calendar_date(schema)

    def time_schema(self, schema: Any) -> Schema:
        return string_forms.clock_time(schema)

    def datetime_schema(self, schema: Any) -> Schema:
        return string_forms.date_and_time(schema)

    def timedelta_schema(self, schema: Any) -> Schema:
        return string_forms.duration(schema)

    def uuid_schema(self, schema: Any) -> Schema:
        return string_forms.uuid(schema.get("version"))

    def url_schema(self, schema: Any) -> Schema:
        return string_forms.url(schema)

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return string_forms.url(schema)

    def literal_schema(self, schema: Any) -> Schema:
        return _readable(schema, super().literal_schema(schema))

    def enum_schema(self, schema: Any) -> Schema:
        for member in schema["members"]:
            try:
                to_jsonable_python(member.value)
            except PydanticSerializationError:
                fix = "use strings or numbers"
                fix = "for functions, use grammars.tools([...])" if callable(member.value) else fix
                raise GrammarError(f"the value of {member} has no JSON form: {fix}") from None
        return _readable(schema, super().enum_schema(schema))

    def set_schema(self, schema: Any) -> Schema:
        return super().set_schema(self._with_hashable_items(schema))

    def frozenset_schema(self, schema: Any) -> Schema:
        return super().frozenset_schema(self._with_hashable_items(schema))

    def is_subclass_schema(self, schema: Any) -> Schema:
        raise GrammarError(
            f"type[{schema['cls'].__name__}] cannot be read from JSON: name the classes in a "
            "Literal or an Enum"
        )

    def tagged_union_schema(self, schema: Any) -> Schema:
        found = super().tagged_union_schema(schema)
        # Pydantic picks the branch by the tag, so the tag is required even if it has a default.
        tag = found.get("discriminator", {}).get("propertyName")
        return {"anyOf": found["oneOf"]} | ({"required": [tag]} if tag else {})

    def dict_schema(self, schema: Any) -> Schema:
        values = self.generate_inner(schema.get("values_schema") or core_schema.any_schema())
        found = {"type": "object", "additionalProperties": values or True}
        names = self._keys(schema.get("keys_schema") or core_schema.any_schema())
        if names not in ({}, {"type": "string"}):
            found["propertyNames"] = names
        self.update_with_validations(found, schema, self.ValidationsMapping.object)
        return found

    frozendict_schema = ordered_dict_schema = counter_schema = dict_schema

    def _with_hashable_items(self, schema: Any) -> Any:
        items = hashable_part(
            schema.get("items_schema") or core_schema.any_schema(), self._definitions
        )
        if items is None:
            raise GrammarError(
                "a set's items must be hashable: use a list in place of the set, or tuples, "
                "frozen models or frozen dataclasses as its items"
            )
        return schema | {"items_schema": items}

    def _keys(self, schema: Any) -> Schema:
        """The strings from which pydantic reads a key of this type."""
        match schema["type"]:
            case "definition-ref" if schema["schema_ref"] in self._definitions:
                return self._keys(self._definitions[schema["schema_ref"]])
            case _ if (limits := late_limits.checked_by(schema)).keys() & number_forms.BOUNDS:
                return self._keys(late_limits.limited(schema["schema"], limits, self._definitions))
            case _ if grammar := grammar_of(schema):
                return _both(self._keys(schema["schema"]), grammar)
            case kind if kind in late_limits.WRAPPERS and "metadata" not in schema:
                return self._keys(schema["schema"])
            case "union":
                return {
                    "anyOf": [self._keys(option) for option in late_limits.union_options(schema)]
                }
            case "bool":
                return {"enum": ["true", "false"]}
            case "int":
                return string_forms.integer_key(schema)
            case "float":
                return matching(string_forms.FLOAT_KEY, *number_forms.texts_within(schema))
            case "decimal":
                return number_forms.decimal_text(schema)
            case "enum" | "literal":
                values = schema.get("members") or schema["expected"]
                keys = [str(getattr(value, "value", value)) for value in values]
                reader = SchemaValidator(core_schema.dict_schema(schema))
                keys = [key for key in keys if _accepts(reader, {key: 0})]
                if keys:
                    return {"enum": keys}
            case _:
                found = self.generate_inner({k: v for k, v in schema.items() if k != "ref"})
                if found.get("type", "string") == "string":
                    return found
        raise GrammarError(
            f"pydantic cannot read this dict's keys, of kind {schema['type']}, from JSON's "
            "strings: use str, int, or an Enum based on one of them"
        )


def notes_in(schema: Any, pointer: str = "#") -> Iterator[Note]:
    """Collects the notes that subschemas carry under `NARROWED`."""
    if isinstance(schema, dict) and isinstance(schema.get(NARROWED), str):
        yield Note(pointer, schema[NARROWED])
    if isinstance(schema, (dict, list)):
        for key, part in schema.items() if isinstance(schema, dict) else enumerate(schema):
            yield from notes_in(part, pointer + segment(key))


def grammar_of(schema: Any) -> Grammar | None:
    """The grammar that a pydantic-core schema checks its string against, if any."""
    owner = getattr(late_limits.after_validator(schema), "__self__", None)
    return owner if isinstance(owner, Grammar) else None


def _both(schema: Schema, other: Schema | Grammar) -> Schema:
    return schema | {"allOf": [*schema.get("allOf", ()), other]}


def _readable(schema: Any, found: Schema) -> Schema:
    """`found` without the enum values that pydantic cannot parse from JSON, such as tuples."""
    values = found["enum"] if "enum" in found else [found["const"]]
    if all(type(value) in (str, int) for value in schema.get("expected", [None])):
        return found
    reader = SchemaValidator(schema)
    kept = [value for value in values if _accepts(reader, value)]
    if not kept:
        raise GrammarError(
            f"pydantic cannot read any of {schema.get('members') or schema['expected']!r:.100} "
            "from JSON: use strings or integers, or an Enum based on str or int"
        )
    if len(kept) == len(values):
        return found
    return {"enum": kept, NARROWED: "values that pydantic cannot read from JSON are left out"}


def _accepts(reader: SchemaValidator, value: Any) -> bool:
    try:
        reader.validate_json(json.dumps(value))
    except ValidationError:
        return False
    return True
