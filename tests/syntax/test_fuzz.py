"""Damaged sources give a grammar or a typed error, and nothing else."""

import random
import re
import warnings

import pytest

from formcast import Grammar, GrammarError, LimitError
from formcast.grammars import lark
from formcast.syntax.gbnf import gbnf
from formcast.syntax.pattern.lower import in_utf8
from formcast.syntax.regex import regex
from formcast.syntax.search import search_language
from tests.syntax import test_gbnf, test_lark
from tests.syntax.helpers import texts

PATTERNS = [
    r"^(?=.*\d)(?!ab)[a-b\]\x41-\u0042]{1,3}?(?<!a)\b$",
    r"(?ix) (?P<n> a | b+ ) # c" + "\n" + r"(?s:.)\N{DIGIT ONE}?(?>a*)b++",
    r"(?<n>\p{Lu}\cJ)|[^\w-.\0]\u{61}\ud83d\ude00(?#c)\101{,2}",
]
PIECES = [*"()[]{}|*+?\\^$.,-:=!<>#~%/\"' \n\r\t\0019abAxuUP_é\ud800", "::=", "..", "->", "(?"]


def damaged(rng, sources, count):
    for _ in range(count):
        text = rng.choice(sources)
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randrange(len(text) + 1), rng.choice(sources)
            start = rng.randrange(len(other))
            patch = rng.choice(["", rng.choice(PIECES), other[start : start + rng.randint(1, 9)]])
            text = text[:at] + patch + text[at + rng.choice([0, 0, 1, 1, 4, 99]) :]
        yield text


def ecma(pattern):
    return Grammar(search_language(pattern, in_utf8)[0])


@pytest.mark.parametrize(
    ("build", "sources"),
    [
        (regex, PATTERNS),
        (ecma, PATTERNS),
        (lark, [text for text, _, _ in test_lark.FEATURES.values()]),
        (gbnf, [text for text, _, _ in test_gbnf.FEATURES.values()]),
    ],
    ids=["regex", "ecma", "lark", "gbnf"],
)
def test_only_typed_errors_come_out(build, sources):
    built = 0
    for text in damaged(random.Random(0), sources, 1500):
        try:
            build(text).matches("ab")
            built += 1
        except (GrammarError, LimitError):
            pass
    assert 50 < built < 1450


def test_a_damaged_regex_is_read_as_re_reads_it():
    samples = texts("abA1", 3)
    for pattern in damaged(random.Random(1), [*PATTERNS[:2], "a{1,2}[b-]|(b)", r"[^\d]\ ?"], 2500):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = list(filter(re.compile(pattern).fullmatch, samples))
        except (re.error, ValueError):
            expected = None
        try:
            found = list(filter(regex(pattern).matches, samples))
        except GrammarError as error:
            if "cannot be enforced" in str(error):
                continue
            found = [] if "no text matches" in str(error) else None
        assert found == expected, pattern
