import itertools
import json

import pytest

from formcast.schema import compile_schema
from tests.schema.oracle import DRAFT7, agrees, dump, exact

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
PAIR = {"type": "object", "properties": {"a": INTEGER, "b": STRING}}


def accepted(grammar, *values):
    return [value for value in values if grammar.matches(dump(value))]


@pytest.mark.parametrize(
    ("options", "orders"),
    [({}, {"abc", "acb", "bac"}), ({"key_order": "declared"}, {"abc"})],
    ids=["required", "declared"],
)
def test_by_default_only_required_keys_keep_their_order(options, orders):
    schema = {"properties": dict.fromkeys("abc", INTEGER), "required": ["c", "a"]}
    grammar = compile_schema(schema, **options)
    values = [dict.fromkeys(order, 1) for order in itertools.permutations("abc")]
    assert {"".join(value) for value in accepted(grammar, *values)} == orders


def test_any_order_takes_each_key_once():
    names = [f"key{i}" for i in range(40)]
    schema = {"properties": dict.fromkeys(names, INTEGER), "required": names}
    grammar = compile_schema(schema, key_order="any")
    assert grammar.matches(dump(dict.fromkeys(reversed(names), 1)))
    assert not grammar.matches(dump(dict.fromkeys(names[1:], 1)))
    assert not grammar.matches(dump(dict.fromkeys(names, 1))[:-1] + ', "key3": 1}')


@pytest.mark.parametrize("key_order", ["required", "declared", "any"])
@pytest.mark.parametrize(
    "text", ['{"a": 1, "a": 1}', '{"x": 1, "x": 2}', r'{"x": 1, "\u0078": 2}', r'{"\u0061": ""}']
)
def test_no_key_appears_twice_in_any_spelling(text, key_order):
    assert not exact(PAIR, key_order=key_order).matches(text)


@pytest.mark.parametrize("text", ['{"a": 1, "a": 1}', '{"a": "no integer"}'])
def test_a_listed_key_cannot_pass_as_one_that_matches_a_pattern(text):
    grammar = exact(PAIR | {"patternProperties": {"^[ax]$": {"type": ["integer", "string"]}}})
    assert grammar.matches('{"a": 1, "x": "free"}')
    assert not grammar.matches(text)


def test_extra_keys_are_left_out_only_where_the_schema_is_silent():
    values = {"a": 1}, {"a": 1, "x": 2}
    assert accepted(compile_schema(PAIR), *values) == [{"a": 1}]
    for schema in (
        PAIR | {"additionalProperties": True},
        PAIR | {"patternProperties": {"^x": INTEGER}},
        {"type": "object"},
    ):
        assert accepted(compile_schema(schema), *values) == list(values)


def test_leaving_out_extra_keys_waits_for_all_of():
    schema = {"allOf": [PAIR, {"properties": {"c": INTEGER}, "required": ["d"]}]}
    values = {"a": 1, "c": 2, "d": None}, {"d": 1, "e": 1}
    assert accepted(compile_schema(schema), *values) == [values[0]]


def test_leaving_out_extra_keys_does_not_widen_a_negation():
    schema = PAIR | {"not": {"properties": {"a": {"const": 1}}, "required": ["a"]}}
    assert accepted(compile_schema(schema), {"a": 1, "b": ""}, {"a": 2}) == [{"a": 2}]


def test_the_keys_of_a_rival_branch_are_extra():
    one, other = ({"properties": {k: INTEGER}, "required": [k]} for k in "ab")
    grammar = compile_schema({"type": "object", "oneOf": [one, other]})
    assert accepted(grammar, {"a": 1}, {"b": 1}, {"a": 1, "b": ""}) == [{"a": 1}, {"b": 1}]


def test_extra_keys_stay_where_the_object_needs_them():
    assert compile_schema(PAIR | {"minProperties": 3}).matches('{"a": 1, "b": "", "c": 1}')


