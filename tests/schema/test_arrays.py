import itertools

import pytest

from formcast import GrammarError
from formcast.schema import compile_schema
from tests.schema.oracle import DRAFT7, agrees, dump, exact, judge

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
LISTS = [list(row) for n in range(5) for row in itertools.product([1, 2, "a", True], repeat=n)]


@pytest.mark.parametrize(
    "schema",
    [
        {"items": INTEGER, "minItems": 2, "maxItems": 3},
        {"maxItems": 0},
        {"prefixItems": [STRING, INTEGER], "items": False},
        {"prefixItems": [STRING, INTEGER, STRING], "minItems": 2, "maxItems": 2},
        {"$schema": DRAFT7, "items": [STRING], "additionalItems": INTEGER, "minItems": 3},
        {"contains": STRING},
        {"contains": INTEGER, "minContains": 2, "maxContains": 3, "prefixItems": [STRING]},
        {"contains": INTEGER, "minContains": 0, "maxContains": 1, "maxItems": 3},
        {"allOf": [{"contains": INTEGER}, {"contains": {"enum": [2, "a"]}}]},
        {"not": {"prefixItems": [INTEGER], "items": STRING}},
        {"uniqueItems": True},
        {"uniqueItems": True, "items": INTEGER, "minItems": 2},
        {"uniqueItems": True, "prefixItems": [{"enum": [1, 2]}, {"enum": [1, "a"]}]},
        {"uniqueItems": True, "prefixItems": [STRING], "items": INTEGER},
        {
            "uniqueItems": True,
            "prefixItems": [{"enum": [1, 2]}, {"$ref": "#"}],
            "type": ["array", "string"],
            "items": False,
        },
        {"uniqueItems": True, "contains": {"const": "a"}},
        {"enum": [[1, 1], [1, 2]], "not": {"uniqueItems": True}},
        {"prefixItems": [INTEGER], "contains": STRING, "unevaluatedItems": False},
        {
            "anyOf": [{"prefixItems": [INTEGER]}, {"prefixItems": [True, STRING]}],
            "unevaluatedItems": {"const": 2},
        },
    ],
    ids=dump,
)
def test_exact(schema):
    agrees(schema, *LISTS)


@pytest.mark.parametrize(
    ("schema", "example"),
    [
        ({"uniqueItems": True, "prefixItems": [INTEGER, INTEGER]}, [1, 2]),
        ({"uniqueItems": True, "contains": INTEGER}, ["a", 1]),
        ({"not": {"uniqueItems": True}}, [1, 1]),
        ({"contains": INTEGER, "maxItems": 10**6}, ["a", 1]),
    ],
    ids=dump,
)
def test_narrowed(schema, example):
    grammar, is_valid = exact(schema), judge(schema)
    assert grammar.notes
    assert grammar.matches(dump(example))
    assert all(is_valid(text) for text in map(dump, LISTS) if grammar.matches(text))


@pytest.mark.parametrize(
    "text",
    [
        "[1, 1.0]",
        "[0, -0]",
        "[100, 1e2]",
        "[0.1, 0.10000000000000001]",
        r'["a", "\u0061"]',
        '[{"a": 1, "b": [2]}, {"b":[2.0],"a":1}]',
    ],
)
def test_unique_items_compare_as_values(text):
    assert exact({}).matches(text)
    assert not exact({"uniqueItems": True}).matches(text)


def test_too_few_values_for_unique_items_is_unsatisfiable():
    schema = {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}
    with pytest.raises(GrammarError, match="unsatisfiable"):
        compile_schema(schema)
