import random
import re

import pytest

from formcast import GrammarError, LimitError, OptionError
from formcast.grammars import lark
from tests.syntax.helpers import (
    as_lark,
    check,
    disagreements,
    earley,
    random_pattern,
    random_rules,
    texts,
    walks,
)


def against_lark(text, samples):
    return disagreements(lambda: lark(text), earley(text), samples)


@pytest.mark.parametrize("seed", range(3))
def test_random_grammars_agree_with_lark(seed):
    rng = random.Random(seed)
    for _ in range(20):
        text = as_lark(random_rules(rng, ['"a"', '"b"', '"ab"', "/a+/", "/ba?/", '"a".."b"']))
        assert against_lark(text, texts("ab", 4)) == [], text


@pytest.mark.parametrize(
    "ignored", ['" "', "/ +/", "/ a*/", "/ [^b]*b/", "/ .*?a/", '" " | "b"', "/(?<!a) /", "/^ a?/"]
)
def test_random_grammars_that_ignore_text_agree_with_lark(ignored):
    rng = random.Random(ignored)
    for _ in range(5):
        text = as_lark(random_rules(rng, ['"a"', '"b"', "/[ab]+/", '" b"'], names=("start", "p")))
        text += f"%ignore {ignored}\n"
        assert against_lark(text, texts("ab ", 4)) == [], text


@pytest.mark.parametrize("ignore", ["", '%ignore " "\n'])
def test_random_terminals_that_look_at_their_neighbours_agree_with_lark(ignore):
    rng = random.Random(ignore)
    leaves = ['"a"', "/[b-]+/", r"/a\b/", r"/\b[a-]/", "/b(?=-)/", "/(?<!a)[b-]/", "/^a/", "/.$/"]
    for _ in range(20):
        text = as_lark(random_rules(rng, leaves, names=("start", "p"))) + ignore
        samples = texts("a- b" if ignore else "a-b", 3 if ignore else 4)
        assert against_lark(text, samples) == [], text


def test_a_look_ahead_further_than_one_character_is_narrowed_and_noted():
    grammar = lark('start: NAME+\nNAME: /(?!else|while)[a-z]/\n%ignore " "')
    check(grammar, ["e l s e", "abc"], ["else", "awhile"])
    assert [note.pointer for note in grammar.notes] == ["NAME"]


def test_random_lazy_terminals_end_where_they_do_in_lark():
    rng = random.Random(0)
    for _ in range(60):
        middle = rng.choice(["a*?", "[ab]+?", "(?:ab|a)*?", "b??", ".{1,3}?"])
        before, after = (random_pattern(rng, 1, atoms=["a", "b", "[ab]"]) for _ in range(2))
        text = f"start: /{before}{middle}b{after}/"
        assert against_lark(text, texts("ab", 6)) == [], text


