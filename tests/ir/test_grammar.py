import pickle
from functools import reduce

import pytest

from formcast import Grammar, GrammarError, grammars
from formcast.ir import Note
from formcast.ir.nodes import NOTHING, Choice, Concat, Rule

DIGIT = grammars.regex("[0-9]")


@pytest.mark.parametrize(
    ("grammar", "valid", "invalid"),
    [
        ("<" + DIGIT + ">", ["<1>"], ["<>", "1"]),
        ("none" | DIGIT, ["none", "7"], ["", "none7"]),
        (DIGIT.optional(), ["", "1"], ["12"]),
        (DIGIT.repeat(2, 3), ["12", "123"], ["1", "1234"]),
        (DIGIT.repeat(separator=", "), ["", "1", "1, 2"], ["1, ", ", 1", "12"]),
        (DIGIT.repeat(2, 2, DIGIT | "-"), ["1-2", "132"], ["1", "1-2-3"]),
        (DIGIT.repeat(0, 1, ","), ["", "1"], ["1,2"]),
        (DIGIT.repeat(0, 0, ","), [""], ["1"]),
    ],
)
def test_combinators(grammar, valid, invalid):
    assert all(map(grammar.matches, valid))
    assert not any(map(grammar.matches, [*invalid, "\ud800"]))


@pytest.mark.parametrize(
    "build",
    [
        lambda: DIGIT + 1,
        lambda: DIGIT | "\ud800",
        lambda: DIGIT.repeat(3, 2),
        lambda: DIGIT.repeat(","),
    ],
)
def test_a_bad_combination_is_refused(build):
    with pytest.raises(GrammarError):
        build()


def test_notes_carry_over_once():
    narrowed = Grammar(b"a", (Note("#/a", "narrowed"),))
    assert (narrowed + "b" + narrowed).repeat().notes == narrowed.notes


def test_grammars_compare_by_structure():
    assert len({DIGIT + "a", grammars.regex("[0-9]") + "a", DIGIT + "b"}) == 2


def test_a_probe_tells_where_a_text_leaves_the_grammar():
    probe = ("id-" + DIGIT + "!").probe("id-x")
    assert probe == (3, False, b"0123456789", b"0!")
    with pytest.raises(GrammarError, match="unsatisfiable"):
        Grammar(NOTHING).probe()


def test_recursive_and_deep_grammars_survive_pickling():
    rule = Rule("balanced")
    rule.body = Choice((b"", Concat((b"(", rule, b")", rule))))
    deep = reduce(lambda grammar, _: "a" + grammar, range(5_000), Grammar(rule))
    again = pickle.loads(pickle.dumps(deep))
    assert again == deep
    assert again.matches("a" * 5_000 + "(())()")
    assert not again.matches("a" * 5_000 + "(()")
