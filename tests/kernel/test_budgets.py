"""Budgets are counted in tokens: what a matcher asks for, and what it allows near the end."""

import json
import re
from random import Random

import pytest

from formcast import BudgetError, Matcher, Vocabulary, grammars
from tests.kernel.support import BYTES, allowed, allowed_texts, vocabulary_of

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


@pytest.fixture(scope="module")
def vocabulary(smol_tokenizer):
    return Vocabulary.from_tokenizer(smol_tokenizer)


def unique(items, least, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, "minItems": least, **keywords}


def grammar_of(spec):
    return grammars.regex(spec) if isinstance(spec, str) else grammars.json_schema(spec)


def tokens_asked_for(grammar, vocabulary):
    with pytest.raises(BudgetError) as refusal:
        Matcher(grammar, vocabulary, 0)
    return int(re.search(r"takes (\d+) tokens", str(refusal.value))[1])


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (r"x( [a-z]{3}){20}", "x" + " the" * 20),
        (r"([A-Z][a-z]{2,12}( [a-z]{2,12}){5,15}\. ?){3}", ("The" + " of" * 5 + ".") * 3),
        (r"\w{5,9}( \w{7}){6}", "Hello" + " because" * 6),
        (r"(qzxjkv|international development ){6}", "international development " * 6),
        (
            {"type": "array", "minItems": 10, "items": {"enum": ["xqzj", "information"]}},
            json.dumps(["information"] * 10, separators=",:"),
        ),
        (unique(unique(INTEGER, 3), 3), "[[0,1,2],[0,1,3],[0,2,1]]"),
    ],
    ids=range(6),
)
def test_no_more_is_asked_for_than_a_known_text_takes(spec, text, smol_tokenizer, vocabulary):
    grammar = grammar_of(spec)
    assert grammar.matches(text)
    assert tokens_asked_for(grammar, vocabulary) <= len(smol_tokenizer.encode(text))


def test_a_plan_may_start_with_a_token_that_leaves_more_to_write():
    words = vocabulary_of([*BYTES, b"international", b" trade"])
    matcher = Matcher(grammars.choice(["qzxj", "international trade"]), words, max_tokens=2)
    assert allowed_texts(matcher, words) == {b"international"}


@pytest.mark.parametrize(
    "schema",
    [
        unique(unique(INTEGER, 3, maxItems=3), 3, maxItems=3),
        unique({"type": "object", "minProperties": 2}, 2),
        unique(unique(TEXT, 2), 2),
        unique({}, 3),
        unique(TEXT, 19),
        unique({"enum": ["information", "xqzj", "red", "blue"]}, 4),
        {"type": "object", "additionalProperties": TEXT | {"minLength": 5}, "minProperties": 2},
    ],
    ids=range(7),
)
def test_the_budget_asked_for_is_enough_for_any_walk(schema, vocabulary):
    grammar, random = grammar_of(schema), Random(0)
    least = tokens_asked_for(grammar, vocabulary)
    for budget in (least, least + 5):
        matcher, taken = Matcher(grammar, vocabulary, budget), []
        while options := allowed(matcher, vocabulary) - set(vocabulary.eos_ids):
            taken.append(random.choice([*options]))
            matcher.accept(taken[-1])
        assert len(taken) <= budget
        assert grammar.matches(b"".join(vocabulary.tokens[token] for token in taken).decode())


@pytest.mark.parametrize(
    "value",
    [
        {"tags": ["red", "green", "blue"], "note": "Leave it at the door"},
        {"note": "", "tags": ["a", "b", "c"]},
        {"size": 12, "tags": ["première", "b", "the third", "d"], "note": "ok", "extra": {"a": 1}},
    ],
)
def test_a_text_fits_a_budget_that_just_holds_it(value, smol_tokenizer, vocabulary):
    fields = {"tags": unique(TEXT, 3), "size": INTEGER, "note": TEXT, "extra": {"type": "object"}}
    schema = {"type": "object", "properties": fields, "required": ["tags", "note"]}
    tokens = smol_tokenizer.encode(json.dumps(value, ensure_ascii=False))
    matcher = Matcher(grammars.json_schema(schema, key_order="any"), vocabulary, len(tokens))
    for token in tokens:
        assert token in allowed(matcher, vocabulary)
        matcher.accept(token)
    assert matcher.can_end


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (TEXT | {"minLength": 6}, '"a'),
        (TEXT | {"minLength": 40, "maxLength": 44}, '"'),
        (TEXT | {"maxLength": 3}, '"'),
        ({"type": "object", "additionalProperties": INTEGER, "minProperties": 2}, '{"the":1,"'),
        (unique(TEXT, 3), '["a","the'),
        (r"[^<]*</answer>", "a"),
        (r"(.{0,9})*;", "a"),
    ],
    ids=range(7),
)
def test_a_tight_mask_holds_the_tokens_that_are_taken_one_by_one(
    spec, text, smol_tokenizer, vocabulary
):
    grammar, tokens, sizes = grammar_of(spec), smol_tokenizer.encode(text), []
    for room in range(1, 9):
        try:
            matcher = Matcher(grammar, vocabulary, len(tokens) + room)
        except BudgetError:
            continue
        if all(matcher.allows(token) and not matcher.accept(token) for token in tokens):
            mask = allowed(matcher, vocabulary)
            assert mask == set(filter(matcher.allows, range(len(vocabulary)))), room
            sizes.append(len(mask))
    assert sizes[0] < sizes[-1]
