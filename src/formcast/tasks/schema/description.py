"""A type in words. Small models follow a list of fields far better than a JSON Schema.

A request to book a table.
- name (string copied from the text, or null): the guest's name
- guests (integer): how many people
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from formcast.ir import Grammar
from formcast.tasks.schema.view import Label, Schema, SchemaView

# A description goes into every prompt, so that of a huge type is cut at these limits.
_MAX_LINES, _MAX_LINE_LENGTH, _MAX_LENGTH = 200, 2_000, 20_000
_MAX_LISTED_LABELS, _MAX_DEPTH, _MAX_ALTERNATIVES = 100, 4, 8

_FORMATS = {
    "date": "date as YYYY-MM-DD",
    "date-time": "date and time as YYYY-MM-DDThh:mm:ssZ",
    "time": "time as hh:mm:ss",
}


def describe(grammar: Grammar | None) -> str:
    """An instruction to answer in the form of `grammar`; empty if it has nothing to show."""
    if grammar is None or not (schema := grammar.reader.schema()):
        return ""
    view = SchemaView.of(schema)
    if grammar.reader.choices() is not None:
        options = [(_bare(label.value), label.description) for label in view.labels]
        return paragraph(view.description, listing("Answer with one of", options))
    return paragraph("Answer with JSON.", outline(view))


def outline(view: SchemaView) -> str:
    """The type's description, and a line for each of its fields."""
    kind = "" if view.properties else f"Type: {_kind(view)}"[:_MAX_LINE_LENGTH]
    lines = [line[:_MAX_LINE_LENGTH] for line in islice(_field_lines(view, ()), _MAX_LINES)]
    return paragraph(view.description[:_MAX_LINE_LENGTH], kind, *lines)[:_MAX_LENGTH]


def listing(lead: str, labels: Sequence[tuple[str, str]]) -> str:
    """Names and their descriptions after `lead`; empty if there are too many to be of use."""
    if not 0 < len(labels) <= _MAX_LISTED_LABELS:
        return ""
    if not any(description for _, description in labels):
        return f"{lead}: {', '.join(name for name, _ in labels)}"
    lines = (f"- {name}: {about}" if about else f"- {name}" for name, about in labels)
    return paragraph(f"{lead}:", *(line[:_MAX_LINE_LENGTH] for line in lines))


def paragraph(*lines: str | None) -> str:
    return "\n".join(line for line in lines if line)


def in_words(name: str) -> str:
    """An identifier as it is said: `cardNotWorking` and `CARD_NOT_WORKING` are three words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_|(?<=[a-z])\.(?=[a-z])", " ", name)
    return " ".join(spaced.lower().split())


def label_names(labels: Sequence[Label]) -> list[str]:
    """Each label in words. Two that would read alike, as `a_b` and `aB` do, stay as JSON."""
    special = {"true": "yes", "false": "no", "null": "none"}
    names = [
        in_words(value) if isinstance(value, str) else special.get(_bare(value), _bare(value))
        for value, _ in labels
    ]
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else json.dumps(label.value, ensure_ascii=False)
        for name, label in zip(names, labels, strict=True)
    ]


def _field_lines(view: SchemaView, above: tuple[Any, ...]) -> Iterator[str]:
    """`above` has the enclosing objects' properties. An object within itself is skipped."""
    for record in _records(view):
        declared = record.main["properties"]
        if len(above) == _MAX_DEPTH or any(declared is outer for outer in above):
            continue
        for key, field in record.properties.items():
            kind = _kind(field) + ("" if record.requires(key) else ", optional")
            about = f": {field.description}" if field.description else ""
            yield f"{'  ' * len(above)}- {key} ({kind}){about}"
            yield from _field_lines(field, (*above, declared))


def _records(view: SchemaView) -> Iterator[SchemaView]:
    """The objects with fields that a value may be, or be a list of."""
    for branch in view.branches[:_MAX_ALTERNATIVES]:
        inners = view.subschema(branch).items.branches if "items" in branch else [branch]
        for inner in inners[:_MAX_ALTERNATIVES]:
            if (record := view.subschema(inner)).properties:
                yield record


def _kind(view: SchemaView, nested: bool = False) -> str:
    if len(labels := view.labels) > 1 and view.main.get("type") != "boolean":
        shown = (
            json.dumps(value, ensure_ascii=False) + (f" for {about}" if about else "")
            for value, about in labels[:_MAX_LISTED_LABELS]
        )
        return f"one of {', '.join(shown)}"
    branches = view.branches[:_MAX_ALTERNATIVES]
    return " or ".join(dict.fromkeys(_branch_kind(view, branch, nested) for branch in branches))


def _branch_kind(view: SchemaView, branch: Schema, nested: bool) -> str:
    match branch:
        case {"type": "null"}:
            return "null"
        case {"const": value} | {"enum": [value]}:
            return json.dumps(value, ensure_ascii=False)
        case {"x-quote": True}:
            return "string copied from the text"
        case {"format": str(name)}:
            return _FORMATS.get(name, name)
        case {"items": dict(items)} if not nested:
            return f"array of {_kind(view.subschema(items), nested=True)}"
        case {"type": str(name)}:
            return name
    return "object" if "properties" in branch else "any"


def _bare(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
