"""The fast path for plain subschemas, against the general way."""

import random
from types import SimpleNamespace

import pytest

from formcast import GrammarError, LimitError, limits
from formcast.schema import compile_schema, lower
from tests.outputs.helpers import random_text

NAMES = ["a", "b", "é", 'q"', ""]
LEAVES = [
    *({"type": name} for name in ("string", "integer", "boolean", "null", "object", "array")),
    {},
    True,
    False,
    {"enum": ["x", "y", "x"]},
    {"type": "string", "enum": ["x"]},
    {"type": "string", "enum": ["x", None]},
    {"enum": [None, "null"]},
    {"properties": {"a": {"type": "integer"}}, "required": ["a"]},
    {"additionalProperties": False},
    {"properties": {}, "maxLength": 1},
    {"type": "string", "enum": ["x\n", 1]},
    {"type": "string", "maxLength": 2, "minimum": 9},
    {"type": "string", "minLength": 3, "maxLength": 2},
    {"type": "string", "format": "iri"},
    {"type": "number", "exclusiveMinimum": 0, "format": "double"},
    {"type": "integer", "nullable": True},
    {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/part"}]},
    {"$ref": "#/$defs/part"},
    {"$ref": "#/$defs/part", "maxProperties": 1},
    {"$ref": "#"},
]


def random_schema(chance, depth):
    def sometimes(**keywords):
        return {key: value for key, value in keywords.items() if chance.random() < 0.5}

    if depth == 0 or (depth < 3 and chance.random() < 0.4):
        schema = chance.choice(LEAVES)
    elif chance.random() < 0.3:
        counts = sometimes(minItems=chance.randint(0, 2), maxItems=chance.randint(0, 3))
        schema = {"type": "array", "items": random_schema(chance, depth - 1), **counts}
    else:
        names = chance.sample(NAMES[: chance.choice([3, 3, 5])], chance.randint(0, 3))
        schema = {
            "type": "object",
            "properties": {n: random_schema(chance, depth - 1) for n in names},
        }
        schema |= sometimes(
            required=[name for name in [*names, "b"] if chance.random() < 0.3],
            additionalProperties=chance.choice([False, True, random_schema(chance, 0)]),
        )
    if isinstance(schema, dict) and "type" in schema and chance.random() < 0.2:
        return schema | {"type": chance.sample([schema["type"], "null"], 2)}
    return schema


def outcome(schema, **options):
    try:
        return compile_schema(schema, **options)
    except GrammarError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(150))
def test_both_ways_give_the_same_texts_and_notes(seed, monkeypatch):
    chance = random.Random(seed)
    schema = random_schema(chance, 3) | {"$defs": {"part": random_schema(chance, 3)}}
    options = {
        "extra_keys": chance.random() < 0.5,
        "key_order": chance.choice(["required", "declared", "any"]),
        "whitespace": "compact",
    }
    fast = outcome(schema, **options)
    shared, declining = lower._shared, SimpleNamespace(lower=lambda *_: None)
    monkeypatch.setattr(lower, "_shared", lambda o: shared(o)._replace(plain=declining))
    general = outcome(schema, **options)
    if isinstance(general, str):
        assert fast == general
        return
    assert set(fast.notes) == set(general.notes)
    for walk in range(3):
        assert general.matches(random_text(fast, walk)[0])
        assert fast.matches(random_text(general, walk)[0])


def test_a_dict_may_hold_itself():
    tree = {"type": "object", "properties": {}}
    tree["properties"] |= {"left": tree, "right": {"type": "array", "items": tree}}
    grammar = compile_schema(tree)
    assert grammar.matches('{"left": {"right": [{"left": {}}]}}')
    assert not grammar.matches('{"left": {"right": [1]}}')


def test_plain_subschemas_count_against_the_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SUBSCHEMAS", 100)
    fields = {f"p{n}": {"type": "array", "items": {}} for n in range(1000)}
    with pytest.raises(LimitError, match=r"^#/properties/p\d+: .* 100 parts"):
        compile_schema({"type": "object", "properties": fields})
