import pytest

from formcast import GrammarError, grammars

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
        {"title": "string", "description": "string"},
        {"city": "string", "type": "string"},
        {"city": {"type": "string"}, "format": {"type": "string"}},
        {"name": "place", "schema": {"city": "Lima"}},
    ],
)
def test_a_map_of_fields_is_refused(fields):
    with pytest.raises(GrammarError, match=r'map of fields.*"properties": {"(city|title)"'):
        grammars.json_schema(fields)


def test_the_refusal_gives_the_schema_that_was_meant():
    fields = {"name": "Ana", "age": int, "paid": "boolean", "tags": {"enum": ["a"]}}
    with pytest.raises(GrammarError) as caught:
        grammars.json_schema(fields)
    meant = grammars.json_schema(str(caught.value).partition("Write ")[2])
    assert meant.matches('{"name": "Bo", "age": 3, "paid": true, "tags": "a"}')
    assert not meant.matches('{"name": "Bo", "age": "3", "paid": true, "tags": "a"}')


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
