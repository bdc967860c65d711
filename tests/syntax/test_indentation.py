import random
from functools import cache
from importlib.resources import files

import pytest
from lark import Lark
from lark.indenter import Indenter

from formcast import GrammarError, OptionError
from formcast.grammars import lark
from tests.syntax.helpers import check, walks

BLOCKS = r"""
    start: _NL? statement+
    statement: NAME NAME? _NL | "if" NAME ":" block ["else" ":" block] | "(" NAME ")" _NL
    block: _NL _INDENT statement+ _DEDENT
    NAME: /[efils]+/
    _NL: (/\r?\n[\t ]*/ | COMMENT)+
    COMMENT: /#[a-z ]*/
    %ignore /[\t ]+/
    %declare _INDENT _DEDENT
"""
TREE = r"""
    start: item+
    item: NAME _NL [_INDENT item+ _DEDENT]
    NAME: /[a-z]+/
    _NL: /\n */
    %declare _INDENT _DEDENT
"""


class BlockIndenter(Indenter):
    NL_type, INDENT_type, DEDENT_type = "_NL", "_INDENT", "_DEDENT"
    OPEN_PAREN_types = CLOSE_PAREN_types = ()
    tab_len = 8


@cache
def python():
    text = files("lark").joinpath("grammars", "python.lark").read_text(encoding="utf-8")
    return lark(text, start="file_input", max_ignored=32)


@pytest.mark.parametrize(("text", "indent"), [(BLOCKS, "\t"), (BLOCKS, "  "), (TREE, " ")])
def test_whatever_the_masks_allow_parses_under_larks_indenter(text, indent):
    parser = Lark(text, parser="lalr", postlex=BlockIndenter())
    grammar = lark(text, max_ignored=2, indent=indent, max_depth=3)
    # Short of a budget to spare, a walk would hardly ever enter a block.
    deep = lark(text.replace("start: _NL? statement+", 'start: "if" NAME ":" block'), indent=indent)
    for one in (grammar, deep):
        for sample in walks(one, random.Random(0), 40, budget=60):
            parser.parse(sample)


def test_each_level_is_one_step_up_to_a_depth():
    grammar = lark(TREE, indent="  ", max_depth=2)
    check(
        grammar,
        ["oak\nelm\n", "a\n  b\n    c\nd\n", "a\n  b\n    c\n  d\n"],
        ["a\n b\n", "a\n    b\n", "  a\n", "a\n  b\n    c\n      d\n", "a\n  b\n   c\n", "a\n  "],
    )
    assert str(grammar.notes[0]) == "_INDENT: each level is '  ', at most 2 levels deep"


PROGRAM = '''\
# A program.
import os

class Shelf(Base):
    """Holds books."""

    @property
    def titles(self):  # all of them
        for _ in [1,
          2]:
            if not self.books and x in y:
                return None

      # between
            elif ifs: pass
        return f(
            "a",  # why
        )
match x:
    case 0:
        print(0x1f, 1.5e3)
'''


def test_pythons_grammar():
    wrong = ["if x:\npass\n", " x\n", "x\n    y\n", "if x:\n    a\n  b\n", "x =\n1\n", "x"]
    wrong += ["ifx:\n    pass\n", "if = 1\n", "for xin y: pass\n", "try:\n    a\n"]
    compile(PROGRAM, "program", "exec")
    check(python(), [PROGRAM, ""], wrong)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TREE.replace("_NL", "_BREAK"), "_INDENT stands for indentation, but no newline"),
        (TREE.replace("/\\n */", "/\\n/"), "_NL cannot take an indentation of '    '"),
    ],
)
def test_a_newline_that_cannot_be_indented_is_refused(text, message):
    with pytest.raises(GrammarError, match=message):
        lark(text)


@pytest.mark.parametrize(
    "option", [{"indent": ""}, {"indent": 4}, {"indent": "-"}, {"max_depth": -1}]
)
def test_a_bad_layout_is_refused(option):
    with pytest.raises(OptionError, match=next(iter(option))):
        lark(TREE, **option)