def test_extra_keys_stay_where_the_listed_ones_have_no_value():
    impossible = STRING | {"pattern": "^ab$", "maxLength": 1}
    schema = {"type": "object", "properties": {"a": impossible}, "minProperties": 1}
    assert compile_schema(schema).matches('{"b": 1}')


def test_overlapping_patterns_all_apply():
    schema = {
        "properties": {"xy": {"multipleOf": 2}},
        "patternProperties": {"^x": {"minimum": 0}, "y": {"maximum": 9}},
        "additionalProperties": STRING,
    }
    agrees(schema, *({k: v} for k in ("x", "y", "xy", "xzy", "z") for v in (-2, 3, 4, 10, "")))


def test_many_patterns_that_cannot_overlap_stay_exact():
    patterns = {f"^{letter}_": {"const": letter} for letter in "abcdefghijklmnop"}
    agrees({"patternProperties": patterns}, {"a_1": "a", "p_": "p", "z": 1}, {"p_": "a"})


def test_property_names_bind_listed_keys_too():
    schema = PAIR | {"propertyNames": {"not": {"const": "b"}, "maxLength": 2}}
    agrees(schema, {"a": 1}, {"b": ""}, {"xy": 1}, {"xyz": 1})


def test_counts_of_properties():
    schema = PAIR | {"minProperties": 1, "maxProperties": 2}
    agrees(schema, {}, {"x": 1}, {"a": 1, "x": 1}, {"a": 1, "b": "", "x": 1})


@pytest.mark.parametrize(
    "schema",
    [
        {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"b": {"required": ["c"]}}},
        {"$schema": DRAFT7, "dependencies": {"a": ["b"], "b": {"required": ["c"]}}},
    ],
)
def test_dependencies(schema):
    subsets = (keys for n in range(4) for keys in itertools.combinations("abc", n))
    agrees(schema, 1, *(dict.fromkeys(keys, 1) for keys in subsets))


def test_unevaluated_properties_see_every_branch_that_passes():
    schema = {
        "anyOf": [{"properties": {k: {"const": 1}}, "required": [k]} for k in "ab"],
        "if": {"properties": {"c": {"const": 1}}, "required": ["c"]},
        "then": {"patternProperties": {"^d": True}},
        "unevaluatedProperties": False,
    }
    options = [[{}, {key: 1}, {key: 2}] for key in "abcd"]
    agrees(schema, *(a | b | c | d for a, b, c, d in itertools.product(*options)))


def test_a_negation_that_needs_an_unlisted_key_is_narrowed_and_noted():
    grammar = exact({"type": "object", "not": {"additionalProperties": INTEGER}})
    assert accepted(grammar, {}, {"x": 1}, {"x": ""}) == [{"x": ""}]
    assert grammar.notes


def test_keys_with_escapes():
    name = 'a"\\\n東'
    agrees({"properties": {name: INTEGER}, "required": [name]}, {name: 1}, {name: ""}, {})


VALUE = {"a": [1, {"b": []}], "c": {}}


@pytest.mark.parametrize(
    ("style", "wanted"),
    [("compact", [0]), ("spaced", [1]), ("flexible", [0, 1, 2]), ("any", [0, 1, 2, 3, 4])],
)
def test_white_space(style, wanted):
    texts = [json.dumps(VALUE, separators=(",", ":")), json.dumps(VALUE)]
    texts += [json.dumps(VALUE, indent=4), json.dumps(VALUE, indent=100), f" {texts[0]}\n"]
    grammar = compile_schema(True, whitespace=style)
    assert [index for index, text in enumerate(texts) if grammar.matches(text)] == wanted


def test_a_white_space_pattern_goes_between_tokens_once():
    grammar = compile_schema(True, whitespace_pattern="[ ]?")
    assert all(map(grammar.matches, ['{ "a" : [ 1 , 2 ] }', "[ ]", '{"a":1}']))
    assert not any(map(grammar.matches, ["[  ]", "{  }", "[\n1]", " 1"]))
