import datetime
import json
import random

import pytest

from formcast.schema import compile_schema
from tests.schema.oracle import DRAFT4, agrees, dump, exact, judge, walk

EXAMPLES = {
    "date": (
        ["2024-02-29", "2000-02-29", "0001-01-01"],
        ["1900-02-29", "0000-01-01", "2024-04-31"],
    ),
    "time": (["23:59:59Z", "08:00:00.25-07:30"], ["23:59:60Z", "24:00:00Z", "08:00:00"]),
    "date-time": (["2024-02-29T00:00:00+01:00"], ["2023-02-29T00:00:00Z", "2024-01-01"]),
    "duration": (["P1Y2M3DT4H5M6S", "PT5M", "P3W"], ["P", "PT", "P1H", "P1W2D"]),
    "email": (["ada+tag@mail.example", '"a b"@[10.0.0.1]'], ["ada", "a..b@example.org", "a@"]),
    "hostname": (["localhost", "a-1.example.org"], ["-a.org", "a" * 64, "a." * 130 + "a", "a_b"]),
    "ipv4": (["0.0.0.0", "255.10.1.199"], ["256.1.1.1", "01.1.1.1", "1.1.1"]),
    "ipv6": (["::", "fe80::1:2", "::ffff:10.0.0.1", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3"]),
    "uri": (["https://u@example.org:8/a%20b?q#f", "urn:a:b", "x://[::1]"], ["/a", "a:b c", "a:%"]),
    "uri-reference": (["", "../a?b", "//host", "a:b"], ["1:b", "a b", "#a#b"]),
    "uuid": (["123e4567-E89B-12d3-a456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
    "json-pointer": (["", "/a~0/~1", '/"'], ["a", "/~2"]),
    "relative-json-pointer": (["0", "12/a", "1#"], ["", "01", "/a"]),
    "idn-email": (["a@example.org"], ["a"]),
    "idn-hostname": (["my-host.example"], ["-a", "ab--c"]),
    "iri": (["https://example.org/a"], ["/a"]),
    "iri-reference": (["/a"], ["\\"]),
    "uri-template": (["/users/{id}{?page,size}"], ["/{id"]),
    "regex": ([r"^[a-z0-9_-]+(\.json|x)?$"], ["(", "[z-a]", "*"]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_formats(name):
    schema = {"type": "string", "format": name}
    grammar, is_valid, rng = compile_schema(schema), judge(schema), random.Random(name)
    good, bad = EXAMPLES[name]
    assert [text for text in good + bad if grammar.matches(dump(text))] == good
    for _ in range(60):
        text = walk(grammar, rng, favoured=rng.choice([b"", b"0129:", b"ax@/[]{}"]))
        assert text is None or is_valid(text), text


def test_dates_are_those_of_the_calendar():
    grammar = compile_schema({"type": "string", "format": "date"})
    for year in (1600, 1900, 2023, 2024, 2100):
        days = [(month, day) for month in range(14) for day in range(33)]
        found = [(m, d) for m, d in days if grammar.matches(f'"{year}-{m:02}-{d:02}"')]
        first, last = datetime.date(year, 1, 1), datetime.date(year, 12, 31)
        real = map(datetime.date.fromordinal, range(first.toordinal(), last.toordinal() + 1))
        assert found == [(date.month, date.day) for date in real]


def test_subsets_of_formats_are_noted_where_they_stand():
    grammar = compile_schema({"properties": {"a/b": {"format": "iri"}, "c": {"format": "date"}}})
    assert [note.pointer for note in grammar.notes] == ["#/properties/a~1b"]


def test_a_negated_format_leaves_out_all_that_a_validator_might_accept():
    grammar = exact({"type": "string", "not": {"format": "email"}})
    assert grammar.matches('"nobody"')
    assert not grammar.matches('"a b@c"')
    assert grammar.notes


def test_formats_that_cannot_be_confused_make_an_exact_one_of():
    schema = {"type": "string", "oneOf": [{"format": "date"}, {"format": "date-time"}]}
    agrees(schema, "2024-01-01", "2024-01-01T00:00:00Z", "2024")


def test_a_format_that_the_draft_lacks_is_never_assumed_to_fail():
    grammar = exact({"$schema": DRAFT4, "not": {"type": "string", "format": "uuid"}})
    assert grammar.matches("1")
    assert not grammar.matches('"no uuid"')


def test_an_unknown_format_is_an_annotation():
    agrees({"type": "string", "format": "colour"}, "anything", 1)


def test_lengths_count_code_points_in_any_spelling():
    grammar = compile_schema({"type": "string", "minLength": 2, "maxLength": 2})
    for text in ("🌧é", '"\\', "\n\x00"):
        assert grammar.matches(json.dumps(text))
        assert grammar.matches(dump(text))
    assert not any(map(grammar.matches, [json.dumps("🌧"), dump("🌧🌧🌧")]))


@pytest.mark.parametrize("text", [r'"\ud83c"', r'"\udf27a"', r'"\x41"', '"\n"', r'"\u12"', '"\\"'])
def test_ill_formed_strings_never_match(text):
    assert not compile_schema({"type": "string"}).matches(text)


def test_patterns_search_the_decoded_string():
    agrees({"pattern": '^a"|\\\\\n'}, 'a"b', "x\\\ny", "a", "\\n", 'ba"')


def test_pattern_length_and_format_hold_together():
    schema = {"type": "string", "format": "ipv4", "pattern": "^(?!0)", "maxLength": 8}
    agrees(schema, "1.2.3.4", "10.2.3.4", "10.20.3.4", "0.2.3.4", "1.2.3")


def test_an_escape_does_not_get_round_a_negation():
    grammar = exact({"type": "string", "not": {"anyOf": [{"const": "a"}, {"pattern": "/"}]}})
    assert grammar.matches('"b"')
    assert not any(map(grammar.matches, ['"a"', r'"\u0061"', r'"\/"']))
