"""Threads a finite state through a grammar's rules, from each token to the next.

The state is what one token requires of the next, which may be in another rule. Each rule is copied
for the states in which it can begin and end. If `word: "a" | "b"` and only `"b"` may follow `"a"`,
then `word word` becomes `word_ending_in_a word_after_a | word_ending_in_b word`. This is the usual
product of a grammar and an automaton, built only as far as it is reachable.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable
from typing import Generic, TypeVar

from formcast.ir.builders import choices_by_key, concat
from formcast.ir.nodes import Choice, Concat, Node, Repeat, Rule
from formcast.syntax.source import WorkMeter

State = TypeVar("State", bound=Hashable)


class Product(ABC, Generic[State]):
    """One pass, from left to right or, if not `forward`, with everything mirrored.

    A node's *variants* are its texts that can come in a state, split by the state after them.
    """

    def __init__(self, start: State, forward: bool, work: WorkMeter) -> None:
        self._start = start
        self._forward = forward
        self._work = work
        self._copies: dict[tuple[Rule, State], dict[State, Rule]] = {}
        self._users: dict[tuple[Rule, State], dict[tuple[Rule, State], None]] = defaultdict(dict)
        self._stale: dict[tuple[Rule, State], None] = {}
        self._leaves: dict[tuple[Node, State], dict[State, Node]] = {}
        self._loops: dict[Node, Rule] = {}
        self._current = Rule("start"), start
        """The rule being copied, and the state that it begins in."""

    def run(self, root: Node) -> dict[State, Rule]:
        """The variants of the whole grammar."""
        top = self._current
        top[0].body = root
        self._copies[top], self._stale[top] = {}, None
        # Iterate to a fixed point: when a rule gains an end state, its users are computed again.
        while self._stale:
            self._current = rule, state = self._stale.popitem()[0]
            copies = self._copies[self._current]
            for after, body in self.variants(rule.body, state).items():
                if after not in copies:
                    copies[after] = Rule(rule.name)
                    self._stale |= self._users[self._current]
                copies[after].body = body
        return self._copies[top]

    @abstractmethod
    def leaf(self, node: Node, state: State) -> dict[State, Node]:
        """The variants of a token."""

    def variants(self, node: Node, state: State) -> dict[State, Node]:
        self._work.spend(5)
        match node:
            case b"":
                return {state: node}
            case Rule():
                if (node, state) not in self._copies:
                    self._copies[node, state] = {}
                    self._stale[node, state] = None
                self._users[node, state][self._current] = None
                return dict(self._copies[node, state])
            case Concat():
                so_far: dict[State, Node] = {state: b""}
                for part in node.parts if self._forward else reversed(node.parts):
                    so_far = self._extended(so_far, part)
                return so_far
            case Choice():
                return choices_by_key([self.variants(option, state) for option in node.options])
            case Repeat():
                return self._repeated(node, state)
            case _:
                if (node, state) not in self._leaves:
                    self._leaves[node, state] = self.leaf(node, state)
                return self._leaves[node, state]

    def _extended(self, so_far: dict[State, Node], part: Node) -> dict[State, Node]:
        found = []
        for state, earlier in so_far.items():
            variants = self.variants(part, state)
            if len(variants) > 1 and not isinstance(earlier, bytes):
                earlier = Rule("shared", earlier)
            found.append({after: self._pair(earlier, later) for after, later in variants.items()})
        return choices_by_key(found)

    def _pair(self, earlier: Node, later: Node) -> Node:
        self._work.spend(5)
        return concat((earlier, later) if self._forward else (later, earlier))

    def _repeated(self, loop: Repeat, state: State) -> dict[State, Node]:
        if state == self._start and (once := self.variants(loop.body, state)).keys() <= {state}:
            if once:
                return {state: Repeat(once[state], loop.min, loop.max)}
            return {} if loop.min else {state: b""}
        rounds: list[dict[State, Node]] = [{state: b""}]
        for _ in range(loop.min if loop.max is None else loop.max):
            further = self._extended(rounds[-1], loop.body)
            rounds.append({after: Rule("rounds", node) for after, node in further.items()})
            self._work.spend(1)
        if loop.max is not None:
            return choices_by_key(rounds[loop.min :])
        if loop.body not in self._loops:
            any_number = self._loops[loop.body] = Rule("loop")
            any_number.body = Choice((b"", Concat((any_number, loop.body))))
        return self._extended(rounds[-1], self._loops[loop.body])
