import json
import pickle
import random
import unicodedata
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from formcast import Grammar, GrammarError, Matcher, Quote, Vocabulary, grammars
from formcast.outputs import grammar_for
from formcast.outputs.quotes import PLAIN_QUOTE, Unwrapped, has_quotes, quote_spans, with_source
from tests.outputs.helpers import BYTES, END, PLAIN, bounded, random_text, read

TEXT = 'Put Okafor down for 4, at "Chez Léa" on 2025-06-01.'
QUOTED = {"type": "string", "x-quote": True}

# Each entry is one word, so the right stretches of a text made of them are known by construction.
SPACED = ["a", "an", "Ana", "naïve", "e\u0301te\u0301", "x_1", "42", "Ωμέγα", "мир", "हिन्दी"]
ALONE = ['"', "\\", "/", ",", "\x00", "\x1b", "🙂", "👩‍👩‍👧", "👍🏽", "中", "文", "の", "서", "กิ"]
SPACES = [" ", "  ", "\n", "\t", "\r\n", "\u3000"]


class Guest(BaseModel):
    name: Quote
    note: Quote | None = None
    friends: list["Guest"] = []


def dumped(value):
    return json.dumps(value, ensure_ascii=False)


def allowed(output_type, values, text=TEXT):
    grammar = with_source(grammar_for(output_type), text)
    return [value for value in values if grammar.matches(dumped(value))]


def random_source(chance):
    """A text, and the spans of its words."""
    text, spans, word = "", [], ""
    for _ in range(chance.randint(1, 12)):
        before, word = word, chance.choice(chance.choice([SPACED, SPACED[:2], ALONE]))
        if (before in SPACED and word in SPACED) or chance.random() < 0.4:
            text += chance.choice(SPACES)
        spans.append((len(text), len(text) + len(word)))
        text += word
    return text + chance.choice(["", " "]), spans


@pytest.mark.parametrize("seed", range(40))
def test_quotes_are_exactly_the_runs_of_words(seed):
    text, words = random_source(random.Random(seed))
    runs = [(start, end) for start, _ in words for _, end in words if start < end]
    quotes = {text[start:end] for start, end in runs}
    pieces = {text[start:end] for end in range(len(text) + 1) for start in range(end + 1)}
    assert set(allowed(Quote, pieces, text)) == quotes
    plain = with_source(Grammar(PLAIN_QUOTE), text)
    assert set(filter(plain.matches, pieces)) == quotes
    found = [(piece, span) for piece in pieces for span in quote_spans(text, piece)]
    assert sorted(span for piece, span in found if text[slice(*span)] == piece) == runs
    assert {span for _, span in found} == set(runs)

    # Random walks through the masks, under a budget, find what is no piece of the text at all.
    grammar = with_source(grammar_for(bounded(list[Quote], min_length=2)), text)
    for walk in range(3):
        assert set(json.loads(random_text(grammar, seed * 3 + walk)[0])) <= quotes


def test_quotes_are_held_at_every_depth():
    inner = {"name": "Léa", "note": None}
    good = {"name": "Okafor", "friends": [inner]}
    assert allowed(Guest, [good, {**good, "friends": [{"name": "Lea"}]}, {"name": "Oka"}]) == [good]
    value = read(with_source(grammar_for(Guest), TEXT), dumped(good))
    assert value == Guest(**good)
    assert type(value.name) is str


