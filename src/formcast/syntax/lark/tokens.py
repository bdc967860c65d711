"""The node for each token of a Lark grammar: its terminal, and the ignored text before it."""

from lark import Token

from formcast.errors import GrammarError
from formcast.ir import Grammar, Note
from formcast.ir.builders import choice
from formcast.ir.nodes import (
    ANY_TEXT,
    NOTHING,
    Chars,
    Concat,
    Difference,
    Intersection,
    Node,
    Ranges,
    Rule,
    Terminal,
)
from formcast.ir.placeholders import PlaceholderIndex, placeholder
from formcast.syntax import charsets
from formcast.syntax.lark.definitions import Definition, Scope
from formcast.syntax.lark.ignored import Gaps
from formcast.syntax.lark.neighbours import ANY, Edges, with_neighbours
from formcast.syntax.pattern import tree as trees
from formcast.syntax.pattern.atomic import EmptyLoop, atomic
from formcast.syntax.pattern.automaton import NO_CHAR, Graph, graphs_by_predecessor
from formcast.syntax.pattern.lower import Lowering, in_utf8
from formcast.syntax.pattern.machine import Machine
from formcast.syntax.source import WorkMeter

_MAX_BANS = 2
"""The most sets of forbidden next characters for one terminal. Each multiplies the rules."""

_TEXT = charsets.complement(NO_CHAR)
_LETTERS = ((0x41, 0x5A), (0x61, 0x7A))
_WORD = charsets.minus((*charsets.category("w", True), (0x80, charsets.LAST)), NO_CHAR)
"""Word characters. All of non-ASCII is included, to keep this set to a few ranges."""
_BREAK = charsets.complement(charsets.merged(_WORD + charsets.of("\"'")))
"""What may come right after a word. Before a quotation mark, it could be a string's prefix."""


def _first_match_only(
    tree: trees.Tree, written: Token, scope: Scope, work: WorkMeter, first_only: bool
) -> trees.Tree:
    """A terminal's tree; with `first_only`, one that matches only as far as `re.match` would."""
    if trees.reach(tree, 0, work) > 1:
        problem = "a terminal can look back at only one character before it"
        raise scope.error(written, problem, "Say what comes before it in the rule.")
    try:
        return atomic(tree, work) if first_only else tree
    except EmptyLoop:
        raise scope.error(written, EmptyLoop.PROBLEM, EmptyLoop.FIX) from None


def _matches_nothing(written: Token, scope: Scope) -> GrammarError:
    fix = "Look for an empty class, or an assertion that contradicts the rest."
    return scope.error(written, "no text matches this terminal", fix)


