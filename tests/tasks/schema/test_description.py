from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from formcast import Quote, grammars
from formcast.tasks import describe
from formcast.tasks.schema.description import label_names, outline
from formcast.tasks.schema.view import Label, SchemaView


class Line(BaseModel):
    product: Quote = Field(description="what was sold")
    count: int = 1


class Order(BaseModel):
    """An order by mail."""

    placed: date | None
    status: Literal["open", "sent"]
    lines: list[Line]


class Folder(BaseModel):
    children: list["Folder"]


def test_a_type_is_a_list_of_its_fields():
    assert describe(grammars.json_schema(Order)).splitlines() == [
        "Answer with JSON.",
        "An order by mail.",
        "- placed (date as YYYY-MM-DD or null)",
        '- status (one of "open", "sent")',
        "- lines (array of object)",
        "  - product (string copied from the text): what was sold",
        "  - count (integer, optional)",
    ]


def test_a_choice_shows_its_descriptions():
    described = grammars.choice({"billing": "charges", "other": None})
    assert describe(described) == "Answer with one of:\n- billing: charges\n- other"
    assert describe(grammars.choice(["a", "b"])) == "Answer with one of: a, b"
    assert described == grammars.choice(["billing", "other"])


@pytest.mark.parametrize("grammar", [None, grammars.regex("a+"), grammars.json_schema(True)])
def test_some_types_have_nothing_to_show(grammar):
    assert describe(grammar) == ""


def test_a_recursive_type_is_shown_once():
    assert describe(grammars.json_schema(Folder)).count("children") == 1


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"anyOf": [{"$ref": "#"}, {"$ref": "#"}, {"type": "null"}]},
        {"$ref": "#/nowhere", "description": 5},
        {"items": {"$ref": "#"}, "type": "array"},
        {"properties": {"a": True, "b": False, "c": {"type": [], "enum": []}}, "required": True},
        {"properties": {f"key{n}": {"description": "x" * 9000} for n in range(3000)}},
    ],
)
def test_any_schema_gives_a_bounded_text(schema):
    assert len(outline(SchemaView.of(schema))) < 25_000


def test_all_of_joins_its_fields():
    schema = {
        "allOf": [{"$ref": "#/$defs/a"}, {"properties": {"y": {"type": "number"}}}],
        "$defs": {"a": {"properties": {"x": {"type": "string"}}, "required": ["x"]}},
    }
    assert set(outline(SchemaView.of(schema)).splitlines()) == {
        "- x (string)",
        "- y (number, optional)",
    }


def test_labels_are_said_in_words_unless_they_would_be_alike():
    values = ["CARD_LOST", "pinBlocked", "a_b", "a b", "", True, None, 3]
    said = ["card lost", "pin blocked", '"a_b"', '"a b"', '""', "yes", "none", "3"]
    assert label_names([*map(Label, values)]) == said
