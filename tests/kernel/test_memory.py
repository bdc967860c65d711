"""Per-object memory: no key twice, by value, and no prefix whose keys are all used."""

import json
from itertools import permutations

import pytest

from formcast import Grammar, grammars
from formcast.ir.nodes import Concat, Members
from tests.kernel.support import BYTES, allowed_texts, matcher_after, vocabulary_of
from tests.kernel.twin import json_meaning

VOCABULARY = vocabulary_of([*BYTES, b'"a', b'a"', b'aa","aa', b'aa","ab"', b'","'])
ANY_JSON = grammars.regex(r"[^|]+").root
UNIQUE = Grammar(Members(free=((ANY_JSON, b""),), separator=b"|", json_keys=True))
VALUES = [
    *["1", "1.0", "1.00", "10", "1.5", "1.50", "-1", "0", "-0", "-0.0", "0.01", "true", "null"],
    *['"1"', '"a/é"', '"\\u0061\\/\\u00E9"', '"a/\\u00e9"'],
    *['"🌧"', '"\\ud83c\\uDF27"', '"\\n"', '"\\u000a"'],
    *["[]", "[ ]", "{}", "[1,2]", "[ 1.0 , 2 ]", "[2,1]", "[[1],2]", "[true]", "[1]"],
    *['{"a":1,"b":[]}', '{ "b" : [ ] , "\\u0061" : 1.0 }', '{"a":1}', '{"a":[],"b":1}'],
]  # fmt: skip


def test_json_keys_compare_as_values():
    for first, second in permutations(VALUES, 2):
        differ = json_meaning(first) != json_meaning(second)
        assert UNIQUE.matches(f"{first}|{second}") == differ, (first, second)


def after(grammar, text, **options):
    pieces = [bytes([byte]) for byte in text.encode()]
    return allowed_texts(matcher_after(grammar, VOCABULARY, *pieces, **options), VOCABULARY)


def pairs(**keywords):
    items = {"type": "string", "pattern": "^[ab]{2}$"}
    schema = {"type": "array", "items": items, "uniqueItems": True, **keywords}
    return grammars.json_schema(schema, whitespace="compact")


def test_a_prefix_dies_with_its_last_unused_key():
    assert after(pairs(), '["aa","ab",') == {b'"'}
    assert after(pairs(), '["aa","ab","') == {b"b"}
    assert after(pairs(), '["aa","ab","ba","bb"') == {b"]"}


def test_a_token_cannot_repeat_a_key_within_itself():
    assert after(pairs(), '["') == {b"a", b"b", b'aa","ab"'}


def test_a_minimum_counts_only_distinct_keys():
    assert sorted(json.loads(pairs(minItems=4).probe().completion)) == ["aa", "ab", "ba", "bb"]
    keys = grammars.regex("[ab]").root
    assert Grammar(Members(free=((keys, b""),), min=3)).is_empty()


@pytest.mark.parametrize(
    ("text", "valid"), [("a(a,b),b(a)", True), ("a(b,b)", False), ("a(),a()", False)]
)
def test_each_level_has_its_own_memory(text, valid):
    key = grammars.regex("[ab]").root
    inner = Concat((b"(", Members(free=((key, b""),), separator=b","), b")"))
    assert Grammar(Members(free=((key, inner),), separator=b",")).matches(text) == valid
