"""What XGrammar adds to GBNF."""

import re

import pytest

from formcast import GrammarError, Matcher, Vocabulary
from formcast.syntax.gbnf import gbnf
from tests.syntax.helpers import check, disagreements, texts

FREE = r"(?:(?!<<|!)[<!.1])*"
"""Text in which neither the tag nor the excluded mark starts."""


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ("", rf"(?:{FREE}<<1)*{FREE}"),
        (", loop_after_dispatch=false", rf"{FREE}(?:<<1)?"),
        (
            ', stop_eos = false,\n stop_str=(".",)',
            r"(?:(?:(?!<<)[<1])*<<1)*(?:(?!<<)[<1])*\.",
        ),
    ],
)
def test_each_tag_in_free_text_is_followed_by_its_rule(options, pattern):
    text = f'root ::= TagDispatch(\n  ("<<", call),\n  excludes=("!"){options}\n)\ncall ::= "1"'
    oracle = re.compile(pattern).fullmatch
    assert disagreements(lambda: gbnf(text), oracle, texts("<!.1", 6)) == []


def test_a_printed_grammar_is_read():
    text = 'root ::= ((text ".")) (=(""))\ntext ::= TagDispatch(excludes=(".")) (=([^\\0-a] "x"))'
    check(gbnf(text), ["ab."], ["a.b."])


def test_tokens_by_their_ids():
    vocabulary = Vocabulary([b"a", b"<t>", b"</t>", b"<end>"], eos_ids=[3], special_ids=[1, 2, 3])
    matcher = Matcher(gbnf("root ::= Token(1, 2) ExcludeToken(2)* Token(2)"), vocabulary)
    for token in (1, 0, 0, 2):
        matcher.accept(token)
    assert matcher.must_end


def test_a_rule_may_have_a_macros_name():
    check(gbnf('root ::= Token("b" | "c")\nToken ::= "a"'), ["ab"], ["a"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('TagDispatch(("a", call))', "the rule call is not defined"),
        ('TagDispatch("a")', "(?s)column 10: the arguments .* ill-formed.*Write TagDispatch"),
        ('TagDispatch(("a", root)', "a macro's argument was expected"),
        ("TagDispatch(stop_eos=false)", "can never finish"),
        ('Token("a")', "Token takes the ids of tokens"),
        ("ExcludeToken(3)", "column 10: a single negated token"),
        ("TokenTagDispatch((3, root))", "(?s)not supported.*Write TagDispatch"),
    ],
)
def test_a_macro_is_refused_with_advice_of_its_own(call, message):
    with pytest.raises(GrammarError, match=message):
        gbnf(f"root ::= {call}")