@pytest.mark.parametrize(
    ("output_type", "valid", "invalid"),
    [
        (Quote | None, [None, "4"], ["", "5", " Okafor"]),
        (Quote | int, [5, "4"], ["5"]),
        (Annotated[Quote, Field(pattern=r"^\d+$")], ["4", "06"], ["5", "20", "Put"]),
        (bounded(Quote, min_length=4, max_length=6), ["down", "Okafor"], ["Put", "Okafor down"]),
        (bounded(Quote | None, max_length=3), ["Put", None], ["down", "abc"]),
        (set[Quote], [["4", "for"]], [["4", "4"], ["5"]]),
        (dict[Quote, int], [{"Okafor": 4}], [{"Ana": 4}]),
        ({**QUOTED, "enum": ["Okafor", "Ana", "Oka"]}, ["Okafor"], ["Ana", "Oka", "Put"]),
        ({**QUOTED, "format": "date"}, ["2025-06-01"], ["2025-06-02", "2025"]),
        ({**QUOTED, "not": {"const": "Put"}}, ["down"], ["Put", "up"]),
        ({**QUOTED, "x-quote": False}, ["up"], [4]),
        ({"type": ["string", "null"], "x-quote": True}, [None, "Put"], ["up"]),
        ({"anyOf": [{"type": "string"}, {"type": "null"}], "x-quote": True}, [None, "4"], ["5"]),
        ({"anyOf": [QUOTED, {"const": "n/a"}]}, ["n/a", "Put"], ["up"]),
        ({"oneOf": [QUOTED, {"enum": ["Put", 1]}]}, ["down", 1], ["Put", "up"]),
        (
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "definitions": {"name": {"type": "string"}},
                "$ref": "#/definitions/name",
                "x-quote": True,
            },
            ["Put"],
            ["up"],
        ),
    ],
)
def test_a_quote_beside_other_constraints(output_type, valid, invalid):
    assert allowed(output_type, valid + invalid) == valid


def test_quotes_within_other_grammars():
    def book(name: Quote): ...

    call = '<tool_call>\n{"name": "book", "arguments": {"name": "%s"}}\n</tool_call>'
    for grammar, form in [
        (grammars.tools([book], style="hermes", choice="required"), call),
        (grammars.reasoning(Quote, start="<think>", end="</think>"), '<think>hm</think>"%s"'),
        (("- " + grammars.json_schema(Quote)).repeat(1, separator="\n"), '- "4"\n- "%s"'),
    ]:
        bound = with_source(grammar, TEXT)
        assert bound.reader == grammar.reader
        assert bound.matches(form % "Okafor")
        assert not bound.matches(form % "Ana")


def test_with_no_text_a_quote_is_refused():
    grammar = "name: " + grammars.json_schema(Quote | None)
    for use in (
        lambda: grammar.matches("name: null"),
        lambda: Matcher(grammar, PLAIN),
        lambda: with_source(grammar, None),
        grammar.probe,
    ):
        with pytest.raises(GrammarError, match=r"no text .*to quote from"):
            use()


@pytest.mark.parametrize("text", ["", " \n", "no digits", "\ud800"])
def test_a_text_with_nothing_to_quote(text):
    digits = Annotated[Quote, Field(pattern="^[0-9]+$")]
    assert allowed(digits | None, [None, "", "1"], text) == [None]
    with pytest.raises(GrammarError, match=r"nothing in the text .* Quote \| None"):
        with_source(grammar_for(digits), text)


def test_a_quote_stops_at_a_lone_surrogate():
    assert allowed(Quote, ["a", "b c", "a  b"], "a \ud800 b c") == ["a", "b c"]


@pytest.mark.parametrize(
    "schema", [{"type": "array", "x-quote": True}, {"type": "string", "x-quote": "yes"}]
)
def test_a_misplaced_keyword_is_refused(schema):
    with pytest.raises(GrammarError, match="#/x-quote"):
        grammars.json_schema(schema)


def test_a_grammar_with_quotes_is_a_value_like_any_other():
    grammar = grammar_for(Guest)
    again = pickle.loads(pickle.dumps(grammar))
    assert len({grammar, again, grammar_for(Guest)}) == 1
    assert with_source(again, TEXT) == with_source(grammar, TEXT) != with_source(grammar, "Ana")
    assert has_quotes(grammar)
    plain = grammar_for(list[str])
    assert not has_quotes(plain)
    assert with_source(plain, None) is plain


def test_a_long_text_that_repeats_itself():
    text = "la " * 20_000 + "fin"
    assert allowed(Quote, ["la " * 500 + "fin", "fin la"], text) == ["la " * 500 + "fin"]


def test_many_texts_do_not_evict_the_tables_of_other_grammars():
    vocabulary = Vocabulary([*BYTES, b"<end>"], [END], cache_bytes=8 << 20)
    other = grammars.choice(f"option {n}" for n in range(1000))
    Matcher(other, vocabulary)
    for seed in range(60):
        text = " ".join(map(str, random.Random(seed).sample(range(10**6), 500)))
        Matcher(with_source(grammar_for(Quote), text), vocabulary)
    before = vocabulary.cached_bytes
    Matcher(other, vocabulary)
    assert vocabulary.cached_bytes == before


