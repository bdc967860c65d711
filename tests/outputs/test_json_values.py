import pickle
from enum import Enum, member
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from formcast import GrammarError, grammars
from formcast.outputs import grammar_for
from tests.outputs.helpers import partial, read


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('{"type":\n "string",}', "line 2, column 11"),
        ("[1]", "an object"),
        ("person.json", "a file's name"),
        ('{"a": NaN}', "NaN"),
    ],
)
def test_bad_schema_text_is_refused_with_its_place(source, message):
    with pytest.raises(GrammarError, match=message):
        grammars.json_schema(source)


@pytest.mark.parametrize("source", [{"type": "array"}, '\ufeff{"type": "array"}', b"{}", True])
def test_a_schema_gives_plain_json_values(source):
    assert read(grammars.json_schema(source), '[1, {"a": null}]') == [1, {"a": None}]


def test_a_partial_object_never_lapses():
    text = '{"a": [-1.5e+3, true, null, "\\ud83c\\udf27\\n"], "b": {"c": 0.25}}'
    grammar = grammars.json_schema(True)
    lapses = [text[:n] for n in range(1, len(text)) if partial(grammar, text[:n]) is None]
    assert lapses == []


class Size(Enum):
    """How big it is."""

    SMALL = "s"
    LARGE = "l"


def test_a_reader_shows_its_schema_with_the_descriptions():
    class Order(BaseModel):
        """One order."""

        size: Size = Field(description="the cup's size")

    written = {"type": "string", "description": "a name"}
    assert grammars.json_schema(written).reader.schema() == written
    assert grammars.json_schema(True).reader.schema() == {}
    shown = grammars.json_schema(Order).reader.schema()
    assert shown["description"] == "One order."
    assert shown["properties"]["size"]["description"] == "the cup's size"
    shown = grammar_for(Size).reader.schema()
    assert (shown["description"], shown["enum"]) == ("How big it is.", ["s", "l"])
    assert grammar_for(bool | None).reader.schema()["enum"] == [True, False, None]


def test_a_function_gives_its_arguments():
    def pour(size: Size, shots: int = 1):
        """Pours a cup.

        Args:
            shots: How strong it is.
        """

    grammar = pickle.loads(pickle.dumps(grammar_for(pour)))
    assert read(grammar, '{"size": "l"}') == {"size": Size.LARGE}
    assert not grammar.matches('{"shots": 2}')
    assert not grammars.json_schema(pour, whitespace="compact").matches('{"size": "l"}')
    shown = grammar.reader.schema()
    assert shown["description"] == "Pours a cup."
    assert shown["properties"]["shots"]["description"] == "How strong it is."


def test_values_with_no_json_form_are_refused():
    with pytest.raises(GrammarError, match=r"Calls\.one has no JSON form.*grammars\.tools"):
        grammar_for(Enum("Calls", {"one": member(print)}))
    with pytest.raises(GrammarError, match="cannot be an output type"):
        grammar_for(Literal[object()])
