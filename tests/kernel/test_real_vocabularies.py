"""Masks on real vocabularies, where slices and neighbouring states come into play."""

from contextlib import suppress
from random import Random

import pytest
import regex

from formcast import BudgetError, Matcher, TokenRejected, Vocabulary, grammars
from tests.kernel.support import allowed

WIDE_PATTERNS = [
    r'[^"\\]*"',
    r'[^"]{0,5}",',
    r'[^"]{3,30}"\s*\}',
    r'[^"]{140,150}"',
    r".{2}",
    r"[-.]{1,2}[=*]|[ .-]{3}",
    r"[^a]{0,3}|[^b]*;|the|a\.",
    r"[a-z ]{0,12}[a-z.]*",
    r"[a-z ]{0,40}\.",
    r".*(ing|ed)\b.*\n",
    r"\S+@\S+\.[a-z]{2,6}",
    r"[A-Za-z0-9]{8}-[A-Za-z0-9]{4}",
    r"(\w+ ?){1,9}!",
    r"[^\u4e00-\u9fff]+。",
]
TEXT = {"type": "string"}
SCHEMAS = [
    {"type": "object", "properties": {"name": TEXT, "nam": TEXT, "": TEXT, "$": {"enum": [1, 2]}}},
    {"type": "object", "additionalProperties": {"const": ""}, "minProperties": 3},
    {"type": "object", "patternProperties": {"[0-9a-f]{3}": TEXT}, "properties": {"a": TEXT}},
    {"type": "object", "propertyNames": {"pattern": "^[.,:]?$"}, "additionalProperties": TEXT},
    {"type": "array", "items": TEXT | {"maxLength": 1}, "uniqueItems": True},
    {"type": "array", "items": TEXT, "uniqueItems": True, "minItems": 2},
    {
        "type": "array",
        "items": {"type": "integer", "maximum": 3, "minimum": 0},
        "uniqueItems": True,
    },
    {"type": "array", "items": {"type": "array", "items": TEXT}, "uniqueItems": True},
    {"type": "array", "items": TEXT | {"pattern": "e.*[0-9]", "maxLength": 40}},
    {"type": "array", "items": TEXT | {"minLength": 2, "maxLength": 28, "not": {"const": "the"}}},
    {"type": "array", "items": {"type": "number", "multipleOf": 0.07, "maximum": 100}},
]


@pytest.fixture(scope="module")
def vocabulary(smol_tokenizer):
    return Vocabulary.from_tokenizer(smol_tokenizer)


def walk(matcher, vocabulary, seed, steps):
    """Yields each mask and the text before it. Leans to punctuation, to get somewhere."""
    random, text = Random(seed), b""
    for _ in range(steps):
        mask = allowed(matcher, vocabulary)
        yield mask, text
        options = sorted(mask - set(vocabulary.eos_ids))
        if not options:
            return
        marks = [t for t in options if not vocabulary.tokens[t].strip(b'",:[{')]
        token = random.choice(marks if marks and random.random() < 0.6 else options)
        matcher.accept(token)
        text += vocabulary.tokens[token]


def one_by_one(matcher, vocabulary):
    return set(filter(matcher.allows, range(len(vocabulary))))


@pytest.mark.parametrize("pattern", WIDE_PATTERNS)
def test_a_regex_mask_holds_the_tokens_that_read_one_by_one(pattern, vocabulary):
    matcher = Matcher(grammars.regex(pattern) + grammars.regex(r"[a-z]*;"), vocabulary)
    for mask, text in walk(matcher, vocabulary, pattern, 8):
        assert mask == one_by_one(matcher, vocabulary), text


@pytest.mark.parametrize("pattern", [p for p in WIDE_PATTERNS if "\\w" not in p and "\\b" not in p])
def test_a_regex_mask_agrees_with_partial_matching(pattern, vocabulary):
    compiled = regex.compile(pattern)
    special = set(vocabulary.special_ids)
    words = {
        i: t.decode() for i, t in enumerate(vocabulary.tokens) if t.isascii() and i not in special
    }
    words = {i: word for i, word in words.items() if word and word.isprintable()}
    for mask, text in walk(Matcher(grammars.regex(pattern), vocabulary), vocabulary, pattern, 3):
        if text.isascii():
            head = text.decode()
            fitting = {i for i, w in words.items() if compiled.fullmatch(head + w, partial=True)}
            assert mask & words.keys() == fitting, text


@pytest.mark.parametrize("budget", [None, 12])
@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_a_schema_mask_holds_the_tokens_that_read_one_by_one(schema, budget, vocabulary):
    matcher = Matcher(grammars.json_schema(schema, extra_keys=True), vocabulary, budget)
    for mask, text in walk(matcher, vocabulary, str(schema), 10):
        assert mask == one_by_one(matcher, vocabulary), text


@pytest.mark.parametrize("pattern", ["[a-f0-9]{32}|[a-f0-9]{40}$", r"10\.[0-9]{4,9}[a-z/.]+"])
def test_every_budget_s_mask_holds_in_a_pattern_with_a_length(pattern, smol_tokenizer):
    grammar = grammars.json_schema(TEXT | {"pattern": pattern, "maxLength": 100})
    vocabulary = Vocabulary.from_tokenizer(smol_tokenizer)
    for text in ('"', '"6', '"x10.48'):
        tokens = smol_tokenizer.encode(text)
        for room in range(1, 36):
            with suppress(BudgetError, TokenRejected):
                matcher = Matcher(grammar, vocabulary, len(tokens) + room)
                for token in tokens:
                    matcher.accept(token)
                assert allowed(matcher, vocabulary) == one_by_one(matcher, vocabulary)


def test_a_long_least_length_leaves_the_budget_to_the_model(smol_tokenizer, vocabulary):
    text = '"' + "The quarterly revenue increased considerably. " * 9 + '"'
    tokens = smol_tokenizer.encode(text)
    matcher = Matcher(grammars.json_schema(TEXT | {"minLength": 400}), vocabulary, len(tokens) + 4)
    for token in tokens:
        matcher.accept(token)
    assert matcher.can_end


@pytest.mark.parametrize("order", ["declared", "any"])
def test_keys_read_in_whole_tokens_are_told_apart(order, smol_tokenizer, vocabulary):
    names = ["configuration", "configurations", "config", "international_configuration"]
    schema = {"properties": dict.fromkeys(names, TEXT), "additionalProperties": {"type": "null"}}
    random = Random(order)
    for number in range(200):
        # Tables are shared by equal grammars, and only a state's first tokens are read whole.
        spec = schema | {"maxProperties": 9 + number}
        grammar = grammars.json_schema(spec, key_order=order)
        keys = random.choices([*names, "configure", "international", "internationally"], k=3)
        values = ['""' if (key in names) == (random.random() < 0.9) else "null" for key in keys]
        text = "{" + ", ".join(map('"{}": {}'.format, keys, values)) + "}"
        matcher = Matcher(grammar, vocabulary)
        with suppress(TokenRejected):
            for token in smol_tokenizer.encode(text):
                matcher.accept(token)
        assert matcher.can_end == grammar.matches(text), text
