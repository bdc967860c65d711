"""llguidance's dialect of Lark."""

import pickle

import pytest

from formcast import GrammarError, LimitError, Matcher, TokenRejected, Vocabulary
from formcast.grammars import lark
from formcast.outputs.quotes import with_source
from tests.syntax.helpers import check

SIZE = '%json {"type": "integer", "maximum": 9}'

FEATURES = {
    "a schema": (f'start: "size=" size\nsize: {SIZE}', ["size=4"], ["size=40", "size= 4"]),
    "a schema of several lines, with braces in its strings": (
        'start: %json {\n "type": "object",\n "properties": {"}": {"const": "//"}}\n} "."',
        ['{"}": "//"}.', "{}."],
        ['{"}": 1}.'],
    ),
    "a schema among ignored text": (
        f'start: /is\\b/ {SIZE} "."\n%ignore " "\n%ignore /#.*\\n?/',
        ["is 4 .", "is #c\n4."],
        ["is4.", "is #4."],
    ),
    "a schema with no value in places": (
        'start: %json {"type": "array", "items": {"type": "integer", "not": {}}}',
        ["[]"],
        ["[1]"],
    ),
    "a schema's own spacing": (
        'start: %json {"type": "array", "x-guidance": {"whitespace_flexible": false}}',
        ["[1,2]"],
        ["[1, 2]"],
    ),
    "what only looks like a schema": ('start: "%json {" /%json {/ # %json {', ["%json {" * 2], []),
    "special tokens": ('start: <a> "x" </a> "."\n%ignore " "', ["<a> x</a>."], ["x."]),
    "counts in braces": (
        'start: a{2} "b"{1,} C{,2} "d"{ 1, 2 }\na: "a"\nC: "c"{1}',
        ["aabd", "aabbbccdd"],
        ["abd", "aad", "aabcccd", "aabddd"],
    ),
    "dashes in names": ('start: one-item -> x\none-item: MY-A\nMY-A: "a"', ["a"], []),
    "a lazy rule": (
        'start: head /[0-9]/\nhead[lazy]: TEXT "<f"\nTEXT: /(.|\\n)*/',
        ["a<b\n<f1"],
        ["a<f<f1"],
    ),
    "a suffix": ('start: a "."\na[capture="x", suffix=END]: /.*/\nEND: ";"', ["ab;."], ["a;b;."]),
    "a capture": ('start: a\na[capture]: "(" a? ")"', ["(())"], ["("]),
    "and and not": (
        'start: (WORD ",")+\nWORD: "x" | LETTERS+ & ~/.*aa.*/ & ~"b"\nLETTERS: /[ab]/\n%ignore " "',
        ["aba, x,"],
        ["baab,", "b,", "c,", "a b,"],
    ),
    "substrings": (
        'start: "[" PART "]"\nPART: %regex {"substring_words": "ab cd. e"}',
        ["[]", "[ cd.]", "[ab cd. e]"],
        ["[a]", "[ab e]"],
    ),
    "chunks": ('start: %regex {"substring_chunks": ["ab", "c"]}', ["abc", "c"], ["bc"]),
    "ignoring once": (
        '%llguidance {}\n%llguidance {"ignore_once": true}\nstart: "a" "b"\n%ignore / {1,2}/',
        ["a  b"],
        ["a   b"],
    ),
}


@pytest.mark.parametrize(("text", "accept", "reject"), FEATURES.values(), ids=FEATURES)
def test_each_feature_has_its_documented_meaning(text, accept, reject):
    check(pickle.loads(pickle.dumps(lark(text))), accept, reject)


def accepts(text, tokens):
    pieces = [b"a", b"aa", b".", b"<t>", b"</t>", b"<end>"]
    matcher = Matcher(lark(text), Vocabulary(pieces, eos_ids=[5], special_ids=[3, 4, 5]))
    try:
        for token in tokens:
            matcher.accept(token)
    except TokenRejected:
        return False
    return matcher.can_end


def test_tokens_are_named_by_text_by_id_or_by_range():
    assert accepts("start: <t> /(.|\\n)*/ <[4]>", [3, 0, 1, 4])
    assert not accepts("start: <t> /(.|\\n)*/ <[4]>", [3, 3, 4])
    assert accepts("start: <[3-4,0]>+", [4, 0, 3])
    assert not accepts("start: <[3-4,0]>+", [2])


def test_max_tokens_counts_tokens():
    text = 'start: run "."\nrun[max_tokens=2]: /a*/'
    assert accepts(text, [1, 1, 2])
    assert not accepts(text, [0, 0, 0, 2])


def test_a_schema_keeps_its_notes_and_its_quotes():
    (note,) = lark('start: %json {"type": "string", "format": "iri"}').notes
    assert note.pointer == "%json#"
    grammar = lark('start: "=" %json {"type": "string", "x-quote": true}')
    check(with_source(grammar, "one two"), ['="two"'], ['="three"'])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('start: %json {\n"a": 1,}', "line 2, column 8: this is not JSON"),
        ('start: %json {"type": "text"}', "(?s)column 8: this schema is refused.*#/type"),
        (f"start: A\nA: {SIZE}", "line 2, column 4: %json cannot stand within a terminal"),
        ("start: A\nA: <t>", "line 2, column 4: a special token cannot stand within a terminal"),
        ("start: <[^7]>", "column 8: only tokens that are listed"),
        ("start: <[9-7]>", "column 8: the range runs backwards"),
        ('start: "a" & "b"', "column 12: & and ~ belong in a terminal"),
        ('start: A\nA: "a" & "b"', "line 2, column 1: no text matches this terminal"),
        ('start: "a"\n%ignore ~"a"', "line 2, column 1: what is ignored cannot hold"),
        ('start[stop="."]: /.*/', "(?s)column 7: stop cannot be enforced.*suffix="),
        ("start[temperature=0.5]: /.*/", "(?s)column 7: temperature .*give the call"),
        ('start[lazy]: a\na: "a"', "column 14: a rule cannot stand within a terminal"),
        ("start[suffix=END]: /.*/", "column 14: the terminal END is not defined"),
        ("start: @other", "column 8: another grammar cannot be named"),
        ('start: %lark {start: "a"}', "column 8: a grammar cannot be nested"),
        ('start: a::0\na::_: "a"', "column 9: a rule cannot take a number"),
        ('start: %regex {"type": "number"}', "column 8: this %regex is not supported"),
        ('%llguidance {"strict": 1}\nstart: "a"', "the setting 'strict' is not supported"),
    ],
)
def test_an_error_gives_the_place_and_what_to_write(text, message):
    with pytest.raises(GrammarError, match=message):
        lark(text)


@pytest.mark.parametrize("body", ["<[0-999999999]>", "%json {} " * 5000], ids=["range", "schemas"])
def test_the_extensions_count_against_the_limit(body):
    with pytest.raises(LimitError):
        lark(f"start: {body}")
