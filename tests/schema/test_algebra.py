import copy
import pickle

import pytest

from formcast import GrammarError
from formcast.schema import compile_schema
from tests.schema.oracle import DRAFT4, DRAFT7, agrees, dump, exact, judge

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
SCALARS = [None, True, False, -1, 0, 2, 2.5, 6, 15, 17, 21, "", "a", "ab", [], {}]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": ["string", "integer", "null"], "maxLength": 1, "minimum": 2},
        {"oneOf": [INTEGER, {"type": "number"}]},
        {"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}, {"minimum": 15}]},
        {"oneOf": [{"const": value} for value in (0, 2, 2, False, "a", 6, 17, 21)]},
        {"not": {"oneOf": [STRING, {"maxLength": 1}, {"type": "boolean"}]}},
        {"not": {"enum": [None, True, 2, "a", [], {}]}},
        {"if": {"minimum": 6}, "then": {"multipleOf": 3}, "else": {"maximum": 0}},
        {"not": {"if": STRING, "then": {"minLength": 1}, "else": INTEGER}},
        {"enum": SCALARS, "type": ["string", "number"], "pattern": "b", "multipleOf": 3},
        {"$schema": DRAFT4, "type": "integer", "const": 2},
    ],
    ids=dump,
)
def test_exact(schema):
    agrees(schema, *SCALARS)


def test_nullable_adds_null_to_a_type_unless_a_draft_is_declared():
    assert compile_schema(STRING | {"nullable": True}).matches("null")
    assert not compile_schema(STRING | {"nullable": False}).matches("null")
    assert not compile_schema(STRING | {"nullable": True, "$schema": DRAFT7}).matches("null")


def test_a_tag_required_by_the_parent_tells_branches_apart():
    branches = [{"properties": {"kind": {"const": n}, f"p{n}": INTEGER}} for n in range(60)]
    schema = {"type": "object", "required": ["kind"], "oneOf": branches}
    agrees(schema, {"kind": 59, "p59": 1, "p0": ""}, {"kind": 59, "p59": ""}, {"kind": 60}, {})


def test_a_chain_of_conditions_on_one_tag_stays_exact():
    rules = [
        {"if": {"properties": {"kind": {"const": n}}}, "then": {"required": [f"p{n}"]}}
        for n in range(40)
    ]
    schema = {"type": "object", "required": ["kind"], "allOf": rules}
    agrees(schema, {"kind": 7, "p7": 1}, {"kind": 7, "p8": 1}, {"kind": 99})


def test_branches_that_overlap_in_too_many_ways_are_narrowed_never_widened():
    branches = [{"properties": {f"{b}{i}": INTEGER for i in range(6)}} for b in "abcd"]
    schema = {"type": "object", "oneOf": branches}
    values = [{}, {"b0": "", "c0": "", "d0": ""}, {"b5": "", "c5": "", "d5": ""}, {"a0": ""}]
    assert exact(schema).notes
    for variant in (schema, {"not": schema}):
        grammar, is_valid = exact(variant), judge(variant)
        accepted = [text for text in map(dump, values) if grammar.matches(text)]
        assert accepted
        assert all(map(is_valid, accepted))


def test_an_impossible_optional_part_is_dropped():
    schema = {"properties": {"a": {"type": "string", "pattern": "^ab$", "maxLength": 1}}}
    assert exact(schema).probe('{"a"').offset == 3


def test_compiling_leaves_the_schema_alone_and_gives_equal_grammars():
    schema = {"properties": {"a": {"$ref": "#"}, "b": {"oneOf": [INTEGER, {"minimum": 1}]}}}
    before, grammar = copy.deepcopy(schema), compile_schema(schema)
    assert schema == before
    assert grammar == compile_schema(before) == pickle.loads(pickle.dumps(grammar))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (False, "#: .* it allows nothing"),
        ({"enum": []}, "#: the schema is unsatisfiable"),
        ({"allOf": [INTEGER, STRING]}, "#: .* contradict"),
        (STRING | {"pattern": "^[0-9]{6}$", "maxLength": 5}, "#: .* no string"),
        ({"type": "object", "required": ["a"], "additionalProperties": False}, "#/properties/a: "),
        ({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no base case"),
        (
            {"type": "array", "minItems": 1, "items": INTEGER | {"minimum": 0.2, "maximum": 0.8}},
            "#/items: .* no number",
        ),
    ],
)
def test_an_unsatisfiable_schema_is_refused_with_its_cause(schema, message):
    with pytest.raises(GrammarError, match=message):
        compile_schema(schema)
