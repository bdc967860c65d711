import pytest

from formcast import grammars

SCHEMA = {
    "type": "object",
    "properties": {"ok": {"$ref": "#/$defs/flag"}},
    "required": ["ok"],
    "$defs": {"flag": {"type": "boolean"}},
}
NAMED = {"name": "verdict", "strict": True, "schema": SCHEMA}


@pytest.mark.parametrize(
    "wrapper",
    [
        NAMED,
        {"schema": SCHEMA},
        {"type": "json_schema", "json_schema": NAMED},
        {"type": "json_schema", **NAMED},
        {"type": "function", "function": {"name": "judge", "parameters": SCHEMA}},
        {"name": "judge", "description": "Judges.", "input_schema": SCHEMA},
    ],
)
def test_a_wrapper_stands_for_its_schema(wrapper):
    grammar = grammars.json_schema(wrapper)
    assert grammar == grammars.json_schema(SCHEMA)
    assert grammar.reader.schema().get("description") == wrapper.get("description")


@pytest.mark.parametrize(
    "fields",
    [
        {"city": {"type": "string"}, "parameters": {"type": "object"}},
        {"city": {"type": "string"}, "items": {"type": "array"}, "required": ["city"]},
        {"title": {"type": "string"}},
        {"city": "string"},
        {"city": str},
        {"name": "place", "schema": {"city": "Lima"}},
    ],
)
def test_a_map_of_fields_is_remarked_on(fields):
    with pytest.warns(UserWarning, match='allows any JSON.*"properties": {"(city|title)"'):
        (note,) = grammars.json_schema(fields).notes
    assert "allows any JSON" in note.message


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"title": "Any", "$comment": "", "x-order": 1, "default": {}},
        {"enum": [1], "schema": {"type": "string"}},
        {"type": "integer", "parameters": {"type": "string"}},
    ],
)
def test_other_schemas_are_left_alone(schema):
    grammar = grammars.json_schema(schema)
    assert grammar.matches("1")
    assert not grammar.notes