class Tokens:
    """Builds each token's node once. `notes` lists where one is narrower than the grammar.

    With `lexed`, tokens behave as after a lexer: no word runs into the next, and no name is a
    keyword.
    """

    def __init__(self, lexed: bool, work: WorkMeter) -> None:
        self.notes: list[Note] = []
        self.edges: dict[Node, Edges] = {}
        self._work = work
        self._lowering = Lowering(work)
        self._terminals: dict[trees.Tree, list[Node]] = {}
        self._nodes: dict[tuple[Node, Gaps | None], Node] = {}
        self._lexed = lexed
        self._keywords: list[Node] = []
        self._any_keyword = Rule("keyword")

    def gaps(
        self, ignored: dict[Definition, trees.Tree], once: bool, max_ignored: int | None
    ) -> Gaps | None:
        """What may stand between two tokens."""
        if not ignored:
            return None
        whole = [
            _first_match_only(tree, one.name, one.scope, self._work, True)
            for one, tree in ignored.items()
        ]
        if max_ignored is not None:
            self.notes.append(Note("%ignore", f"at most {max_ignored} ignored characters in a row"))
        runs = trees.rep(trees.alt(whole), 0, 1 if once else None)
        return Gaps(runs, max_ignored, self.edges, self._work)

    def of_tree(self, tree: trees.Tree, written: Token, scope: Scope, gaps: Gaps | None) -> Node:
        """The token of the terminal `tree`, whose errors point at `written`."""
        if tree not in self._terminals:
            self._work.spend(20)
            peeks = trees.reach(tree, 0, self._work) or trees.reach(tree, -1, self._work)
            meant = _first_match_only(
                tree, written, scope, self._work, bool(tree.traits & trees.LAZY)
            )
            terminals = self._in_context(meant, written, scope) if peeks else self._alone(meant)
            if not terminals:
                raise _matches_nothing(written, scope)
            if self._lexed:
                terminals = dict(self._as_lexed(tree, *one) for one in terminals.items())
            self.edges |= terminals
            self._terminals[tree] = list(terminals)
        return choice(self.after_gap(terminal, gaps) for terminal in self._terminals[tree])

    def terminal(
        self, regular: Node, written: Token, scope: Scope, ends_line: bool = False
    ) -> Node:
        """Registers a terminal that is already nodes, and may start and end with any character."""
        self._work.spend(100)
        grammar = Grammar(Terminal(regular))
        if grammar.is_empty():
            raise _matches_nothing(written, scope)
        self.edges[grammar.root] = Edges(
            (_TEXT, _TEXT), may_be_empty=grammar.matches(""), ends_line=ends_line
        )
        return grammar.root

    def sealed(self, node: Node, first: Ranges = _TEXT, last: Ranges = _TEXT) -> Node:
        """Hides a token that is not regular behind a placeholder, until `whole_text`."""
        token = placeholder("token", node)
        self.edges[token] = Edges((first, last), regular=False)
        return token

    def after_gap(self, terminal: Node, gaps: Gaps | None) -> Node:
        if gaps is None:
            return terminal
        if (terminal, gaps) not in self._nodes:
            self._nodes[terminal, gaps] = self._after_gap(terminal, gaps)
        return self._nodes[terminal, gaps]

    def whole_text(self, root: Node) -> Node:
        """Finishes the grammar at `root`: enforces the neighbours and restores hidden tokens."""
        self._any_keyword.body = choice(self._keywords)
        root = with_neighbours(root, self.edges, self._work)
        if all(edges.regular for edges in self.edges.values()):
            return root
        return PlaceholderIndex(root).filled(lambda token: token.widest)

    def _as_lexed(self, tree: trees.Tree, node: Node, edges: Edges) -> tuple[Node, Edges]:
        """The terminal as a lexer reads it, which differs for a keyword or a name."""
        (first, last), (before, after) = edges.chars, edges.neighbours
        # Each distinct set of neighbours multiplies the rules, so narrow supersets to `_BREAK`.
        if after != ANY and not charsets.minus(_BREAK, after):
            return node, edges._replace(neighbours=(before, _BREAK))
        if after != ANY or not charsets.common(first, _LETTERS) or charsets.minus(last, _WORD):
            return node, edges
        if isinstance(tree, trees.Literal) and tree.text.isalpha():
            self._keywords.append(node)
        elif tree.most == trees.ENDLESS:
            node = Difference(node, self._any_keyword)
        return Terminal(node), edges._replace(neighbours=(before, _BREAK))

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
        if len(bans) > _MAX_BANS:
            allowed, ends = ANY, frozenset[int]()
            for after in bans:
                allowed, ends = charsets.common(allowed, after), ends | followers.pop(after)
            followers[allowed], exact = ends, False
        note = Note(
            str(written), "a next token that would leave its look-ahead undecided is not generated"
        )
        if not exact and note not in self.notes:
            self.notes.append(note)
        return followers

    def _chars(self, tree: trees.Tree) -> tuple[Ranges, Ranges]:
        return trees.edge(tree, 0, self._work), trees.edge(tree, -1, self._work)

    def _after_gap(self, terminal: Node, gaps: Gaps) -> Node:
        edges = self.edges[terminal]
        if not edges.regular:
            first = charsets.minus(edges.chars[0], NO_CHAR)
            return Concat((gaps.before_all(first), terminal))
        kinds = gaps.before(edges.chars[0])
        if len(kinds) == 1 and not edges.may_be_empty:
            return Concat((kinds[0][0], terminal))
        options: list[Node] = [b""] if edges.may_be_empty else []
        for gap, first in kinds:
            starting = Terminal(Intersection((terminal, Concat((Chars(first), ANY_TEXT)))))
            self.edges[starting] = edges._replace(
                chars=(first, edges.chars[-1]), may_be_empty=False
            )
            options.append(Concat((gap, starting)))
        return choice(options)