@pytest.mark.parametrize(
    ("text", "valid", "invalid"),
    [
        ("Take 250mg, EUR480", ["250", "mg", "250mg", "EUR", "480"], ["25", "50mg", "EU"]),
        ("وصل وبالقاهرة لبيروت", ["بيروت", "لبيروت", "القاهرة", "بالقاهرة"], ["بيرو", "روت"]),
        ("גרתי ובירושלים וGoogle", ["ירושלים", "בירושלים", "Google"], ["ירוש", "שלים"]),
        ("በአዲስ አበባ", ["አዲስ አበባ"], ["ዲስ"]),
    ],
)
def test_a_quote_may_leave_out_a_unit_or_a_particle(text, valid, invalid):
    assert allowed(Quote, valid + invalid, text) == valid


@pytest.mark.parametrize(
    ("own", "spelling"),
    [
        ("Harbour Freight\nHoldings", "Harbour Freight Holdings"),
        ("Harbour \t Freight\u00a0Ltd", "Harbour Freight Ltd"),
        ("Northern Manu-\nfacturing", "Northern Manufacturing"),
        ("Manu\u2010 \r\n   facturing", "Manufacturing"),
        ("Manu\u00ad\nfac\u00adturing", "Manufacturing"),
        ("well-\nknown manu-\nfacturer", "well-known manufacturer"),
        ("Ein-\nund Ausgang", "Ein- und Ausgang"),
        ("INV-\n2041", "INV-2041"),
        ("東京\n都", "東京都"),
        (unicodedata.normalize("NFD", "Zoé 서울"), "Zoé 서울"),
    ],
)
def test_an_unwrapped_spelling_leads_back_to_the_texts_own(own, spelling):
    text = f"To {own}, today"
    assert allowed(Quote, [own, spelling], Unwrapped(text)) == [own, spelling]
    assert allowed(Quote, [own, spelling], text) == [own]
    for quote in (own, spelling):
        assert [text[start:end] for start, end in quote_spans(text, quote)] == [own]


@pytest.mark.parametrize(
    ("text", "quote"),
    [
        ("pages 10-\n20", "1020"),
        ("Harbour\nFreight", "HarbourFreight"),
        ("well-known", "wellknown"),
        ("Manu-\nfacturing", "Manu facturing"),
        ("Manu-\nfacturing", "Manufact"),
        ("Okafor", "Oka"),
        ("Okafor", "okafor"),
    ],
)
def test_unwrapping_allows_no_other_change(text, quote):
    assert allowed(Quote, [quote], Unwrapped(text)) == []
    assert list(quote_spans(text, quote)) == []


@pytest.mark.parametrize("seed", range(25))
def test_whatever_the_masks_allow_in_an_unwrapped_text_has_a_span(seed):
    chance = random.Random(seed)
    words = ["ab", "ab", "e\u0301", "x\u00ady", "4", "中", "-", '"', "لبيت"]
    gaps = ["", " ", "\n", "  ", "-\n", "\u2010\r\n ", "\u00ad\n", "-"]
    text = "".join(chance.choice(words) + chance.choice(gaps) for _ in range(10))
    grammar = with_source(grammar_for(bounded(list[Quote], min_length=6)), Unwrapped(text))
    for walk in range(3):
        for quote in json.loads(random_text(grammar, seed * 3 + walk)[0]):
            assert list(quote_spans(text, quote)), (text, quote)


def test_a_long_wrapped_text_that_repeats_itself():
    chance = random.Random(0)
    text = "".join(chance.choice(["lala ", "lala\n", "la-\nla "]) for _ in range(3000)) + "fin"
    quote = "lala " * 50 + "fin"
    assert allowed(Quote, [quote, "fin lala"], Unwrapped(text)) == [quote]
    assert [end for _, end in quote_spans(text, quote)] == [len(text)]


def test_loose_spans_ignore_case_and_word_edges():
    text = "STRASSE 4, Hauptstraße\n4"
    assert list(quote_spans(text, " Straße 4 ", loose=True)) == [(0, 9), (16, 24)]
    assert list(quote_spans(text, " ", loose=True)) == []
