"""Rewrites atomic groups as look-aheads, so that only a backtracking engine's first match fits.

Such an engine takes a branch only if no branch that it prefers can lead to a match. So each
branch gets a negative look-ahead for the preferred ones, together with all that follows them.
"""

from formcast.syntax.pattern.tree import (
    EMPTY,
    FAIL,
    LOOKS,
    Alt,
    Rep,
    Seq,
    Tree,
    alt,
    look,
    rep,
    seq,
)
from formcast.syntax.source import WorkMeter


class EmptyLoop(Exception):
    """A loop's body prefers the empty match, as in `(a??)*`, which look-aheads cannot express."""

    PROBLEM = "a loop whose body may prefer an empty text cannot be enforced here"
    FIX = "Make the body take at least one character."


def atomic(tree: Tree, work: WorkMeter) -> Tree:
    """Matches what `(?>tree)` does."""
    return _first(tree, EMPTY, work)


def _first(tree: Tree, rest: Tree, work: WorkMeter) -> Tree:
    """The preferred way through `tree` among those after which `rest` matches."""
    work.spend(10)
    if tree.least == tree.most:
        return tree
    match tree:
        case Seq():
            parts = []
            for part in reversed(tree.parts):
                parts.append(_first(part, rest, work))
                rest = seq([part, rest])
            return seq(parts[::-1])
        case Alt():
            options = []
            for place, option in enumerate(tree.options):
                work.spend(place)
                preferred = seq([alt(tree.options[:place]), rest])
                options.append(seq([look(preferred, negated=True), _first(option, rest, work)]))
            return alt(options)
        case Rep():
            return _first_repetition(tree, rest, work)
        case _:
            return tree


def _first_repetition(loop: Rep, rest: Tree, work: WorkMeter) -> Tree:
    body, low, high = loop.body, loop.min, loop.max
    if body.least == 0 and high not in (1, low):
        # An empty round ends the loop. It changes nothing if the loop would have ended anyway.
        if not loop.lazy and not _empty_last(body, work):
            raise EmptyLoop
        optional = rep(_not_empty(body, work), 0, high and high - low, loop.lazy)
        return _first(seq([rep(body, low, low), optional]), rest, work)
    fixed = body.least == body.most

    def further(done: int, least: int) -> Tree:
        """After `done` rounds: at least `least` more, and the rest."""
        return seq([rep(body, max(least, low - done), high and high - done), rest])

    def round_after(done: int) -> Tree:
        taken = _first(body, further(done + 1, 0), work)
        return seq([look(rest, negated=True), taken]) if loop.lazy and done >= low else taken

    def stop_after(done: int) -> Tree:
        return EMPTY if loop.lazy or done == high else look(further(done, 1), negated=True)

    def rounds(start: int, stop: int) -> Tree:
        if fixed:  # Such a body has no choice to make, whatever follows it.
            return rep(round_after(start), stop - start, stop - start) if start < stop else EMPTY
        return seq([round_after(done) for done in range(start, stop)])

    if low == high:
        return rounds(0, low)
    if high is None or (fixed and loop.lazy):
        return seq([rounds(0, low), rep(round_after(low), 0, high and high - low), stop_after(low)])
    if fixed and look(rest) is EMPTY:
        short = seq([rep(round_after(low), low, high - 1), look(body, negated=True)])
        return alt([rounds(0, high), short])
    endings = [seq([rounds(low, done), stop_after(done)]) for done in range(low, high + 1)]
    return seq([rounds(0, low), alt(endings)])


def _empty_last(tree: Tree, work: WorkMeter) -> bool:
    """Whether the tree tries all its other matches before an empty one."""
    work.spend(2)
    if tree.least or not tree.most:
        return True
    match tree:
        case Seq():
            return all(_empty_last(part, work) for part in tree.parts)
        case Alt():
            *earlier, last = tree.options
            return all(option.least for option in earlier) and _empty_last(last, work)
        case _:
            return isinstance(tree, Rep) and not tree.lazy and _empty_last(tree.body, work)


def _not_empty(tree: Tree, work: WorkMeter) -> Tree:
    """The tree without its empty match, and with the others in their order."""
    work.spend(5)
    if tree.least:
        return tree
    if not tree.most:
        return FAIL
    match tree:
        case Alt():
            return alt([_not_empty(option, work) for option in tree.options])
        case Rep() if tree.body.least or (not tree.traits & LOOKS and _empty_last(tree, work)):
            others = rep(tree.body, max(tree.min - 1, 0), tree.max and tree.max - 1, tree.lazy)
            return seq([_not_empty(tree.body, work), others])
        case Seq() if not tree.traits & LOOKS and _empty_last(seq(tree.parts[:-1]), work):
            work.spend(len(tree.parts) ** 2)
            places = enumerate(tree.parts, 1)
            return alt([seq([_not_empty(part, work), *tree.parts[at:]]) for at, part in places])
        case _:
            raise EmptyLoop
