"""Ill-formed schemas and options, and schemas at and past the limits."""

import contextlib
import random
import re

import pytest

from formcast import FormcastError, GrammarError, LimitError, OptionError, limits
from formcast.schema import compile_schema, dialects
from tests.schema import random_schemas
from tests.schema.oracle import dump

INTEGER = {"type": "integer"}


def nested(depth, wrap, value):
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    ("schema", "start"),
    [
        (
            {"properties": {"a": "string"}},
            "#/properties/a: found 'string'. Write a schema, such as",
        ),
        ({"type": "text"}, "#/type: found 'text'. Write one of object,"),
        ({"properties": {"a": {"required": True}}}, "#/properties/a/required: found True."),
        ({"items": {"minLength": -1}}, "#/items/minLength: found -1."),
        ({"maximum": "9"}, "#/maximum: found '9'. Write a number"),
        ({"minimum": float("nan")}, "#/minimum: found nan."),
        ({"multipleOf": 0}, "#/multipleOf: found 0."),
        ({"anyOf": {}}, "#/anyOf: found an object. Write an array"),
        ({"enum": [{1, 2}]}, "#/enum: found a set. Write a JSON value"),
        ({"properties": {"a": {"const": "\ud800"}}}, "#/properties/a: "),
        ({"properties": {"code": {"pattern": r"^(a|b)-\1$"}}}, "#/properties/code/pattern: "),
        ({"patternProperties": {"(": {}}}, "#/patternProperties/(: "),
        ({"$ref": "#/$defs/gone"}, "#/$ref: '#/$defs/gone' points to nothing"),
        ({"$ref": "#"}, "#: the schema refers to itself"),
        ({"allOf": [INTEGER, {"$ref": "#"}]}, "#: the schema refers to itself"),
        ({"anyOf": [INTEGER, {"not": {"$ref": "#"}}]}, "#"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "#/$schema: drafts before 4"),
        ([], "#: found an array."),
    ],
)
def test_an_ill_formed_schema_is_refused_with_its_pointer(schema, start):
    with pytest.raises(GrammarError, match="^" + re.escape(start)):
        compile_schema(schema)


def test_keywords_with_any_value_give_a_grammar_or_a_typed_error():
    rng = random.Random(0)
    keywords = sorted(dialects.KEYWORDS | {"$id", "$anchor", "$schema", "then", "$defs"})

    def junk(depth):
        if depth and rng.random() < 0.6:
            return {key: junk(depth - 1) for key in rng.sample(keywords, rng.randint(1, 3))}
        return rng.choice([random_schemas.value(rng), "#", "a#b", "//[", 1e400, 10**400, [{}]])

    compiled = 0
    for _ in range(4000):
        with contextlib.suppress(FormcastError):
            compiled += not compile_schema(junk(2)).is_empty()
    assert compiled > 100


@pytest.mark.parametrize(
    "options",
    [{"whitespace": "none"}, {"key_order": "sorted"}, {"extra_keys": "no"}, {"resources": []}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        compile_schema({}, **options)


@pytest.mark.parametrize("pattern", [r"\s*", "[ ,]?", "x"])
def test_a_white_space_pattern_must_match_only_white_space(pattern):
    with pytest.raises(GrammarError, match="not white space in JSON"):
        compile_schema({}, whitespace_pattern=pattern)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: {"items": s},
        lambda s: {"not": s},
        lambda s: {"allOf": [s]},
        lambda s: {"anyOf": [s, {"type": "null"}]},
        lambda s: {"const": [s.get("const", 1)]},
    ],
)
def test_deep_nesting_is_a_limit_error(wrap):
    assert not compile_schema(nested(60, wrap, INTEGER)).is_empty()
    with pytest.raises(LimitError, match="deep"):
        compile_schema(nested(5000, wrap, INTEGER))


@pytest.mark.parametrize(
    ("link", "text"),
    [
        (lambda ref: ref, "1"),
        (lambda ref: {"allOf": [ref], "minimum": 0}, "1"),
        (lambda ref: {"type": "array", "items": ref}, "[" * 3000 + "1" + "]" * 3000),
    ],
    ids=["ref", "allOf", "items"],
)
def test_long_chains_of_references_work(link, text):
    chain = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(3000)}
    grammar = compile_schema({"$defs": chain | {"d3000": INTEGER}, "$ref": "#/$defs/d0"})
    assert grammar.matches(text)
    assert not grammar.matches(text.replace("1", "null"))


def test_shared_subschemas_are_compiled_once():
    schema = nested(40, lambda s: {"type": "object", "properties": {"l": s, "r": s}}, INTEGER)
    assert compile_schema(schema).matches(dump(nested(40, lambda v: {"r": v}, 1)))


def test_a_wide_tagged_union_is_exact():
    branches = [
        {"type": "object", "properties": {"tool": {"const": n}}, "required": ["tool", f"arg{n}"]}
        for n in range(2000)
    ]
    grammar = compile_schema({"oneOf": branches})
    assert grammar.notes == ()
    assert grammar.matches('{"tool": 1999, "arg1999": 0}')
    assert not grammar.matches('{"tool": 1999, "arg0": 0}')


def test_huge_upper_limits_cost_nothing():
    schema = {"type": "array", "items": {"type": "string", "maxLength": 2**70}, "maxItems": 10**30}
    assert compile_schema(schema).matches('["a", ""]')


@pytest.mark.parametrize(
    "schema",
    [
        {
            "allOf": [
                {"anyOf": [{"properties": {f"{k}{i}": INTEGER}} for k in "ab"]} for i in range(30)
            ]
        },
        {"type": "string", "minLength": 10**12},
        {"type": "array", "contains": INTEGER, "minContains": 10**9},
        {"anyOf": [{"minimum": n} for n in range(limits.MAX_SUBSCHEMAS + 1)]},
        {"allOf": [{"pattern": f"a{n}"} for n in range(5000)]},
        {"type": "number", "not": {"enum": list(range(50_000))}},
        {"allOf": [{"properties": {"a": {"minimum": n}}} for n in range(20_000)]},
        {"oneOf": [{"pattern": f"^[ab]*a[ab]{{13}}{'c' * n}$"} for n in range(60)]},
    ],
    ids=["product", "length", "contains", "size", "patterns", "holes", "conjuncts", "overlaps"],
)
def test_past_a_limit(schema):
    with pytest.raises(LimitError, match=r"^#"):
        compile_schema(schema)


def test_a_table_of_characters_is_paid_for_once():
    fields = {f"p{n}": {"type": "string", "pattern": rf"^\p{{L}}{n}$"} for n in range(120)}
    assert compile_schema({"properties": fields}).matches('{"p7": "é7"}')
