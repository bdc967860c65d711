import json
import random
import re
import shutil
import subprocess

import pytest

from formcast import Grammar, GrammarError
from formcast.ir.nodes import Chars, Concat, Repeat
from formcast.syntax.pattern.lower import in_utf8
from formcast.syntax.search import search_language
from tests.syntax.helpers import check, random_pattern, texts

ATOMS = ["a", "a", "b", " ", ".", "[ab]", "[^a]", r"\w", r"\W", r"\s"]
ASSERTIONS = ["^", "^", "$", "$", r"\b", "(?<=a)", "(?<!ab)", "(?<!^)"]

IN_JAVASCRIPT = """
const [patterns, texts] = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(patterns.map(p => texts.filter(t => new RegExp(p).test(t)))));
"""


def search(pattern):
    return Grammar(search_language(pattern, in_utf8)[0])


@pytest.mark.parametrize("seed", range(2))
def test_random_patterns_agree_with_re_search_where_the_dialects_coincide(seed):
    rng, samples = random.Random(seed), texts("ab ", 5)
    for _ in range(250):
        pattern = random_pattern(
            rng, 3, atoms=ATOMS, assertions=ASSERTIONS, groups=["(", "(?=", "(?!"]
        )
        found = list(filter(search(pattern).matches, samples))
        assert found == list(filter(re.compile(pattern).search, samples)), pattern


@pytest.mark.skipif(not shutil.which("node"), reason="needs a JavaScript engine as the oracle")
def test_patterns_agree_with_a_javascript_engine():
    rng = random.Random(0)
    atoms = [
        *ATOMS,
        r"\-",
        r"[\w-.]",
        "[^]",
        "[]",
        "}",
        "]",
        r"\cJ",
        r"\012",
        r"[\b]",
        r"\S",
        r"\D",
    ]
    assertions = [*ASSERTIONS, r"\B", "{", "a{,2}"]
    groups = ["(", "(?=", "(?!", "(?<=", "(?<!"]
    patterns = [
        random_pattern(rng, 3, atoms=atoms, assertions=assertions, groups=groups)
        for _ in range(300)
    ]
    samples = texts("ab-\n", 4) + texts("a.{}]é\r\ufeff\x1c٣", 2)
    answer = subprocess.check_output(
        ["node", "-e", IN_JAVASCRIPT], input=json.dumps([patterns, samples]).encode()
    )
    for pattern, expected in zip(patterns, json.loads(answer), strict=True):
        assert list(filter(search(pattern).matches, samples)) == expected, pattern


@pytest.mark.parametrize(
    ("pattern", "accept", "reject"),
    [
        (r"^\d\w$", ["1a"], ["٣a", "1é", "1a\n"]),
        (r"^\s$", ["\ufeff", "\u2003"], ["\x1c", "\x85"]),
        ("^.$", ["😀", "\x85"], ["\r", "\u2028", "ab"]),
        (r"^\p{Letter}+\P{L}$", ["école1"], ["école", "11"]),
        (r"^[\p{Script=Greek}\p{Nd}]+$", ["αβ٣"], ["ab"]),
        (r"^\ud83d\ude00\u{1F600}[\ud83d\ude00-\ud83d\ude02]$", ["😀😀😁"], ["😀😀😃"]),
        (r"^(?<year>\d{2})(?P<month>\/\d)$", ["24/1"], ["24"]),
        (r"(?i)^[a-k]s\W$", ["\u212aſ-", "Is "], ["ıs ", "asſ"]),
        (r"^a(?i:b)(?s:.)c\Z", ["aB\nc"], ["AB\nc", "aB\nC"]),
        (r"(?<=^\d+)px", ["12px"], ["a12px", "px"]),
        ("^a|b$", ["ax", "xb"], ["xa", "bx"]),
        ("", ["", "x"], []),
        ("[]", [], ["", "x"]),
    ],
)
def test_ecma_262_has_its_own_meanings(pattern, accept, reject):
    check(search(pattern), accept, reject)


def test_every_character_is_spelled_by_the_caller():
    def bracketed(ranges):
        return Concat((b"<", Chars(ranges), b">"))

    for pattern in ["ab$", "^(?=.*ab$)", r"\Bb$"]:
        grammar = Grammar(search_language(pattern, bracketed)[0])
        check(grammar, ["<a><b>", "<x><a><b>"], ["ab", "x<a><b>", "<b>"])


def test_an_anchored_pattern_gets_no_padding():
    node = search_language("^ab[0-9]{1,255}$", in_utf8)[0]
    assert [type(part) for part in node.parts] == [bytes, Repeat]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "column 4: a back-reference"),
        (r"(?<x>a)\k<x>", "column 8: a back-reference"),
        (r"\p{Nonsense}", "Unicode has no property Nonsense"),
        (r"\h+", "not an ECMA-262 escape"),
        ("[[:alpha:]]", "no POSIX classes"),
        ("a++", "a quantifier follows a quantifier"),
        ("(?>a)", "unknown"),
        ("[a", "never closed"),
    ],
)
def test_what_cannot_be_enforced_is_refused(pattern, message):
    with pytest.raises(GrammarError, match=message):
        search(pattern)
