"""A Thompson-style NFA simulation that handles look-around, reading each character only once.

A thread that passes a look-ahead carries the look-ahead's own threads along until they match or
fail. For each look-behind, a thread starts at every position, so its outcome is known when needed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise, takewhile
from typing import Final, NamedTuple, TypeAlias

from formcast.ir.nodes import Ranges
from formcast.syntax import charsets
from formcast.syntax.pattern.tree import Alt, Literal, Look, OneOf, Rep, Seq, Tree, parts_of, seq
from formcast.syntax.source import WorkMeter


class _Read(NamedTuple):
    charset: int
    then: int


class _Check(NamedTuple):
    body: int
    behind: bool
    negated: bool
    then: int


_Fork: TypeAlias = list[int]

DONE: Final = 0
"""The instruction at which the pattern, or the body of a look, has matched."""


class Thread(NamedTuple):
    at: int
    forbidden: Threads
    """The threads of pending negative look-aheads. None of them may ever match."""
    required: frozenset[Threads]
    """The threads of each pending positive look-ahead. One in each set must match."""


Threads: TypeAlias = frozenset[Thread]
Past: TypeAlias = tuple[Threads, ...]
"""For each look-behind, the threads that are part of the way through its body."""

MATCHED: Final = Thread(DONE, frozenset(), frozenset())
"""A match that nothing later can undo."""


class Machine:
    """A tree as instructions, over classes of characters that it cannot tell apart."""

    def __init__(self, tree: Tree, work: WorkMeter) -> None:
        self.work = work
        self.code: list[_Read | _Check | _Fork | None] = [None]
        self.look_behinds: list[int] = []
        """Where their bodies start, each after those that it contains."""
        self._bodies: dict[tuple[Tree, bool], int] = {}
        self._charsets: dict[Ranges, int] = {}
        self._steps: dict[tuple[Past, int], Step] = {}
        self.start = self._compile(tree, DONE)
        self.classes, self.masks = _classes(list(self._charsets), work)

    def first_step(self) -> Step:
        """The step before the first character."""
        return Step(self, tuple(frozenset() for _ in self.look_behinds), -1)

    def step(self, past: Past, char_class: int) -> Step:
        key = past, char_class
        if key not in self._steps:
            self._steps[key] = Step(self, past, char_class)
        return self._steps[key]

    def reads(self, thread: Thread) -> int:
        """The classes that a thread can take next, as a bit mask."""
        instruction = self.code[thread.at]
        return self.masks[instruction.charset] if isinstance(instruction, _Read) else 0

    def _emit(self, instruction: _Read | _Check | _Fork) -> int:
        self.work.spend(3)
        self.code.append(instruction)
        return len(self.code) - 1

    def _emit_read(self, ranges: Ranges, then: int) -> int:
        self.work.spend(len(ranges) // 64)
        return self._emit(_Read(self._charsets.setdefault(ranges, len(self._charsets)), then))

    def _compile(self, tree: Tree, then: int) -> int:
        self.work.spend(1)
        match tree:
            case Literal() | OneOf():
                for ranges in _sets_of(tree, backwards=True):
                    then = self._emit_read(ranges, then)
                return then
            case Seq():
                for part in reversed(tree.parts):
                    then = self._compile(part, then)
                return then
            case Alt():
                return self._compile_options(tree.options, then)
            case Rep():
                return self._compile_loop(tree, then)
            case Look():
                key = tree.body, tree.behind
                if key not in self._bodies:
                    self._bodies[key] = self._compile(tree.body, DONE)
                    if tree.behind:
                        self.look_behinds.append(self._bodies[key])
                return self._emit(_Check(self._bodies[key], tree.behind, tree.negated, then))

    def _compile_options(self, options: tuple[Tree, ...], then: int) -> int:
        """Options share their first characters, so a list of words needs few threads at once."""
        root: _Fork = []
        start = self._emit(root)
        forks: dict[tuple[int, Ranges], tuple[int, _Fork]] = {}
        for option in options:
            parts = parts_of(option)
            leaves = list(takewhile(lambda part: isinstance(part, Literal | OneOf), parts))
            at, branches = start, root
            for ranges in chain.from_iterable(map(_sets_of, leaves)):
                self.work.spend(1 + len(ranges) // 64)
                if (at, ranges) not in forks:
                    fork: _Fork = []
                    forks[at, ranges] = self._emit(fork), fork
                    branches.append(self._emit_read(ranges, forks[at, ranges][0]))
                at, branches = forks[at, ranges]
            branches.append(self._compile(seq(parts[len(leaves) :]), then))
        return start

    def _compile_loop(self, loop: Rep, then: int) -> int:
        start, required = then, loop.min
        if loop.max is None:
            branches = [then]
            start = self._emit(branches)
            branches.append(self._compile(loop.body, start))
            if required:
                start, required = branches[-1], required - 1
        else:
            for _ in range(loop.max - loop.min):
                start = self._emit([self._compile(loop.body, start), then])
        for _ in range(required):
            start = self._compile(loop.body, start)
        return start


class Step:
    """Moves threads over one character of a class, after a given past."""

    def __init__(self, machine: Machine, past: Past, char_class: int) -> None:
        machine.work.spend(10)
        self._machine = machine
        self._bit = 1 << char_class if char_class >= 0 else 0
        self._moved: dict[Threads, Threads] = {}
        self._started: dict[int, Threads] = {}
        self._just_matched: dict[int, Threads] = {}
        running = []
        for body, earlier in zip(machine.look_behinds, past, strict=True):
            threads = self.move(earlier) | self.start(body)
            self._just_matched[body] = frozenset(one for one in threads if one.at == DONE)
            running.append(threads - self._just_matched[body])
        self.past: Past = tuple(running)

    def start(self, at: int) -> Threads:
        """The threads that begin at instruction `at`, after the character."""
        if at not in self._started:
            self._started[at] = self._spread([MATCHED._replace(at=at)])
        return self._started[at]

    def move(self, threads: Threads) -> Threads:
        """The threads that survive the character. One that is `DONE` lasts while its looks hold."""
        if not threads:
            return threads
        if threads not in self._moved:
            self._machine.work.spend(3 + len(threads))
            self._moved[threads] = self._spread(filter(None, map(self._moved_one, threads)))
        return self._moved[threads]

    def _moved_one(self, thread: Thread) -> Thread | None:
        at, instruction = DONE, self._machine.code[thread.at]
        if isinstance(instruction, _Read):
            if not self._machine.masks[instruction.charset] & self._bit:
                return None
            at = instruction.then
        forbidden = self.move(thread.forbidden)
        self._machine.work.spend(2 + len(thread.required))
        required = [self.move(threads) for threads in thread.required]
        if MATCHED in forbidden or not all(required):
            return None
        return Thread(at, forbidden, frozenset(one for one in required if MATCHED not in one))

    def _spread(self, seeds: Iterable[Thread]) -> Threads:
        """Follows forks and checks, up to the instructions that wait for a character."""
        stack, seen, waiting = list(seeds), set(), []
        while stack:
            thread = stack.pop()
            self._machine.work.spend(3)
            if thread in seen:
                continue
            seen.add(thread)
            _, forbidden, required = thread
            match self._machine.code[thread.at]:
                case list(branches):
                    stack += [Thread(branch, forbidden, required) for branch in branches]
                case _Check(body, behind, negated, then):
                    found = self._just_matched[body] if behind else self.start(body)
                    self._machine.work.spend(2 + (len(found) + len(forbidden)) // 8)
                    if not found or MATCHED in found:
                        if bool(found) != negated:
                            stack.append(Thread(then, forbidden, required))
                    elif negated:
                        stack.append(Thread(then, forbidden | found, required))
                    else:
                        stack.append(Thread(then, forbidden, required | {found}))
                case _:
                    waiting.append(thread)
        free = {one.at for one in waiting if not one.forbidden and not one.required}
        return frozenset(
            one for one in waiting if one.at not in free or not (one.forbidden or one.required)
        )


def matches_at_end(threads: Threads, work: WorkMeter) -> bool:
    """Whether one of the threads has matched, if the text ends here."""
    work.spend(1 + len(threads) // 4)
    return any(
        thread.at == DONE
        and not matches_at_end(thread.forbidden, work)
        and all(matches_at_end(required, work) for required in thread.required)
        for thread in threads
    )


def _sets_of(leaf: Tree, backwards: bool = False) -> Iterable[Ranges]:
    if isinstance(leaf, Literal):
        return (((code, code),) for code in map(ord, leaf.text[:: -1 if backwards else 1]))
    return [leaf.ranges] if isinstance(leaf, OneOf) else []


def _classes(sets: list[Ranges], work: WorkMeter) -> tuple[list[Ranges], list[int]]:
    """Splits the characters into classes, and gives each set as a bit mask over those."""
    flips: dict[int, int] = defaultdict(int, {0: 0, charsets.LAST + 1: 0})
    for number, ranges in enumerate([*sets, charsets.SURROGATES]):
        work.spend(len(ranges) * (1 + number // 1024))
        for low, high in ranges:
            flips[low] ^= 1 << number
            flips[high + 1] ^= 1 << number
    spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
    within, cuts = 0, sorted(flips)
    for low, end in pairwise(cuts):
        within ^= flips[low]
        if not within >> len(sets):
            spans[within].append((low, end - 1))
    masks = [0] * len(sets)
    for number, within in enumerate(spans):
        work.spend(within.bit_count())
        for member in bits(within):
            masks[member] |= 1 << number
    return [tuple(ranges) for ranges in spans.values()], masks


def bits(mask: int) -> Iterable[int]:
    """The places of the bits that are set."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
