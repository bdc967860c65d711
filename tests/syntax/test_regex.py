import pickle
import random
import re
import sys

import pytest

from formcast import GrammarError, LimitError, limits
from formcast.syntax.regex import regex
from tests.syntax.helpers import check, disagreements, random_pattern, texts, walks

ATOMS = ["a", "a", "b", " ", r"\n", ".", "[ab]", "[^a]", r"\w", r"\W", r"\s"]
ASSERTIONS = [
    *["^", "$", r"\A", r"\Z", r"\b", r"\B", "(?m:^)", "(?m:$)"],
    *["(?<=a)", "(?<!a)", "(?<=ab)", r"(?<!\w.)", r"(?<=\ba)", "(?<!a(?=b))", "(?<=a|b$)"],
]
SAMPLES = texts("ab \n", 4) + texts("ab", 6)[31:]


def against_re(pattern, samples):
    return disagreements(lambda: regex(pattern), re.compile(pattern).fullmatch, samples)


@pytest.mark.parametrize("seed", range(4))
def test_random_patterns_with_assertions_agree_with_re(seed):
    rng = random.Random(seed)
    for _ in range(250):
        pattern = random_pattern(
            rng,
            3,
            atoms=ATOMS,
            assertions=ASSERTIONS,
            groups=["(", "(?=", "(?!", "(?s:"],
            suffixes=["", "", "?"],
        )
        assert against_re(pattern, SAMPLES) == [], pattern


@pytest.mark.parametrize("seed", range(2))
def test_random_atomic_groups_agree_with_re_or_are_refused(seed):
    rng = random.Random(seed)
    samples, enforced = texts("ab", 7), 0
    for _ in range(250):
        pattern = random_pattern(
            rng, 3, atoms=["a", "b", "[ab]"], groups=["(?>"], suffixes=["", "?", "+"]
        )
        try:
            differing = against_re(f"(?>{pattern}){rng.choice(['', 'a', 'b?', '.*b'])}", samples)
        except GrammarError as error:
            differing = [] if "may prefer an empty" in str(error) else [error]
        else:
            enforced += 1
        assert differing == [], pattern
    assert enforced > 200


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?=.*[0-9])(?=.*[A-Z])[A-Za-z0-9]{4,12}",
        r"[a-z ]*\bcat\b[a-z ]*",
        r"(?:(?!ab)\w){3,}(?<!_)",
        r"(?i)straße|[^k-s]{2}",
        r"\d{2}\s\W\S",
    ],
)
def test_whatever_the_masks_allow_matches(pattern):
    for text in walks(regex(pattern), random.Random(0), 40, budget=30):
        assert re.fullmatch(pattern, text), text


@pytest.mark.parametrize(
    "pattern",
    [
        *["a{,2}", "a{,}", "a{}", "a{2", "{a}", "a{1,2", "ab{2}", "[]a]", "[^]a]", "[a-]", "[-a]"],
        *[r"[\]-a]", r"[a\-b]", r"[\b]", r"\141\0?", r"[\141]", r"\x61\u0062?", r"\U00000061"],
        *[r"\N{LATIN SMALL LETTER A}", r"\-", "a(?#note)b", "ab(?#note)*", "(?P<x>a)b", "a||b"],
        *["(?x) a b * # c\n | \\  [ ]", "(?x:a b) a", "(?x)a(?-x: )", "(?i)a(?-i:b)", "(?=a)*a"],
        *["(?:^)*a", "(?i)(?s)a.", "a]", "a}", "(?:)+", "a{0}b", ""],
    ],
)
def test_the_corners_of_the_syntax_mean_what_they_do_in_re(pattern):
    assert against_re(pattern, texts("abAB{}]-,2 \0\b", 3)) == []


@pytest.mark.parametrize(
    "pattern",
    [
        *[r"\w", r"\d", r"\s", r"(?a)\w", r"(?a)[\s\d]", r"[^\W\d]", r"(?a:(?u:\w))", "(?i)k"],
        *["(?i)[a-z]", "(?i)[^s]", "(?ia)[k-s]", "(?i)İ", "(?i)ß", "(?i)ς", r"(?i)[\Wk]", "(?i)𐐀"],
        *["(?i)[ǅ-ǉ]", "(?i)[^а-я]", "(?i)µ", r"(?i)\W", "(?i)[𐐀-𐐅]", r"(?i)[\x00-\U0010ffff]"],
    ],
)
def test_unicode_classes_and_case_agree_with_re(pattern):
    codes = [*range(0x600), *range(0x1C80, 0x2200), *range(0x10400, 0x10450)]
    codes += range(0xE000, sys.maxunicode, 997)
    assert against_re(pattern, map(chr, codes)) == []


