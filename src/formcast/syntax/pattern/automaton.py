"""Builds a finite automaton for a regex whose assertions `lower` cannot express as nodes."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property, reduce
from operator import or_
from typing import TypeAlias

from formcast.ir.flat import reachable
from formcast.ir.nodes import NOTHING, Automaton, Node, Ranges
from formcast.syntax import charsets
from formcast.syntax.pattern.machine import (
    DONE,
    MATCHED,
    Machine,
    Past,
    Step,
    Threads,
    bits,
    matches_at_end,
)

_SMALL = 128
"""Up to this many states, an automaton is made deterministic and minimal.

Every redundant state costs the kernel a walk over the vocabulary. Larger automata stay
nondeterministic, and the kernel builds only the subsets of states that a text reaches.
"""

NO_CHAR = charsets.SURROGATES
"""Stands for the start or end of the text in a set of neighbours. No text holds a surrogate."""

State: TypeAlias = tuple[Past, Threads]
Edges: TypeAlias = list[dict[int, int]]
"""For each state, the classes that lead to each next state, as a bit mask."""


class Graph:
    """All the states that a tree's machine can reach."""

    def __init__(self, machine: Machine, start: State | None = None) -> None:
        self._work = machine.work
        self._machine = machine
        self._states = [start or _start(machine, machine.first_step())]
        self._edges: Edges = []
        if not self._explore(deterministic=True):
            self._explore(deterministic=False)

    def ends(self) -> frozenset[int]:
        """The states in which the tree has matched, if the text ends there."""
        return frozenset(
            number
            for number, (_, threads) in enumerate(self._states)
            if matches_at_end(threads, self._work)
        )

    def ends_before(self, char_class: int) -> frozenset[int]:
        """The states in which the tree has matched, if a character of this class comes next.

        A look-ahead that this character does not settle counts as if the text ended after it.
        """
        return frozenset(
            number
            for number, (past, threads) in self._matches.items()
            if matches_at_end(self._machine.step(past, char_class).move(threads), self._work)
        )

    def ends_by_follower(self) -> tuple[dict[Ranges, frozenset[int]], bool]:
        """The states in which the tree has matched, by the characters that may come next.

        Characters that leave a look-ahead undecided are omitted. The flag is true if there are
        none.
        """
        states: dict[Ranges, set[int]] = defaultdict(set)
        exact = True
        for number, (past, threads) in self._matches.items():
            spans = list(NO_CHAR if matches_at_end(threads, self._work) else ())
            for char_class, ranges in enumerate(self._machine.classes):
                self._work.spend(2 + len(ranges))
                left = self._machine.step(past, char_class).move(threads)
                if MATCHED in left:
                    spans += ranges
                elif left:
                    exact = False
            if spans:
                states[charsets.merged(spans)].add(number)
        return {chars: frozenset(numbers) for chars, numbers in states.items()}, exact

    def node(self, ends: frozenset[int], spell: Callable[[Ranges], Node]) -> Node:
        """The texts that lead to one of the states in `ends`."""
        live = self._leading_to(ends)
        if 0 not in live:
            return NOTHING
        blocks = self._blocks(live, ends)

        @cache
        def label(mask: int) -> Node:
            spans = [span for one in bits(mask) for span in self._machine.classes[one]]
            self._work.spend(len(spans))
            return spell(charsets.merged(spans))

        members = {block: state for state, block in blocks.items()}
        edges = tuple(
            tuple((label(mask), target) for target, mask in self._between(state, blocks))
            for state in members.values()
        )
        return Automaton(edges, tuple(sorted({blocks[state] for state in ends})))

    @cached_property
    def _matches(self) -> dict[int, State]:
        """The states in which some thread has finished the pattern, with only those threads."""
        return {
            number: (past, done)
            for number, (past, threads) in enumerate(self._states)
            if (done := frozenset(thread for thread in threads if thread.at == DONE))
        }

    def _explore(self, deterministic: bool) -> bool:
        machine = self._machine
        self._states, self._edges = self._states[:1], []
        numbers = {self._states[0]: 0}
        for past, threads in self._states:
            if deterministic and len(numbers) > _SMALL:
                return False
            edges: dict[int, int] = defaultdict(int)
            waiting = sorted((one for one in threads if one.at != DONE), key=hash)
            for group in [waiting] if deterministic else [[one] for one in waiting]:
                movers = frozenset(group)
                for char_class in bits(reduce(or_, map(machine.reads, group), 0)):
                    self._work.spend(2)
                    step = machine.step(past, char_class)
                    state = step.past, step.move(movers)
                    if state[1]:
                        if numbers.setdefault(state, len(numbers)) == len(self._states):
                            self._states.append(state)
                        edges[numbers[state]] |= 1 << char_class
            self._edges.append(edges)
        return True

    def _leading_to(self, ends: frozenset[int]) -> set[int]:
        sources = defaultdict(list)
        for state, edges in enumerate(self._edges):
            self._work.spend(2 + len(edges))
            for target in edges:
                sources[target].append(state)
        return set(reachable(ends, sources.__getitem__))

    def _blocks(self, live: set[int], ends: frozenset[int]) -> dict[int, int]:
        """Minimizes by partition refinement: maps each live state to its equivalence class."""
        states = sorted(live)
        if len(states) > _SMALL:
            return {state: number for number, state in enumerate(states)}
        blocks = dict.fromkeys(states, 0)
        while True:
            self._work.spend(3 * len(states))
            numbers: dict[object, int] = {}
            finer = {}
            for state in states:
                behaviour = blocks[state], state in ends, self._between(state, blocks)
                finer[state] = numbers.setdefault(behaviour, len(numbers))
            if finer == blocks:
                return blocks
            blocks = finer

    def _between(self, state: int, blocks: dict[int, int]) -> tuple[tuple[int, int], ...]:
        """A state's edges to blocks."""
        masks: dict[int, int] = defaultdict(int)
        for target, mask in self._edges[state].items():
            if target in blocks:
                masks[blocks[target]] |= mask
        return tuple(sorted(masks.items()))


def graphs_by_predecessor(machine: Machine) -> dict[Ranges, Graph]:
    """A graph for each kind of character before a match that the tree's look-behinds tell apart."""
    first = machine.first_step()
    starts = {_start(machine, first): NO_CHAR}
    for char_class, ranges in enumerate(machine.classes):
        start = _start(machine, machine.step(first.past, char_class))
        starts[start] = starts.get(start, ()) + ranges
    return {charsets.merged(spans): Graph(machine, start) for start, spans in starts.items()}


def _start(machine: Machine, arrival: Step) -> State:
    return arrival.past, arrival.start(machine.start)
