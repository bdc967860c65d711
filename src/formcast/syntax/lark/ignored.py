"""What `%ignore` lets stand between two tokens.

Lark takes the whole of an ignored terminal's first match: a comment runs to the end of its
line, and no token can start within it. So which runs of ignored text may come before a token
depends on that token's first character.
"""

from contextlib import suppress

from formcast.grammar.nodes import ANY_CHAR, Intersection, Node, Ranges, Repeat, Terminal
from formcast.syntax import charsets
from formcast.syntax.lark.neighbours import Edges
from formcast.syntax.pattern import tree as trees
from formcast.syntax.pattern.atomic import EmptyLoop, atomic
from formcast.syntax.pattern.automaton import Graph
from formcast.syntax.pattern.lower import in_utf8
from formcast.syntax.pattern.machine import Machine
from formcast.syntax.source import Work


class Gaps:
    """The runs of ignored text, the empty one among them. Each new node is added to `edges`."""

    def __init__(
        self, ignored: list[trees.Tree], longest: int | None, edges: dict[Node, Edges], work: Work
    ) -> None:
        self._longest = longest
        self._edges = edges
        self._work = work
        runs = trees.rep(trees.alt([_first_match(tree, work) for tree in ignored]), 0, None)
        self._chars = trees.edge(runs, 0, work), trees.edge(runs, -1, work)
        self._graph = Graph(Machine(runs, work))
        self._kinds = self._graph.ends_before()
        self._nodes: dict[frozenset[int], Node] = {}

    def at_end(self) -> Node:
        return self._node(self._graph.ends())

    def before(self, first: Ranges) -> list[tuple[Node, Ranges]]:
        """Splits a token's first characters by the gaps that may come before them."""
        self._work.spend(len(first) * len(self._kinds))
        shares = [(ends, charsets.common(first, chars)) for ends, chars in self._kinds.items()]
        return [(self._node(ends), chars) for ends, chars in shares if chars]

    def _node(self, ends: frozenset[int]) -> Node:
        if ends not in self._nodes:
            runs = self._graph.node(ends, in_utf8)
            if self._longest is not None:
                runs = Intersection((runs, Repeat(ANY_CHAR, 0, self._longest)))
            self._nodes[ends] = gap = Terminal(runs)
            self._edges[gap] = Edges(self._chars, may_be_empty=True)
        return self._nodes[ends]


def _first_match(tree: trees.Tree, work: Work) -> trees.Tree:
    with suppress(EmptyLoop):
        return atomic(tree, work)
    return tree
