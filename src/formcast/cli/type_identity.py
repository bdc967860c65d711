"""What stands for a Python type or a grammar in a job's id.

A module may build its type a little differently on each import, with `datetime.now()` for a
default or with options drawn from a set. So only what the type allows counts, and in no order.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from formcast.ir import Grammar
from formcast.ir.flat import Link, flatten
from formcast.ir.nodes import Choice, Node, Rule

_ANNOTATIONS = {"$comment", "default", "description", "examples", "title"}
_UNORDERED = {"allOf", "anyOf", "enum", "oneOf", "required", "type"}
_DATA = {"const", "enum", "dependentRequired"}
_BY_NAME = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}


def definition(output_type: Any, grammar: Grammar) -> Any:
    """JSON that is the same in every release, or `None` if the type is or holds a `Grammar`."""
    if isinstance(output_type, (dict, bool)):
        return None if _holds_grammar(output_type) else _text(_canonical(output_type))
    if options := grammar.reader.choices():
        return sorted(options)
    if isinstance(output_type, (Grammar, re.Pattern)) or output_type is None:
        return None
    from formcast.outputs.python.annotations import TypeReader, describe, plain_schema

    if type(grammar.reader) is TypeReader and _holds_grammar(describe(output_type)[0]):
        return None
    return _text(_canonical(grammar.reader.schema() or plain_schema(output_type)))


def descriptions(schema: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Each description in the schema, as a pair of its place and its text.

    Options and tools may come in any order, so each is known by its content and not by its index.
    """
    if isinstance(schema, dict):
        if isinstance(schema.get("description"), str):
            yield place, schema["description"]
        for key, part in schema.items():
            yield from descriptions(part, f"{place}/{key}")
    elif isinstance(schema, list):
        for index, part in enumerate(schema):
            is_ordered = place.endswith("/prefixItems")
            yield from descriptions(part, f"{place}/{index if is_ordered else _name_of(part)}")


def _name_of(option: Any) -> str:
    match option:
        case {"function": {"name": str(name)}}:
            return name
    return _text(_canonical(option))


def _holds_grammar(schema: Any) -> bool:
    if isinstance(schema, (dict, list)):
        return any(map(_holds_grammar, schema.values() if isinstance(schema, dict) else schema))
    return isinstance(schema, Grammar)


def _canonical(schema: Any) -> Any:
    """The schema without its annotations, and with its sets sorted."""
    if isinstance(schema, list):
        return [_canonical(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    canonical = {}
    for keyword in schema.keys() - _ANNOTATIONS:
        value = schema[keyword]
        if keyword in _BY_NAME and isinstance(value, dict):
            value = {name: _canonical(part) for name, part in value.items()}
        elif keyword not in _DATA:
            value = _canonical(value)
        is_set = keyword in _UNORDERED and isinstance(value, list)
        canonical[keyword] = sorted(value, key=_text) if is_set else value
    return canonical


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def fingerprint(root: Node) -> str:
    """A hash of the nodes, in which the order of a choice's options does not count."""
    nodes = flatten(root)
    # A rule may come before its body, so within other nodes its name stands for it.
    hashes = {at: arguments[0] for at, (kind, arguments) in enumerate(nodes) if kind is Rule}

    def spelled(value: Any) -> str:
        if isinstance(value, Link):
            return f"<{hashes[value.place]}>"
        return f"({','.join(map(spelled, value))})" if isinstance(value, tuple) else repr(value)

    for at, (kind, arguments) in enumerate(nodes):
        if kind is not Rule:
            parts = sorted(map(spelled, arguments[0])) if kind is Choice else spelled(arguments)
            hashes[at] = hashlib.sha256(f"{kind.__name__}{parts}".encode()).hexdigest()
    rules = sorted(spelled(arguments) for kind, arguments in nodes if kind is Rule)
    return hashlib.sha256(repr(rules).encode()).hexdigest()