FEATURES = {
    "a range": ('?start: "a".."z" ', ["q"], ["A", "ab", ""]),
    "counts": ('start: "a"~2 ("b" | "c")~1..2 X\nX: "x"~2..3', ["aabxx", "aacbxxx"], ["aabx"]),
    "optionals": ('start: ["a" "b"] "c"? e\ne:', ["", "ab", "abc"], ["a"]),
    "templates": (
        'start: twice{list, "a"}\ntwice{t, x}: t{x, ","} ";" t{x, "+"}\nlist{x, s}: x (s x)*',
        ["a,a;a+a"],
        ["a+a;a"],
    ),
    "flags": ('start: "ab"i /c.d/is /e f # g\n/x', ["aBC\ndef"], ["abcxdEF"]),
    "marks and aliases": (
        '!start.2: _a -> one\n  // note\n  | b -> two\n_a: A\n?b.-1: "b"\nA.3: "a" # note',
        ["a", "b"],
        ["ab"],
    ),
    "escapes": (r'start: "\"\\\n\x41\u00e9\d" /\/\t[\]]/', ['"\\\nAé\\d/\t]'], []),
    "imports": (
        "start: N (WS W)?\n%import common.SIGNED_NUMBER -> N\n%import common.WORD -> W\n"
        "%import common (WS, INT)",
        ["-1.5e3", "2 \nab"],
        ["1 2"],
    ),
    "a rule from a library": ("start: number\n%import python.number", ["0x_f", "1_0.j"], ["0_"]),
    "override and extend": (
        'start: INT x\nx: "x"\n%import common (INT, DIGIT)\n%extend DIGIT: "a"\n%override x: "y"',
        ["1ay"],
        ["1x"],
    ),
    "an escaped string": (
        "start: ESCAPED_STRING\n%import common.ESCAPED_STRING",
        ['""', r'"a\"b"', r'"a\\"'],
        ['"a"b"', r'"a\"', '"\n"', r'"a\\"b"'],
    ),
    "a lazy part among greedy ones": (
        "start: /'''.*?'''|'.*?'[a-z]*/",
        ["'''a'b'''", "''", "'a'px"],
        ["'a'b'"],
    ),
    "a lazy loop that may be empty": (r"start: /<(.*|\n)*?>b?/", ["<a\n>b"], ["<>\n>"]),
    "no greedy lexer": ('start: NAME "s" NAME\nNAME: /[a-z]+/', ["sss", "mist"], ["ss", "mint"]),
    "left recursion": ('start: start "+" start | "1"', ["1+1+1"], ["1+", ""]),
    "a comment runs to the end of its line": (
        'start: "a" "b"\n%import common (SH_COMMENT, C_COMMENT, WS)\n'
        "%ignore SH_COMMENT\n%ignore C_COMMENT\n%ignore WS",
        ["a #b\n b # c", "/* * */a/**/b"],
        ["a #b", "a/* */ */b"],
    ),
    "line ends and continuations": ('start: "a" \\\n "b"\r\n  | "c"\r\n', ["ab", "c"], ["a"]),
}


@pytest.mark.parametrize(("text", "accept", "reject"), FEATURES.values(), ids=FEATURES)
def test_each_feature_means_what_it_does_in_lark(text, accept, reject):
    check(lark(text), accept, reject)
    assert list(filter(earley(text), accept + reject)) == accept


def test_whatever_the_masks_allow_parses():
    text = r"""
        start: (NAME "=" value ";")+
        value: ESCAPED_STRING | NUMBER | "[" value ("," value)* "]"
        %import common (CNAME, ESCAPED_STRING, NUMBER, WS, CPP_COMMENT, C_COMMENT)
        NAME: CNAME
        %ignore WS
        %ignore CPP_COMMENT | C_COMMENT
    """
    parses = earley(text)
    for sample in walks(lark(text, max_ignored=8), random.Random(0), 40, budget=50):
        assert parses(sample), sample


def test_another_start_can_be_named():
    check(lark('start: a a\na: "a"', start="a"), ["a"], ["aa"])


def test_a_terminal_may_match_nothing():
    check(lark('start: /a*/ "b"\n%ignore " "', max_ignored=1), ["b", " a b"], ["  b"])


def test_max_ignored_caps_each_run_and_says_so():
    text = 'start: "a"+\n%ignore /\\s+/\n%ignore /#.*\\n/'
    check(lark(text), ["a" + " " * 500 + "a"])
    check(lark(text, max_ignored=3), ["   a#é\na   "], ["    a", "a #é\na", "a    "])
    check(lark(text, max_ignored=0), ["aa"], ["a a"])
    assert [note.pointer for note in lark(text, max_ignored=3).notes] == ["%ignore"]
    assert lark('start: "a"', max_ignored=3).notes == ()
    with pytest.raises(OptionError):
        lark(text, max_ignored=-1)


def test_long_chains_need_no_recursion():
    rules = "".join(f'r{i}: "a" r{i + 1}?\n' for i in range(3000))
    check(lark(f'start: r0\n{rules}r3000: "."'), ["a" * 3000 + "."], ["a" * 3001])
    terminals = "".join(f"T{i}: T{i + 1}\n" for i in range(3000))
    check(lark(f'start: T0\n{terminals}T3000: "."'), ["."], [""])


def test_terminals_that_double_are_not_spelled_out():
    doubling = "".join(f"T{i}: T{i + 1} T{i + 1}\n" for i in range(60))
    assert not lark(f'start: "b" | T0\n{doubling}T60: "a"').matches("aaaa")


