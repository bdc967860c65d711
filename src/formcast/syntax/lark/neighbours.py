"""Enforces what terminals such as `/if\\b/` ask of the characters next to them.

That neighbour belongs to another token, perhaps of another rule. So what the last token wants
is threaded through the grammar as a state, and each rule is copied for the states in which it
can begin and end. One pass goes left to right for look-aheads, and one back for look-behinds.
"""

from collections import defaultdict
from typing import Final, NamedTuple, TypeAlias

from formcast.ir.nodes import (
    ANY_TEXT,
    Chars,
    Choice,
    Concat,
    Intersection,
    Node,
    Ranges,
    Repeat,
    Rule,
    Terminal,
)
from formcast.syntax import charsets
from formcast.syntax.pattern.automaton import NO_CHAR
from formcast.syntax.pattern.lower import choice, concat
from formcast.syntax.source import Work

ANY: Final = charsets.EVERYTHING
"""What a token wants of a neighbour when it does not care, even whether there is one."""

Variants: TypeAlias = dict[Ranges, Node]
"""A node's texts, split by what their last token wants of the next character."""


class Edges(NamedTuple):
    """The two ends of a terminal, each pair as (left, right)."""

    chars: tuple[Ranges, Ranges]
    wants: tuple[Ranges, Ranges] = (ANY, ANY)
    may_be_empty: bool = False


def with_neighbours(root: Node, edges: dict[Node, Edges], work: Work) -> Node:
    """The texts of `root` in which every terminal has the neighbours that it wants."""
    for side in (-1, 0):
        if any(one.wants[side] != ANY for one in edges.values()):
            root = _Pass(edges, side, work).run(root)
    return root


class _Pass:
    """Described for `side` -1, the right of each token. For 0 everything is mirrored."""

    def __init__(self, edges: dict[Node, Edges], side: int, work: Work) -> None:
        self._edges = edges
        self._side = side
        self._work = work
        self._copies: dict[tuple[Rule, Ranges], dict[Ranges, Rule]] = {}
        self._users: dict[tuple[Rule, Ranges], dict[tuple[Rule, Ranges], None]] = defaultdict(dict)
        self._stale: dict[tuple[Rule, Ranges], None] = {}
        self._leaves: dict[tuple[Node, Ranges], Variants] = {}
        self._loops: dict[Node, Rule] = {}
        self._current = Rule("start"), ANY
        """The rule being copied, and the state that it begins in."""

    def run(self, root: Node) -> Node:
        top = self._current
        top[0].body = root
        self._variants(*top)
        # A rule that is found to end in one more state makes all that use it stale.
        while self._stale:
            self._current = rule, wanted = self._stale.popitem()[0]
            copies = self._copies[self._current]
            for after, body in self._variants(rule.body, wanted).items():
                if after not in copies:
                    copies[after] = Rule(rule.name)
                    self._stale |= self._users[self._current]
                copies[after].body = body
        endings = self._copies[top].items()
        return choice(copy for after, copy in endings if charsets.common(after, NO_CHAR))

    def _variants(self, node: Node, wanted: Ranges) -> Variants:
        """The texts of `node` that are empty or start with a character in `wanted`."""
        self._work.spend(5 + len(wanted) // 32)
        match node:
            case b"":
                return {wanted: node}
            case Rule():
                if (node, wanted) not in self._copies:
                    self._copies[node, wanted] = {}
                    self._stale[node, wanted] = None
                self._users[node, wanted][self._current] = None
                return dict(self._copies[node, wanted])
            case Concat():
                so_far: Variants = {wanted: b""}
                for part in node.parts if self._side else reversed(node.parts):
                    so_far = self._extended(so_far, part)
                return so_far
            case Choice():
                return _merged([self._variants(option, wanted) for option in node.options])
            case Repeat():
                return self._repeated(node, wanted)
            case _:
                if (node, wanted) not in self._leaves:
                    self._leaves[node, wanted] = self._leaf(node, wanted)
                return self._leaves[node, wanted]

    def _extended(self, so_far: Variants, part: Node) -> Variants:
        found = []
        for wanted, earlier in so_far.items():
            variants = self._variants(part, wanted)
            if len(variants) > 1 and not isinstance(earlier, bytes):
                earlier = Rule("shared", earlier)
            found.append({after: self._pair(earlier, later) for after, later in variants.items()})
        return _merged(found)

    def _pair(self, earlier: Node, later: Node) -> Node:
        self._work.spend(5)
        return concat((earlier, later) if self._side else (later, earlier))

    def _repeated(self, loop: Repeat, wanted: Ranges) -> Variants:
        if wanted == ANY and (once := self._variants(loop.body, ANY)).keys() <= {ANY}:
            if once:
                return {ANY: Repeat(once[ANY], loop.min, loop.max)}
            return {} if loop.min else {ANY: b""}
        rounds: list[Variants] = [{wanted: b""}]
        for _ in range(loop.min if loop.max is None else loop.max):
            further = self._extended(rounds[-1], loop.body)
            rounds.append({after: Rule("rounds", node) for after, node in further.items()})
            self._work.spend(1)
        if loop.max is not None:
            return _merged(rounds[loop.min :])
        if loop.body not in self._loops:
            any_number = self._loops[loop.body] = Rule("loop")
            any_number.body = Choice((b"", Concat((any_number, loop.body))))
        return self._extended(rounds[-1], self._loops[loop.body])

    def _leaf(self, node: Node, wanted: Ranges) -> Variants:
        if isinstance(node, bytes):
            text = node.decode()
            edges = Edges((charsets.of(text[0]), charsets.of(text[-1])))
        else:
            edges = self._edges[node]
        after = edges.wants[self._side]
        if wanted == ANY:
            return {after: node}
        own = charsets.minus(edges.chars[-1 - self._side], NO_CHAR)
        self._work.spend(20 + len(own) + len(wanted))
        fitting = charsets.common(own, wanted)
        if fitting and (fitting != own or edges.may_be_empty):
            node = Terminal(Intersection((node, self._pair(Chars(fitting), ANY_TEXT))))
            self._edges[node] = edges._replace(may_be_empty=False)
        variants: Variants = {after: node} if fitting else {}
        return variants | {wanted: b""} if edges.may_be_empty else variants


def _merged(alternatives: list[Variants]) -> Variants:
    options: dict[Ranges, list[Node]] = defaultdict(list)
    for variants in alternatives:
        for after, node in variants.items():
            options[after].append(node)
    return {after: choice(nodes) for after, nodes in options.items()}
