import json
import random
import re
from fractions import Fraction

import pytest

from formcast import Grammar, GrammarError
from formcast.schema import compile_schema, digits
from tests.schema.oracle import DRAFT4, agrees, exact, judge, walk


def test_ranges_of_digits_hold_exactly_their_numbers():
    rng = random.Random(0)
    ends = [0, 1, 9, 10, 99, 100, 101, 110, 200, 250, 999, 1000, 1005, 1100]
    for _ in range(150):
        low, high = sorted(rng.choice([rng.choice(ends), rng.randrange(1200)]) for _ in "ab")
        whole, split = Grammar(digits.integers(low, high)), Grammar(digits.decimals(low, high, 3))
        for n in {*ends, low, high, max(low - 1, 0), high + 1, *rng.sample(range(1200), 20)}:
            inside, text = low <= n <= high, f"{n // 1000}.{n % 1000:03}"
            assert whole.matches(str(n)) == inside, (low, high, n)
            assert not whole.matches(f"0{n}")
            for spelling in (text, re.sub("0$", "", text), re.sub("00$", "", text)):
                assert split.matches(spelling) == inside, (low, high, spelling)
            assert not split.matches(text[:-3])


@pytest.mark.parametrize(
    "bounds",
    [
        {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"exclusiveMinimum": 0.1, "maximum": 0.3},
        {"minimum": -2.5, "exclusiveMaximum": -0.0},
        {"minimum": 1e-40, "maximum": 1e-30},
        {"minimum": 2**53 + 1, "maximum": 2**53 + 9},
        {"exclusiveMinimum": 1e22, "maximum": 1e23},
        {"minimum": 1e300},
        {"minimum": -1.7976931348623157e308, "maximum": 1.7976931348623157e308},
        {"multipleOf": 0.07, "minimum": -1, "exclusiveMaximum": 70},
        {"multipleOf": 1e-8},
        {"multipleOf": 1500, "not": {"multipleOf": 9}},
        {"not": {"type": "integer"}},
        {"not": {"enum": [0, 0.1, 1]}, "minimum": 0, "maximum": 1},
    ],
    ids=json.dumps,
)
def test_numbers_are_in_range_after_parsing(bounds):
    schema = {"type": "number"} | bounds
    grammar, is_valid, rng = exact(schema), judge(schema), random.Random(1)
    for favoured in (b"0", b"9", b"0123456789e") * 20:
        text = walk(grammar, rng, favoured=favoured * 30, wander=2000)
        assert is_valid(text), text
        assert abs(json.loads(text)) < float("inf")


@pytest.mark.parametrize("bounds", [{}, {"minimum": 0}, {"maximum": 1e90}, {"multipleOf": 2}])
@pytest.mark.parametrize("kind", ["integer", "number"])
def test_a_long_whole_number_is_not_cut(kind, bounds):
    grammar = exact({"type": kind} | bounds)
    assert grammar.matches("9400111899223197428490")
    assert grammar.matches(str(2**256))


def test_a_decimal_that_rounds_onto_an_open_bound_is_refused():
    grammar = exact({"type": "number", "exclusiveMaximum": 1})
    assert grammar.matches("0.9999999999999999")
    assert not grammar.matches("0.99999999999999999")


def test_multiples_are_decimal():
    grammar = exact({"type": "number", "multipleOf": 0.01})
    assert all(map(grammar.matches, ["19.99", "0.070", "-3", "1.1"]))
    assert not grammar.matches("19.991")


@pytest.mark.parametrize("step", [3, 7, 40, 1000, 0.25, 1.5, 0.003])
def test_multiples_agree_with_arithmetic(step):
    grammar = exact({"type": "number", "multipleOf": step})
    for text in [
        f"{n / scale:.{places}f}"
        for n in range(-30, 130)
        for scale, places in ((0.01, 0), (1, 0), (4, 2), (1000, 4))
    ]:
        assert grammar.matches(text) == (Fraction(text) % Fraction(str(step)) == 0), text


