"""The node for each token of a Lark grammar: its terminal, and the ignored text before it."""

from lark import Token

from formcast.ir import Grammar, Note
from formcast.ir.nodes import (
    ANY_TEXT,
    NOTHING,
    Chars,
    Concat,
    Intersection,
    Node,
    Ranges,
    Terminal,
)
from formcast.syntax import charsets
from formcast.syntax.lark.definitions import Definition, Scope
from formcast.syntax.lark.ignored import Gaps
from formcast.syntax.lark.neighbours import ANY, Edges, with_neighbours
from formcast.syntax.pattern import tree as trees
from formcast.syntax.pattern.atomic import EmptyLoop, atomic
from formcast.syntax.pattern.automaton import NO_CHAR, Graph, graphs_by_predecessor
from formcast.syntax.pattern.lower import Lowering, choice, in_utf8
from formcast.syntax.pattern.machine import Machine
from formcast.syntax.source import Work

_MOST_BANS = 2
"""Each set of characters that a terminal may ban after itself multiplies the rules."""


def _as_matched(
    tree: trees.Tree, written: Token, scope: Scope, work: Work, first_only: bool
) -> trees.Tree:
    """A terminal's tree; with `first_only`, one that matches only as far as `re.match` would."""
    if trees.reach(tree, 0, work) > 1:
        problem = "a terminal can look back at only one character before it"
        raise scope.error(written, problem, "Say what comes before it in the rule.")
    try:
        return atomic(tree, work) if first_only else tree
    except EmptyLoop:
        raise scope.error(written, EmptyLoop.PROBLEM, EmptyLoop.FIX) from None


class Tokens:
    """Builds each token once. `notes` gathers where they are narrower than the grammar."""

    def __init__(
        self, ignored: dict[Definition, trees.Tree], max_ignored: int | None, work: Work
    ) -> None:
        self.notes: list[Note] = []
        self._work = work
        self._lowering = Lowering(work)
        self._nodes: dict[trees.Tree, Node] = {}
        self._edges: dict[Node, Edges] = {}
        whole = [
            _as_matched(tree, one.name, one.scope, work, True) for one, tree in ignored.items()
        ]
        self._gaps = Gaps(whole, max_ignored, self._edges, work) if ignored else None
        if ignored and max_ignored is not None:
            self.notes.append(Note("%ignore", f"at most {max_ignored} ignored characters in a row"))

    def node(self, tree: trees.Tree, written: Token, scope: Scope) -> Node:
        """The token of the terminal `tree`, whose errors point at `written`."""
        if tree not in self._nodes:
            self._work.spend(20)
            peeks = trees.reach(tree, 0, self._work) or trees.reach(tree, -1, self._work)
            meant = _as_matched(tree, written, scope, self._work, bool(tree.traits & trees.LAZY))
            terminals = self._in_context(meant, written, scope) if peeks else self._alone(meant)
            if not terminals:
                fix = "Look for an empty class, or an assertion that contradicts the rest."
                raise scope.error(written, "no text matches this terminal", fix)
            self._edges |= terminals
            self._nodes[tree] = choice(map(self._after_gap, terminals))
        return self._nodes[tree]

    def whole_text(self, root: Node) -> Node:
        """The grammar whose rules, built out of these tokens, start at `root`."""
        root = Concat((root, self._gaps.at_end())) if self._gaps else root
        return with_neighbours(root, self._edges, self._work)

    def _alone(self, tree: trees.Tree) -> dict[Node, Edges]:
        node = self._lowering.whole(tree)
        if isinstance(node, bytes):
            return {node: Edges(self._chars(tree), may_be_empty=not node)}
        grammar = Grammar(Terminal(node))
        self._work.spend(100)
        if grammar.is_empty():
            return {}
        may_be_empty = not tree.least and grammar.matches("")
        return {grammar.root: Edges(self._chars(tree), may_be_empty=may_be_empty)}

    def _in_context(self, tree: trees.Tree, written: Token, scope: Scope) -> dict[Node, Edges]:
        """A terminal whose assertions look outside it, split by the neighbours that they want."""
        if not tree.least:
            problem = "a terminal with assertions may not match an empty text"
            raise scope.error(written, problem, "Join it to the terminal next to it.")
        terminals: dict[Node, Edges] = {}
        for before, graph in graphs_by_predecessor(Machine(tree, self._work)).items():
            for after, ends in self._followers(graph, written).items():
                if (node := graph.node(ends, in_utf8)) is not NOTHING:
                    terminals[Terminal(node)] = Edges(self._chars(tree), (before, after))
        return terminals

    def _followers(self, graph: Graph, written: Token) -> dict[Ranges, frozenset[int]]:
        followers, exact = graph.ends_by_follower()
        bans = [after for after in followers if after != ANY and charsets.common(after, NO_CHAR)]
        if len(bans) > _MOST_BANS:
            allowed, ends = ANY, frozenset[int]()
            for after in bans:
                allowed, ends = charsets.common(allowed, after), ends | followers.pop(after)
            followers[allowed], exact = ends, False
        note = Note(str(written), "no token comes right after it that might sway its look-ahead")
        if not exact and note not in self.notes:
            self.notes.append(note)
        return followers

    def _chars(self, tree: trees.Tree) -> tuple[Ranges, Ranges]:
        return trees.edge(tree, 0, self._work), trees.edge(tree, -1, self._work)

    def _after_gap(self, terminal: Node) -> Node:
        if self._gaps is None:
            return terminal
        edges = self._edges[terminal]
        kinds = self._gaps.before(edges.chars[0])
        if len(kinds) == 1 and not edges.may_be_empty:
            return Concat((kinds[0][0], terminal))
        options: list[Node] = [b""] if edges.may_be_empty else []
        for gap, first in kinds:
            starting = Terminal(Intersection((terminal, Concat((Chars(first), ANY_TEXT)))))
            self._edges[starting] = Edges((first, edges.chars[-1]), edges.wants)
            options.append(Concat((gap, starting)))
        return choice(options)
