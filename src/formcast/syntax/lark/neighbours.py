"""Enforces what terminals such as `/if\\b/` ask of the characters next to them.

The neighbouring character belongs to another token, perhaps in another rule. So the set of
characters that the last token allows next is threaded through the grammar as a state (see
`states`). One pass goes left to right for look-aheads, and another right to left for look-behinds.
"""

from typing import Final, NamedTuple

from formcast.ir.builders import choice, concat
from formcast.ir.nodes import ANY_TEXT, Chars, Intersection, Node, Ranges, Terminal
from formcast.syntax import charsets
from formcast.syntax.lark.states import Product
from formcast.syntax.pattern.automaton import NO_CHAR
from formcast.syntax.source import WorkMeter

ANY: Final = charsets.EVERYTHING
"""The neighbours of a token without assertions: any character, or the edge of the text."""


class Edges(NamedTuple):
    """A terminal's own end characters, and the neighbours that it allows, each as (left, right)."""

    chars: tuple[Ranges, Ranges]
    neighbours: tuple[Ranges, Ranges] = (ANY, ANY)
    may_be_empty: bool = False
    regular: bool = True
    """If not, it cannot be intersected, so it fits a neighbour only if all of its texts do."""
    ends_line: bool = False
    """Whether it is the newline of an indented grammar."""


def with_neighbours(root: Node, edges: dict[Node, Edges], work: WorkMeter) -> Node:
    """The texts of `root` in which every terminal has the neighbours that it wants."""
    for side in (-1, 0):
        if any(one.neighbours[side] != ANY for one in edges.values()):
            endings = _Neighbours(edges, side, work).run(root).items()
            root = choice(copy for after, copy in endings if charsets.common(after, NO_CHAR))
    return root


def restricted(
    node: Node, side: int, wanted: Ranges, edges: dict[Node, Edges], work: WorkMeter
) -> Node | None:
    """A token's texts whose first (`side` 0) or last (-1) character is in `wanted`, if any."""
    its = edges_of(node, edges)
    if not its.regular:
        return None if charsets.minus(its.chars[side], wanted) else node
    own = charsets.minus(its.chars[side], NO_CHAR)
    work.spend(20 + len(own) + len(wanted))
    fitting = charsets.common(own, wanted)
    if not fitting or (fitting == own and not its.may_be_empty):
        return node if fitting else None
    outline = (ANY_TEXT, Chars(fitting)) if side else (Chars(fitting), ANY_TEXT)
    node = Terminal(Intersection((node, concat(outline))))
    edges[node] = its._replace(may_be_empty=False)
    return node


def edges_of(node: Node, edges: dict[Node, Edges]) -> Edges:
    if not isinstance(node, bytes):
        return edges[node]
    text = node.decode()
    return Edges((charsets.of(text[0]), charsets.of(text[-1])))


class _Neighbours(Product[Ranges]):
    """One pass: `side` -1 checks what follows each token, and 0 what precedes it."""

    def __init__(self, edges: dict[Node, Edges], side: int, work: WorkMeter) -> None:
        super().__init__(ANY, bool(side), work)
        self._edges = edges
        self._side = side

    def variants(self, node: Node, state: Ranges) -> dict[Ranges, Node]:
        self._work.spend(len(state) // 32)
        return super().variants(node, state)

    def leaf(self, node: Node, state: Ranges) -> dict[Ranges, Node]:
        edges = edges_of(node, self._edges)
        after = edges.neighbours[self._side]
        if state == ANY:
            return {after: node}
        fitting = restricted(node, -1 - self._side, state, self._edges, self._work)
        variants = {} if fitting is None else {after: fitting}
        return variants | {state: b""} if edges.may_be_empty else variants