def test_a_compiled_pattern_keeps_its_flags():
    flags = re.IGNORECASE | re.DOTALL | re.VERBOSE | re.ASCII | re.MULTILINE
    check(regex(re.compile(r"a $ . ^ \w", flags)), ["A\nb"], ["a\né", "a b"])


def test_counts_stay_numbers_beside_assertions():
    grammar = regex(r"\b(?=.*7)\w{2,1000000}\b$")
    check(grammar, ["a7", "x" * 5000 + "7"], ["7", "ab", "a7\n"])
    check(regex("[xy]*x[xy]{24}"), ["x" + "y" * 24], ["x" + "y" * 23])


def test_an_assertion_in_a_loop_does_not_force_a_deterministic_automaton():
    check(regex("(?:(?!yyy)[xy])*x[xy]{24}"), ["x" + "y" * 24], ["yyyx" + "y" * 24])


@pytest.mark.parametrize(
    "pattern", ["((?!ab).)*", r"^(?:(?!a$)(?!\bb)[^\n]){2,3}$", "(?:(?!a?$)(?s:.))+", "((?!a)b?)*"]
)
def test_a_guarded_loop_agrees_with_re(pattern):
    assert against_re(pattern, SAMPLES) == []


def test_a_long_list_of_words_can_be_kept_out():
    words = [f"{number * 2654435761 % 2**32:x}z" for number in range(1, 2000)]
    grammar = regex(f"(?:(?!{'|'.join(words)}).){{1,100000}}")
    check(grammar, [f"a {words[7][:-1]} b"], [f"a {words[7]} b", ""])


def test_a_pattern_survives_pickling():
    grammar = regex(r"(?:(?!ab)\w)+!")
    assert pickle.loads(pickle.dumps(grammar)) == grammar


def test_an_error_points_at_the_column():
    with pytest.raises(GrammarError) as caught:
        regex(r"^(a|b)-\1$")
    assert str(caught.value).splitlines()[:3] == [
        "regex, line 1, column 8: a back-reference cannot be enforced while generating",
        r"    ^(a|b)-\1$",
        "           ^^",
    ]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(?P<x>a)(?P=x)", "column 9: a back-reference"),
        ("(a)?(?(1)b|c)", "column 5: a conditional group"),
        ("(ab|[c-", r"column 5: this \[ is never closed"),
        ("a(b", r"column 2: this \( is never closed"),
        ("ab)", r"column 3: this \) closes nothing"),
        ("a**", "column 3: the quantifier has nothing"),
        ("a{3,2}", "column 2: the counts run backwards"),
        ("[z-a]", "column 2: the range runs backwards"),
        (r"[\w-z]", "column 2: a range needs"),
        (r"a\p{L}", "column 2: Python's re has no Unicode properties"),
        ("(?<=a+)b", "column 1: a look-behind must have one fixed width"),
        (r"(?<year>\d{4})", r"(?s)column 1: Python names a group.*Write \(\?P<year>"),
        (r"a\u{1F600}", r"(?s)column 2: Python has no escapes in braces.*\\U0001F600"),
        (r"[\x{41}]", r"(?s)column 2: Python has no escapes in braces.*\\U00000041"),
        (r"a\h", r"(?s)column 2: \\h is not a valid escape.*a space or a tab"),
        ("a(?i)b", "column 2: flags for the whole pattern"),
        ("(?x)a\n  \\q", r"line 2, column 3: \\q is not a valid escape"),
        ("(?>(?:|a)*)", "column 1: a loop whose body may prefer an empty text"),
        (r"a\bb", "no text matches"),
        (r"[^\s\S]", "no text matches"),
        ("\ud800", "no text matches"),
        (b"a", "give the regex as a str, not bytes"),
        (re.compile(b"a"), "give the regex as a str, not bytes"),
    ],
)
def test_what_cannot_be_enforced_is_refused(pattern, message):
    with pytest.raises(GrammarError, match=message):
        regex(pattern)


def test_groups_may_nest_up_to_the_limit():
    depth = limits.MAX_NESTING
    check(regex("(a" * depth + ")?" * depth), ["a" * depth], ["a" * (depth + 1)])


@pytest.mark.parametrize(
    "pattern",
    [
        "(" * 30_000 + "a" + ")" * 30_000,
        "a{" + "9" * 5000 + "}",
        "(?:(?!ab)[ab]){1,1000000}c",
        "a" * (limits.MAX_SOURCE_BYTES + 1),
    ],
    ids=["nesting", "count", "work", "size"],
)
def test_past_a_limit_comes_a_limit_error(pattern):
    with pytest.raises(LimitError):
        regex(pattern)
