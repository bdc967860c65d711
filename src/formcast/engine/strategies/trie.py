"""Scoring continuations of one prompt over a trie of their tokens.

For the options "New York", "New Delhi" and "Paris", the logits after the prompt score both " New"
and " Paris", and those after " New" score both " York" and " Delhi". So the model reads one token
for the three. A `Branch` is one row of a pass: it follows one way down the trie, and reads the
log-probabilities of all the edges that leave the nodes on its way.
"""

from __future__ import annotations

from collections import abc
from dataclasses import dataclass, field, replace

import numpy as np

from formcast.engine.cache import CacheHandle
from formcast.engine.request import Continuation
from formcast.engine.sequence import (
    PassCounts,
    Position,
    Sequence,
    SequenceGroup,
    Speculation,
    Verdict,
)
from formcast.errors import FormcastError
from formcast.sampling import Query

_END = -1
"""The edge for any end token."""


@dataclass(slots=True, eq=False)
class Node:
    token: int = _END
    """The token on the edge that leads here."""
    logprob: float | None = None
    """That token's log-probability, once the model has run for the parent."""
    children: dict[int, Node] = field(default_factory=dict)
    claimed: bool = False
    """Whether a branch has read the logits after this node, or is about to."""


class Branch(Sequence):
    """Reads the logits after each of `nodes`, of which the first is where `path` ends."""

    def __init__(self, trie: ContinuationTrie, path: list[int], nodes: list[Node]) -> None:
        prompt = trie.group.request.prompt
        super().__init__(replace(prompt, tokens=prompt.tokens + path))
        self.counts = trie.counts
        self.nodes = nodes
        self.chance: float | None = None
        """Where the nodes after the first are only a guess, how likely they are to be needed."""
        self._trie = trie

    def plan(self, speculation: Speculation) -> list[Position]:
        least = speculation.least_chance
        if self.chance is not None and (least is None or self.chance < least):
            for node in self.nodes[1:]:
                node.claimed = False
            del self.nodes[1:]
        nodes = self.nodes[: speculation.positions]
        drafts = [*(node.token for node in nodes[1:]), None]
        return [
            Position(Query(token=0, top=0, targets=self._targets(node)), draft=draft)
            for node, draft in zip(nodes, drafts, strict=True)
        ]

    def advance(self, plan: list[Position], verdicts: abc.Iterator[Verdict]) -> None:
        for node, (answer, _) in zip(self.nodes, verdicts, strict=False):
            logprobs = dict(zip(self._targets(node), answer.targets, strict=True))
            if _END in node.children:
                ends = [logprobs[token] for token in self._trie.ends] or [0.0]
                logprobs[_END] = float(np.logaddexp.reduce(ends))
            for token, child in node.children.items():
                child.logprob = logprobs[token]
        self.text.tokens.extend(node.token for node in self.nodes[1 : len(plan) + 1])
        del self.nodes[: len(plan)]

    def _targets(self, node: Node) -> list[int]:
        ends = self._trie.ends if _END in node.children else ()
        return [*(token for token in node.children if token != _END), *ends]


class ContinuationTrie:
    """The continuations of a group's prompt, and the branches that are scoring them.

    The first branch reads the prompt, and keeps its slot for the others to fork from.
    """

    def __init__(self, group: SequenceGroup, continuations: abc.Sequence[Continuation]) -> None:
        self.group = group
        self.ends = group.cache.backend.tokenizer.vocabulary.eos_ids
        self.counts = PassCounts()
        self.first: Branch | None = None
        self._branches: list[Branch] = []
        self._root = Node()
        self._paths = [self._insert(continuation) for continuation in continuations]

    @property
    def error(self) -> FormcastError | None:
        return next((branch.error for branch in self._branches if branch.error), None)

    def begin(
        self, number: int, handle: CacheHandle | None = None, chance: float | None = None
    ) -> None:
        """Starts the prompt's branch. On a model that can rewind, it goes on with `number`."""
        rewinds = self.group.cache.backend.cheap_rewind or len(self._paths) == 1
        self.first = self.follow(number, None if rewinds else 1)
        if self.first is not None:
            self.first.handle, self.first.chance = handle or self.first.handle, chance

    def follow(self, number: int, most: int | None = None) -> Branch | None:
        """Starts a branch for the part of continuation `number` that no other branch covers."""
        path = self._paths[number]
        above = [self._root, *path][: len(path)]
        if not (nodes := [node for node in above if not node.claimed][:most]):
            return None
        for node in nodes:
            node.claimed = True
        tokens = [node.token for node in path[: above.index(nodes[0])]]
        self._branches.append(branch := Branch(self, tokens, nodes))
        return branch

    def running(self) -> list[Sequence]:
        """The branches that wait for the model. The others give back their slots."""
        for branch in self._branches:
            if not branch.nodes and branch is not self.first:
                # If the prompt has lost its slot, this one is the next best to fork from.
                self.group.retire(branch, keep=self.first is None or not self.first.handle.length)
        self._branches = [branch for branch in self._branches if branch.nodes]
        return list(self._branches)

    def close(self, *, keep: bool) -> None:
        for branch in self._branches:
            if branch is not self.first:
                self.group.retire(branch, keep=False)
        if self.first is not None:
            self.group.retire(self.first, keep=keep)

    def bound(self, number: int) -> float:
        """The most that a continuation's log-probability can be: that of its tokens so far."""
        return sum(node.logprob or 0.0 for node in self._paths[number])

    def is_scored(self, number: int) -> bool:
        return all(node.logprob is not None for node in self._paths[number])

    def scores(self) -> list[list[float]]:
        return [[node.logprob or 0.0 for node in path] for path in self._paths]

    def _insert(self, continuation: Continuation) -> list[Node]:
        node, path = self._root, []
        for token in (*continuation.tokens, *[_END] * continuation.ends):
            path.append(node := node.children.setdefault(token, Node(token)))
        return path
