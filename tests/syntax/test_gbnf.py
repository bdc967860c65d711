import random

import numpy as np
import pytest

from formcast import Grammar, GrammarError, LimitError, Matcher, Vocabulary
from formcast.ir.nodes import Terminal
from formcast.syntax.gbnf import gbnf
from formcast.syntax.rules import below
from tests.syntax.helpers import as_gbnf, as_lark, check, earley, random_rules, texts


@pytest.mark.parametrize("seed", range(3))
def test_random_grammars_agree_with_their_equivalents_in_lark(seed):
    rng, samples = random.Random(seed), texts("ab", 4)
    for _ in range(20):
        rules = random_rules(rng, ['"a"', '"b"', '"ab"', "[ab]", "[^a]"])
        parses = earley(as_lark(rules).replace("[", "/[").replace("]", "]/"))
        grammar = gbnf(as_gbnf(rules), start="start")
        assert list(filter(grammar.matches, samples)) == list(filter(parses, samples)), rules


FEATURES = {
    "escapes": (r'root ::= "\x41\u00e9\U0001F600\n\t\r\\\"\[\]"', ['Aé😀\n\t\r\\"[]'], []),
    "classes": (r"root ::= [a-c\]^-] [^\x00-\x7F] .", ["-é\n", "]語😀", "^éa"], ["dé.", "aa."]),
    "counts": ('root ::= "a"{2} "b"{ 1, } "cd"{0,2}', ["aab", "aabbcdcd"], ["ab", "aabcdd"]),
    "stacked counts": ('root ::= "a"{2}+?', ["", "aaaa"], ["aaa"]),
    "empty alternatives": ('root ::= a "" ()\na ::= | "a"', ["", "a"], ["aa"]),
    "line breaks": (
        '# top\r\nroot ::=\n  "a" | # one\n  ( "b"\n\n  "c" ) # two\n  | my-rule\nmy-rule ::= "#"',
        ["a", "bc", "#"],
        ["", "b"],
    ),
    "a last alternative that is empty": ('root ::= b "a" |\nb ::= "b"', ["", "ba"], ["a"]),
    "recursion on both sides": ('root ::= "<" root | root ">" | "x"', ["<<x>", "x"], ["x<"]),
    "recursion in the middle": ('root ::= "(" root ")" root | ""', ["(())()"], ["(()"]),
    "text up to a token": ('root ::= !</t>+ "."', ["a.", "</."], [".", "a</t>."]),
    "the same in a group": ('root ::= ((!</t>))* "."', [".", "</."], ["a</t>."]),
}


@pytest.mark.parametrize(("text", "accept", "reject"), FEATURES.values(), ids=FEATURES)
def test_each_feature_has_its_documented_meaning(text, accept, reject):
    check(gbnf(text), accept, reject)


def test_tokens_are_named_by_text_or_by_id():
    vocabulary = Vocabulary([b"a", b"<t>", b"</t>", b"<end>"], eos_ids=[3], special_ids=[1, 2, 3])
    matcher, mask = Matcher(gbnf("root ::= <t> !<[2]>* <[2]>"), vocabulary), np.zeros(1, np.int32)
    for token, allowed in [(1, 0b0010), (0, 0b0101), (2, 0b0101), (3, 0b1000)]:
        matcher.fill_mask(mask)
        assert mask[0] == allowed
        matcher.accept(token)


def test_a_count_of_other_tokens_is_one_of_tokens():
    vocabulary = Vocabulary([b"a", b"aa", b"</t>", b"<end>"], eos_ids=[3], special_ids=[2, 3])
    matcher = Matcher(gbnf("root ::= (!</t>){0,2} </t>"), vocabulary)
    matcher.accept(1)
    matcher.accept(1)
    assert [matcher.allows(token) for token in range(3)] == [False, False, True]


def terminals(text):
    return [node for node in below(gbnf(text).root) if isinstance(node, Terminal)]


def test_a_regular_grammar_becomes_one_terminal_even_if_it_recurses():
    assert len(terminals('root ::= word ("," root)?\nword ::= word [a-z] | [a-z]')) == 1


def test_a_rule_of_free_text_is_one_terminal_for_all_its_uses():
    text = 'root ::= "a" string "b" string\nstring ::= "<" char* ">"\nchar ::= [^>]'
    [terminal] = terminals(text)
    assert Grammar(terminal).matches("<x>")
    check(gbnf(text), ["a<x>b<>"], ["a<>>b<>"])


def test_a_chain_of_thirty_thousand_rules_works():
    rules = "".join(f'r{i} ::= "{i % 10}" r{i + 1}?\n' for i in range(30_000))
    grammar = gbnf(f'root ::= r0\n{rules}r30000 ::= "."')
    check(grammar, ["012", "0123456789" * 3000 + "."], ["013", "0123456789" * 3000 + "0"])


def test_shared_rules_are_not_multiplied_out():
    rules = "".join(f'r{i} ::= "l" r{i + 1} | "r" r{i + 1} r{i + 1}\n' for i in range(60))
    check(gbnf(f'root ::= r0\n{rules}r60 ::= "."'), ["l" * 59 + "r.."], ["l" * 59 + "."])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('root ::= "a"\nb ::= "b" rest', "line 2, column 11: the rule rest is not defined"),
        ('root ::= b\nb ::= "(" b ")"', "line 2, column 1: the rule b can never finish"),
        ('root ::= "a"\nroot ::= "b"', "line 2, column 1: the rule root is defined twice"),
        ('root ::= ("a"\nb ::= "b"', r"line 1, column 10: this \( is never closed"),
        ('root ::= "a")', r"column 13: this \) closes nothing"),
        ('root ::= "a', "column 10: this string is never closed"),
        ("root ::= [a", "column 10: this class is never closed"),
        ("root ::= []", "column 10: no character matches"),
        ("root ::= [z-a]", "column 10: a range runs backwards"),
        (r'root ::= "a\q"', r"column 12: \\q is not a valid escape"),
        (r'root ::= "\uD800"', "column 10: a lone surrogate is not"),
        ('root ::= "a"{3,2}', "column 13: the counts run backwards"),
        ("root ::= *", "column 10: there is nothing to repeat"),
        ("root ::= !<a>", "column 10: a single negated token"),
        ('root ::= (!<a> "b")*', "column 11: a single negated token"),
        ('root: "a"', "line 1, column 1: a rule was expected"),
        ('root ::= "a"\n  "b"', "line 2, column 3: a rule was expected"),
        ('start ::= "a"', "there is no rule root"),
    ],
)
def test_an_error_gives_the_line_and_column(text, message):
    with pytest.raises(GrammarError, match=message):
        gbnf(text)


@pytest.mark.parametrize(
    "body",
    ["(" * 30_000 + '"a"' + ")" * 30_000, '"a"' + "?" * 30_000, '"a" ' * 1_000_000],
    ids=["nesting", "stacking", "size"],
)
def test_past_a_limit_comes_a_limit_error(body):
    with pytest.raises(LimitError):
        gbnf("root ::= " + body)
