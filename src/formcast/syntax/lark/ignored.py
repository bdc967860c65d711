"""Builds *gaps*: the runs of `%ignore`d text that may stand between two tokens.

Lark takes the whole of an ignored terminal's first match: a comment runs to the end of its
line, and no token can start within it. So which runs of ignored text may come before a token
depends on that token's first character.
"""

from collections import defaultdict

from formcast.ir.builders import choice
from formcast.ir.nodes import ANY_CHAR, Difference, Intersection, Node, Ranges, Repeat, Terminal
from formcast.syntax import charsets
from formcast.syntax.lark.neighbours import ANY, Edges
from formcast.syntax.pattern import tree as trees
from formcast.syntax.pattern.automaton import graphs_by_predecessor
from formcast.syntax.pattern.lower import in_utf8
from formcast.syntax.pattern.machine import Machine
from formcast.syntax.source import WorkMeter

Ends = tuple[frozenset[int], ...]
"""For each graph, the states in which a gap may stop."""


class Gaps:
    """Builds gap nodes from the regex `runs`, and records each new one in `edges`."""

    def __init__(
        self, runs: trees.Tree, longest: int | None, edges: dict[Node, Edges], work: WorkMeter
    ) -> None:
        self._longest = longest
        self._edges = edges
        self._work = work
        self._chars = trees.edge(runs, 0, work), trees.edge(runs, -1, work)
        machine = Machine(runs, work)
        self._graphs = graphs_by_predecessor(machine)
        spans: dict[Ends, list[tuple[int, int]]] = defaultdict(list)
        for char_class, ranges in enumerate(machine.classes):
            spans[tuple(graph.ends_before(char_class) for graph in self._graphs.values())] += ranges
        self._kinds = {ends: charsets.merged(found) for ends, found in spans.items()}
        self._nodes: dict[Ends, Node] = {}

    def at_end(self) -> Node:
        return self._node(tuple(graph.ends() for graph in self._graphs.values()))

    def before(self, first: Ranges) -> list[tuple[Node, Ranges]]:
        """Splits a token's first characters by the gaps that may come before them."""
        self._work.spend(len(first) * len(self._kinds))
        shares = [(ends, charsets.common(first, chars)) for ends, chars in self._kinds.items()]
        return [(self._node(ends), chars) for ends, chars in shares if chars]

    def before_all(self, first: Ranges) -> Node:
        """The gaps that may come before each of these characters."""
        kinds = [ends for ends, chars in self._kinds.items() if charsets.common(first, chars)]
        if not kinds:
            return self.at_end()
        return self._node(tuple(frozenset.intersection(*sets) for sets in zip(*kinds, strict=True)))

    def _node(self, ends: Ends) -> Node:
        if ends not in self._nodes:
            pairs = zip(self._graphs.items(), ends, strict=True)
            self._nodes[ends] = choice(
                self._gap(graph.node(states, in_utf8), before) for (before, graph), states in pairs
            )
        return self._nodes[ends]

    def _gap(self, runs: Node, before: Ranges) -> Node:
        """An optional run, which may be non-empty only after one of the characters `before`."""
        if self._longest is not None:
            runs = Intersection((runs, Repeat(ANY_CHAR, 0, self._longest)))
        gap = Terminal(runs if before == ANY else Difference(runs, b""))
        self._edges[gap] = Edges(self._chars, (before, ANY), may_be_empty=before == ANY)
        return gap if before == ANY else Repeat(gap, 0, 1)
