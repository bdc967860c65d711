import json
import random

import pytest
from pydantic_core import from_json

from formcast.outputs.partial_json import JsonStream, PartialJson


def partials(*pieces):
    stream = JsonStream()
    deltas = [stream.feed(piece) for piece in pieces]
    return [delta.partial for delta in deltas]


def random_value(chance, depth=3):
    def text():
        return "".join(chance.choices('a "\\\n{]é🌧,:', k=chance.randrange(5)))

    size = chance.randrange(4)
    match chance.randrange(4 if depth else 2):
        case 0:
            return text()
        case 1:
            return chance.choice([True, False, None, 0, -12, 1.5, -2.5e-30, 10**30])
        case 2:
            return [random_value(chance, depth - 1) for _ in range(size)]
    return {text(): random_value(chance, depth - 1) for _ in range(size)}


@pytest.mark.parametrize("ascii_only", [False, True])
def test_each_prefix_reads_as_pydantic_reads_it_however_it_is_cut(ascii_only):
    for seed in range(100):
        chance = random.Random(seed)
        value = [random_value(chance) for _ in range(3)]
        text = json.dumps(value, ensure_ascii=ascii_only, indent=chance.choice([None, 1]))
        cuts = [*sorted(chance.sample(range(1, len(text)), len(text) // 2)), len(text)]
        found = partials(*(text[a:b] for a, b in zip([0, *cuts], cuts, strict=False)))
        assert found[-1] == value
        for cut, partial in zip(cuts, found, strict=True):
            if text[cut - 1] not in ".e-":
                assert partial == from_json(text[:cut], allow_partial="trailing-strings")


def test_a_growing_number_keeps_its_key():
    found = partials('{"kg": ', "-", "12", ".", "75", "e", "+", "1", "}")
    assert [partial.get("kg") for partial in found] == [
        *(None, None, -12, -12),
        *(-12.75, -12.75, -12.75, -127.5, -127.5),
    ]


def test_a_value_may_be_bare_deep_or_huge():
    assert partials("", "4", "2") == [None, 4, 42]
    assert partials('"a', '\\u00e9"') == ["a", "aé"]
    assert len(partials("[" * 5000)[0]) == 1
    assert partials(f"[{'9' * 5000}]") == [[float("inf")]]


def test_what_follows_the_value_is_given_back():
    reader = PartialJson()
    assert (reader.feed('{"a": "}'), reader.done) == ("", False)
    assert (reader.feed('"}, {"b"'), reader.done) == (', {"b"', True)
