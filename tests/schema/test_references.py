import pytest

from formcast import GrammarError
from formcast.schema import compile_schema
from tests.schema.oracle import DRAFT4, DRAFT7, DRAFT2019, agrees, exact

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def test_recursion():
    tree = {"type": "array", "items": {"anyOf": [INTEGER, {"$ref": "#"}]}}
    agrees(tree, [], [1, [[2]], []], [[["a"]]], 1)


def test_recursion_under_negation_and_intersection():
    odd = {"type": "object", "properties": {"next": {"not": {"$ref": "#/$defs/odd"}}}}
    chain = {"properties": {"next": {"$ref": "#/$defs/chain"}}, "maxProperties": 1}
    schema = {
        "$defs": {"odd": odd, "chain": chain},
        "allOf": [{"$ref": f"#/$defs/{n}"} for n in ("odd", "chain")],
    }
    values = [{}]
    for _ in range(5):
        values.append({"next": values[-1]})
    agrees(schema, *values)


def test_pointers_are_unescaped():
    schema = {
        "$defs": {"a/b~c d": {"allOf": [INTEGER]}},
        "items": {"$ref": "#/$defs/a~1b~0c%20d/allOf/0"},
    }
    agrees(schema, [1], ["a"])


@pytest.mark.parametrize(("draft", "limited"), [(DRAFT7, False), (DRAFT2019, True)])
def test_siblings_of_ref_count_from_2019(draft, limited):
    schema = {
        "$schema": draft,
        "definitions": {"n": INTEGER},
        "items": {"$ref": "#/definitions/n", "maximum": 1},
    }
    assert exact(schema).matches("[2]") != limited


def test_ids_and_anchors():
    inner = {
        "$id": "parts/inner",
        "$defs": {"x": INTEGER | {"$anchor": "count"}},
        "$ref": "#/$defs/x",
    }
    schema = {
        "$id": "https://example.org/root",
        "$defs": {"inner": inner, "x": STRING},
        "prefixItems": [
            {"$ref": "parts/inner"},
            {"$ref": "parts/inner#count"},
            {"$ref": "#/$defs/inner"},
        ],
    }
    agrees(schema, [1, 2, 3], ["a"], [1, "a"], [1, 2, "a"])


def test_draft_4_anchors():
    schema = {
        "$schema": DRAFT4,
        "definitions": {"n": INTEGER | {"id": "#n"}},
        "items": {"$ref": "#n"},
    }
    agrees(schema, [1], ["a"])


def test_a_dynamic_ref_follows_the_way_it_was_reached():
    generic = {"$defs": {"item": {"$dynamicAnchor": "item"}}, "items": {"$dynamicRef": "#item"}}
    resources = {"https://example.org/list": generic | {"$id": "https://example.org/list"}}
    for name, item in (("numbers", INTEGER), ("words", STRING)):
        uri = f"https://example.org/{name}"
        resources[uri] = {
            "$id": uri,
            "$defs": {"item": item | {"$dynamicAnchor": "item"}},
            "$ref": "list",
        }
    schema = {"prefixItems": [{"$ref": uri} for uri in resources]}
    agrees(schema, [[None], [1], ["a"]], [[], ["a"]], [[], [], [1]], resources=resources)


def test_a_recursive_ref_goes_to_the_outermost_anchor():
    tree = {"$id": "tree", "$recursiveAnchor": True, "items": {"$recursiveRef": "#"}}
    schema = {"$schema": DRAFT2019, "$id": "https://example.org/short", "$recursiveAnchor": True}
    grammar = exact(schema | {"$defs": {"tree": tree}, "$ref": "tree", "maxItems": 1})
    assert grammar.matches("[[[]]]")
    assert not grammar.matches("[[[], []]]")


def test_another_document_is_never_fetched():
    schema = {"properties": {"a": {"$ref": "https://example.org/a.json#/b"}}}
    with pytest.raises(
        GrammarError, match=r"#/properties/a/\$ref: .* nothing is fetched.*resources="
    ):
        compile_schema(schema)
    grammar = compile_schema(schema, resources={"https://example.org/a.json": {"b": INTEGER}})
    assert grammar.matches('{"a": 1}')
    assert not grammar.matches('{"a": ""}')


def test_a_dict_that_contains_itself_is_recursive():
    schema = {"type": "array"}
    schema["items"] = schema
    assert compile_schema(schema).matches("[[], [[]]]")
