"""The forms in which a server may take a type. Each list has the strongest first.

A server that refuses one form is sent the next. Every list ends with no constraint at all, under
which the model has only the prompt to go by.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from formcast.ir import Grammar
from formcast.remote.connection import Json
from formcast.remote.dialects import Dialect
from formcast.remote.notations import to_gbnf, to_regex
from formcast.remote.portable_schemas import nested, record, strict_subset, without_quotes

WRAPPER_KEY = "value"


@dataclass(frozen=True, slots=True)
class Constraint:
    fields: Json = field(default_factory=dict)
    """The fields that carry the type in a request."""
    is_json: bool = False
    """Whether the reply is JSON. A text then comes as a JSON string."""
    is_wrapped: bool = False
    """Whether the value comes as `{"value": ...}`, for a server that takes only objects."""
    requires_all_keys: bool = False
    """Whether the model has to write null for a key that it would leave out."""
    instruction: str = ""
    """What the model has to be told to answer in this form."""


UNCONSTRAINED = Constraint()


def for_schema(schema: Json, dialect: Dialect) -> list[Constraint]:
    """For a self-contained JSON Schema."""
    schema = without_quotes(schema)
    is_wrapped = schema.get("type") != "object"
    wrapper = nested(lambda parts: record(**{WRAPPER_KEY: parts[0]}), schema)
    as_object = wrapper if is_wrapped else schema
    forms = []
    # To llama.cpp, the empty schema means any object.
    if dialect.takes_any_root and schema:
        forms.append(_format(schema))
    elif dialect.takes_any_keyword:
        forms.append(_format(as_object, is_wrapped=is_wrapped))
    subset = strict_subset(as_object)
    if subset is not None and (subset != as_object or not forms):
        forms.append(_format(subset, is_wrapped=is_wrapped, requires_all_keys=True))
    forms.append(_format(as_object, strict=False, is_wrapped=is_wrapped))
    if not is_wrapped:
        forms.append(Constraint({"response_format": {"type": "json_object"}}, is_json=True))
    return [*forms, UNCONSTRAINED]


def for_text(grammar: Grammar, options: Sequence[Any] | None, dialect: Dialect) -> list[Constraint]:
    """For a regex or a grammar; or for a choice, whose `options` are JSON values."""
    texts = grammar.reader.choices()
    pattern = to_regex(grammar.root)
    spellings: Json = {"choice": texts and list(texts), "regex": pattern}
    if "grammar" in dialect.notations:
        spellings["grammar"] = to_gbnf(grammar.root)
    native = [
        Constraint(reduce(lambda inner, key: {key: inner}, reversed(path), spellings[notation]))
        for notation, path in dialect.notations.items()
        if spellings[notation]
    ]
    if options is not None:
        kind = {"type": "string"} if all(isinstance(it, str) for it in options) else {}
        return native + for_schema(kind | {"enum": list(options)}, dialect)
    if pattern is not None:
        return native + for_schema({"type": "string", "pattern": f"^{pattern}$"}, dialect)
    return [*native, UNCONSTRAINED]


def _format(schema: Json, *, strict: bool = True, **traits: bool) -> Constraint:
    definition = {"name": "answer", "schema": schema, "strict": strict}
    fields = {"response_format": {"type": "json_schema", "json_schema": definition}}
    notice = f'Give the answer as JSON, in the form {{"{WRAPPER_KEY}": ...}}.'
    instruction = notice if traits.get("is_wrapped") else ""
    return Constraint(fields, is_json=True, instruction=instruction, **traits)