def test_a_step_of_many_digits_is_narrowed_and_noted():
    grammar = exact({"type": "integer", "multipleOf": 1_048_576, "minimum": 1})
    assert grammar.matches(str(3 * 1_048_576))
    assert not grammar.matches("0")
    assert not grammar.matches("1048577")
    assert "multiples nearest 0" in grammar.notes[0].message
    assert not exact(
        {"type": "integer", "multipleOf": 1_048_576, "minimum": 0, "maximum": 10**8}
    ).notes


def test_draft_4_marks_bounds_as_exclusive():
    schema = {"$schema": DRAFT4, "minimum": 1, "exclusiveMinimum": True, "maximum": 3}
    agrees(schema, 1, 1.5, 3, 3.5)


def test_ranges_take_the_exponents_that_printers_write():
    agrees({"type": "number", "minimum": 0, "maximum": 1}, 1e-05, 2.5e-30, -1e-05, 1e22)


@pytest.mark.parametrize(
    ("low", "high"),
    [(0, 5e-4), (1e-5, 5e-5), (2.5e-5, 0.1), (1e-3, 1e3), (9.5, 10), (-3e-2, -2e-3)],
)
@pytest.mark.parametrize(
    "keywords", [("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")]
)
def test_exponents_reach_the_bounds_exactly(low, high, keywords):
    schema = {"type": "number", **dict(zip(keywords, (low, high), strict=True))}
    grammar, is_valid = exact(schema), judge(schema)
    for mantissa in (
        "1",
        "1.0",
        "1.01",
        "2",
        "2.49",
        "2.5",
        "3",
        "5",
        "5.00",
        "5.01",
        "9.5",
        "9.99",
    ):
        for text in (f"{sign}{mantissa}e{power}" for sign in ("", "-") for power in range(-7, 5)):
            assert grammar.matches(text) == is_valid(text), text


def test_a_float_constant_may_be_written_as_python_does():
    grammar = compile_schema({"enum": [1.0, 1.5, 1e-05, 2]}, whitespace="spaced")
    assert all(map(grammar.matches, ["1", "1.0", "1e-05", "0.00001", "2"]))
    assert not grammar.matches("2.0")


def test_digits_are_bounded():
    grammar = compile_schema({"type": "number"})
    assert all(map(grammar.matches, [str(2**64), "0.00012345678901234567", "-1.5E+10"]))
    assert not any(map(grammar.matches, ["1" * 101, "0." + "1" * 21, "1e999", "01", "1.", "+1"]))


def test_integers_are_written_bare():
    for schema in ({"type": "integer"}, {"enum": [1, "a"]}):
        grammar = compile_schema(schema)
        assert grammar.matches("1")
        assert not grammar.matches("1.0")


def test_constants_compare_as_numbers_and_apart_from_booleans():
    agrees({"enum": [1, 2.0, 1e-7, [0]]}, 1, 1.0, 2, 1e-7, True, [0], [False], 3)


def test_a_large_float_constant_is_judged_as_it_is_written():
    schema = {"enum": [1e23, 1e22], "multipleOf": 10}
    agrees(schema, int(1e23), int(1e22))


def test_a_range_with_no_multiple_is_unsatisfiable():
    with pytest.raises(GrammarError, match="unsatisfiable: no number"):
        compile_schema({"type": "integer", "minimum": 15, "maximum": 20, "multipleOf": 7})


@pytest.mark.parametrize(
    ("step", "kept", "rounded"),
    [
        (3, ["9007199254740999", "3.000000000000000000"], "9007199254740999.0"),
        (10, ["90071992547409990", "10.0"], "90071992547409990.0"),
        (0.07, ["7000000000000.07"], "7000000000000000.07"),
        (3e-20, ["0.00000000000000000006"], "0.30000000000000000003"),
    ],
)
def test_a_multiple_stays_one_when_it_is_parsed(step, kept, rounded):
    grammar = compile_schema({"type": "number", "multipleOf": step})
    assert all(map(grammar.matches, kept))
    assert not grammar.matches(rounded)