def test_optional_parts_are_not_multiplied_out():
    check(lark("start: " + " ".join(f'"{i},"?' for i in range(60))), ["3,17,59,"], ["17,3,"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('start: "a" rest\n', "line 1, column 12: the rule rest is not defined"),
        ('start: itme\nitem: "a"', "Did you mean item?"),
        ('start: "a"\nunused: NAME', "line 2, column 9: the terminal NAME is not defined"),
        ('start: "a" | b\nb: "(" b ")"', "line 2, column 1: the rule b can never finish"),
        ('start: ("a"\n', "line 1, column 12: the line ends too soon"),
        ('start "a"', "line 1, column 7: .* cannot come here"),
        ('start: "a\n', "line 1, column 8: this string is never closed"),
        ('start: "' + "\\" * 200, "line 1, column 8: this string is never closed"),
        ("start: A\nA: /(a)\\1/", "line 2, column 8: a back-reference"),
        ("start: /a\\bb/", "line 1, column 8: no text matches this terminal"),
        ('start: /a\\b/ "b"', "line 1, column 1: no text matches the rule start"),
        ('start: "ab" /(?<=ab)c/', "column 13: a terminal can look back at only one character"),
        ("start: /a.*?(|b)*/", "column 8: a loop whose body may prefer an empty text"),
        ('start: "a"\nstart: "b"', "line 2, column 1: start is defined twice"),
        ('start: A\nA: "a" A?', "line 2, column 8: the terminal A holds itself"),
        ('start: A\nA: b\nb: "b"', "line 2, column 4: a terminal cannot hold the rule b"),
        ('start: t{"a"}\nt{x, y}: x y', "line 1, column 8: t takes 2 arguments, not 1"),
        ("start: t\nt{x}: x", "line 1, column 8: t takes 1 argument"),
        ("start: _IN\n%declare _IN", "line 2, column 10: the terminal _IN is declared"),
        ("start: A\n%import .mine.A", "line 2, column 9: only names from Lark's own grammars"),
        ("start: A\n%import common.A", "line 2, column 16: common has no A"),
        ('start: "a"~3..2', "column 15: the counts run backwards"),
        ('start: "ab".."c"', "column 8: a range needs one character"),
        (r'start: "\x4"', "column 8: an escape is ill-formed"),
        ('start: "a"\n%ignore WS', "line 2, column 9: the terminal WS is not defined"),
        ('begin: "a"', "there is no rule start"),
    ],
)
def test_an_error_gives_the_line_and_column(text, message):
    with pytest.raises(GrammarError, match=message):
        lark(text)


@pytest.mark.parametrize(
    "text",
    [
        "start: " + "(" * 30_000 + '"a"' + ")" * 30_000,
        'start: t{"a"}\nt{x}: x | t{t{x}}',
        'start: t{"a"}\nt{x}: x | t{(x x)}',
        "start: " + '"a" ' * 1_000_000,
    ],
    ids=["nesting", "endless templates", "doubling templates", "size"],
)
def test_past_a_limit_comes_a_limit_error(text):
    with pytest.raises(LimitError):
        lark(text)


def test_each_row_of_a_real_model_has_its_own_state(gpt2):
    from formcast import generate  # here, since the fuzz tests import this file without torch

    generator = generate.cfg(gpt2, '?start: "a".."z" ')
    for letter in [generator("hello"), *generator(["hello", "world"])]:
        assert re.fullmatch("[a-z]", letter)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('start ::= "a"', "column 7: ::= is GBNF's"),
        ("start: [a-z]+", "column 8: brackets mark an optional part"),
        ("start: [0-9]+", "column 8: brackets mark an optional part"),
        ("start: [^a]", "column 8: brackets mark an optional part"),
        ('start: Item\nItem: "a"', "line 2, column 1: a name cannot mix cases"),
        ('start: oneItem\noneItem: "a"', "line 2, column 1: a name cannot mix cases"),
        ('start: "Item" "a-b" )', "column 21: '\\)' cannot come here"),
    ],
)
def test_a_habit_from_another_notation_is_named(text, message):
    with pytest.raises(GrammarError, match=message):
        lark(text)
