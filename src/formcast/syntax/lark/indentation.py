"""Lark's `_INDENT` and `_DEDENT`, which its `Indenter` makes out of the white space of new lines.

Matching any indentation with any other takes a stack of columns, which no context-free grammar
has. So each level is one fixed step, up to a greatest depth, and the level is a state that is
threaded through the rules. A newline token stops at its line break, and the first token of the
next line is given the steps of its level. So `NAME _NL _INDENT NAME` becomes `NAME _NL "  " NAME`.
"""

from enum import Enum, auto
from typing import NamedTuple

from formcast.ir import Grammar, Note
from formcast.ir.builders import choice, concat
from formcast.ir.flat import reachable
from formcast.ir.nodes import ANY_TEXT, Concat, Difference, Intersection, Node, Repeat, Terminal
from formcast.syntax import charsets
from formcast.syntax.lark.definitions import Definition, used_by
from formcast.syntax.lark.neighbours import Edges, edges_of, restricted
from formcast.syntax.lark.states import Product
from formcast.syntax.rules import below, parents_of
from formcast.syntax.source import WorkMeter

INDENT, DEDENT = Terminal(b""), Terminal(b"")
"""Stand-ins for `_INDENT` and `_DEDENT` in the rules, until `indented` removes them."""

_MARKERS = {"INDENT": INDENT, "DEDENT": DEDENT}
_NOT_BLANK = charsets.complement(charsets.of(" \t\f\r\n"))


class IndentStyle(NamedTuple):
    step: str
    max_depth: int

    def note(self) -> Note:
        return Note("_INDENT", f"each level is {self.step!r}, at most {self.max_depth} levels deep")


class _After(Enum):
    """What the last token was."""

    TEXT = auto()
    NEWLINE = auto()
    INDENT = auto()
    DEDENT = auto()


class _Line(NamedTuple):
    level: int
    after: _After


_TOP, _WITHIN = _Line(0, _After.DEDENT), _Line(0, _After.TEXT)


def marker_of(terminal: Definition) -> Node | None:
    """`INDENT` or `DEDENT`, if the terminal is declared under such a name."""
    return None if terminal.bodies else _MARKERS.get(terminal.name.strip("_"))


def newline_of(start: Definition) -> Definition | None:
    """The terminal that ends a line, if the rules below `start` are indented."""
    used = reachable([start], used_by)
    marker = next((one for one in used if marker_of(one) is not None), None)
    if marker is None:
        return None
    newlines = [one for one in used if one.name.strip("_") in ("NL", "NEWLINE") and one.bodies]
    if not newlines:
        fix = "Name the terminal that ends a line _NL or _NEWLINE."
        raise marker.error("stands for indentation, but no newline comes with it", fix)
    return newlines[0]


def line_end(newline: Definition, pattern: Node, indent_style: IndentStyle) -> Node:
    """The texts of the newline terminal that stop at a line break."""
    ending = Intersection((pattern, Concat((ANY_TEXT, b"\n"))))
    steps = Repeat(indent_style.step.encode(), 0, indent_style.max_depth)
    if not Grammar(Terminal(Difference(Concat((ending, steps)), pattern))).is_empty():
        fix = "Write it as /(\\r?\\n[\\t ]*)+/, or give another indent=."
        raise newline.error(f"cannot take an indentation of {indent_style.step!r}", fix)
    return ending


def indented(
    root: Node, indent_style: IndentStyle, edges: dict[Node, Edges], work: WorkMeter
) -> Node:
    """The texts of `root` in which each line starts with the steps of its level."""
    endings = _Indentation(root, indent_style, edges, work).run(root)
    return choice(copy for line, copy in endings.items() if line.level == 0)


class _Indentation(Product[_Line]):
    def __init__(
        self, root: Node, indent_style: IndentStyle, edges: dict[Node, Edges], work: WorkMeter
    ) -> None:
        super().__init__(_TOP, True, work)
        self._indent_style = indent_style
        self._edges = edges
        self._newlines = {node for node, its in edges.items() if its.ends_line}
        self._on_one_line = _free_of(root, [*self._newlines, INDENT, DEDENT])

    def variants(self, node: Node, state: _Line) -> dict[_Line, Node]:
        if node not in self._on_one_line or state == _TOP:
            return super().variants(node, state)
        # Most rules stay on one line, and all levels share those.
        if state.after is _After.TEXT:
            return {state: node}
        at_top = self.variants(node, _TOP)
        found = {state: at_top[_TOP]} if _TOP in at_top else {}
        if _WITHIN in at_top:
            found[_Line(state.level, _After.TEXT)] = self._started(state, at_top[_WITHIN])
        return found

    def leaf(self, node: Node, state: _Line) -> dict[_Line, Node]:
        level, after = state
        if node in self._newlines:
            return {_Line(level, _After.NEWLINE): self._started(state, node)}
        if node is INDENT:
            fits = after is _After.NEWLINE and level < self._indent_style.max_depth
            return {_Line(level + 1, _After.INDENT): b""} if fits else {}
        if node is DEDENT:
            fits = after in (_After.NEWLINE, _After.DEDENT) and level > 0
            return {_Line(level - 1, _After.DEDENT): b""} if fits else {}
        # The first text of a line. More white space would be read as more indentation.
        first = restricted(node, 0, _NOT_BLANK, self._edges, self._work)
        found = {} if first is None else {_WITHIN: first}
        return found | {_TOP: b""} if edges_of(node, self._edges).may_be_empty else found

    def _started(self, state: _Line, node: Node) -> Node:
        if state.after is _After.TEXT:
            return node
        return concat([self._indent_style.step.encode() * state.level, node])


def _free_of(root: Node, leaves: list[Node]) -> set[Node]:
    """The nodes below `root` that lead to none of `leaves`."""
    nodes = below(root)
    return set(nodes).difference(reachable(leaves, parents_of(nodes).__getitem__))
