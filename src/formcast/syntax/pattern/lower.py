"""Lowers a tree to grammar nodes, which have no assertions.

Most assertions become ordinary nodes, which keeps repetitions from being unrolled. A look-behind is
often decided by the pattern before it, and a look-ahead is an intersection with all that follows
it. Only the remaining ones need an explicit automaton.
"""

from collections.abc import Callable
from typing import NamedTuple

from formcast.ir.builders import choice, concat
from formcast.ir.nodes import NOTHING, Chars, Difference, Intersection, Node, Ranges, Repeat
from formcast.syntax import charsets
from formcast.syntax.pattern import tree as trees
from formcast.syntax.pattern.automaton import Graph
from formcast.syntax.pattern.machine import Machine
from formcast.syntax.pattern.tree import Alt, Literal, Look, OneOf, Rep, Seq, Tree
from formcast.syntax.source import WorkMeter


def in_utf8(ranges: Ranges) -> Node:
    """The node for one character out of `ranges`, in plain UTF-8."""
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1] and not 0xD800 <= ranges[0][0] < 0xE000:
        return chr(ranges[0][0]).encode()
    return Chars(ranges)


class _Before(NamedTuple):
    """What may lie just before a place in the pattern."""

    start: bool
    chars: Ranges


class Lowering:
    """Turns trees into regular nodes, with each set of characters spelled by `spell`."""

    def __init__(self, work: WorkMeter, spell: Callable[[Ranges], Node] = in_utf8) -> None:
        self._work = work
        self._spell = spell
        self._lowered: dict[Tree, Node] = {}
        self._spelled: dict[Ranges, Node] = {}

    def whole(self, tree: Tree) -> Node:
        """The texts that the tree matches from start to end."""
        if not tree.traits & trees.LOOKS:
            return self._plain(tree)
        if isinstance(tree, Alt):
            return choice(map(self.whole, tree.options))
        parts = trees.parts_of(tree)
        self._work.spend(len(parts))
        while parts and parts[-1] is trees.END:
            parts.pop()
        # Look-aheads at the very start stand alone, so their states never multiply.
        looks, taken = [], 0
        for part in parts:
            if isinstance(part, Look) and not part.behind:
                looks.append(part)
            elif part is not trees.START:
                break
            taken += 1
        node = self._body(trees.seq(parts[taken:]))
        for look in looks:
            node = _checked(node, look, self.whole(trees.seq([look.body, trees.ANYTHING])))
        return node

    def _body(self, tree: Tree) -> Node:
        tree = self._settled(tree, _Before(True, ()))
        if isinstance(tree, Rep) and (guarded := _guarded_char(tree.body)) and tree.max != 1:
            char, banned = guarded
            run = self._plain(trees.rep(char, tree.min, tree.max))
            return Difference(run, self.whole(trees.seq([trees.ANYTHING, banned, trees.ANYTHING])))
        if tree.traits & (trees.BEHIND | trees.LOOPED):
            graph = Graph(Machine(tree, self._work))
            return graph.node(graph.ends(), self._spell)
        return self._followed_by(tree, b"")

    def _plain(self, tree: Tree) -> Node:
        node = self._lowered.get(tree)
        if node is not None:
            return node
        match tree:
            case OneOf():
                node = self._chars(tree.ranges)
            case Rep():
                node = Repeat(self._plain(tree.body), tree.min, tree.max)
            case Literal():
                node = self._text(tree.text)
            case Seq():
                node = concat(tuple(map(self._plain, tree.parts)))
            case Alt():
                node = choice(tuple(map(self._plain, tree.options)))
            case Look():
                raise AssertionError("a tree with no assertions holds one")
        self._lowered[tree] = node
        return node

    def _chars(self, ranges: Ranges) -> Node:
        node = self._spelled.get(ranges)
        if node is None:
            node = self._spelled[ranges] = self._spell(ranges) if ranges else NOTHING
        return node

    def _text(self, text: str) -> Node:
        if self._spell is in_utf8:
            try:
                return text.encode()
            except UnicodeEncodeError:
                return NOTHING
        self._work.spend(len(text))
        return concat([self._chars(((code, code),)) for code in map(ord, text)])

    def _followed_by(self, tree: Tree, rest: Node) -> Node:
        """The tree, then `rest`, then the end of the text. It has only unrepeated look-aheads."""
        self._work.spend(2)
        if not tree.traits & trees.LOOKS:
            return concat((self._plain(tree), rest))
        match tree:
            case Seq():
                run: list[Node] = [rest]
                for part in reversed(tree.parts):
                    if part.traits & trees.LOOKS:
                        run = [self._followed_by(part, concat(reversed(run)))]
                    else:
                        run.append(self._plain(part))
                return concat(reversed(run))
            case Alt():
                return choice([self._followed_by(option, rest) for option in tree.options])
            case Rep():
                return choice([self._followed_by(tree.body, rest), rest])
            case Look() if rest == b"" or (
                tree is trees.END and rest is self._plain(trees.ANYTHING)
            ):
                return b"" if self._holds_at_end(tree) else NOTHING
            case Look():
                return _checked(
                    rest, tree, self._followed_by(tree.body, self._plain(trees.ANYTHING))
                )
            case _:
                raise AssertionError("a leaf holds an assertion")

    def _holds_at_end(self, tree: Tree) -> bool:
        self._work.spend(1)
        match tree:
            case Look():
                return self._holds_at_end(tree.body) != tree.negated
            case Seq() if not tree.least:
                return all(map(self._holds_at_end, tree.parts))
            case Alt():
                return any(map(self._holds_at_end, tree.options))
            case Rep():
                return tree.min == 0 or self._holds_at_end(tree.body)
            case _:
                return False

    def _settled(self, tree: Tree, before: _Before) -> Tree:
        """Removes the one-character look-behinds whose outcome `before` already decides."""
        if not tree.traits & trees.BEHIND:
            return tree
        self._work.spend(5)
        match tree:
            case Seq():
                parts = list(tree.parts)
                last = max(place for place, part in enumerate(parts) if part.traits & trees.BEHIND)
                for place in range(last + 1):
                    parts[place] = self._settled(parts[place], before)
                    if place < last:
                        before = self._after(parts[place], before, parts[place].least == 0)
                return trees.seq(parts)
            case Alt():
                return trees.alt([self._settled(option, before) for option in tree.options])
            case Rep():
                before = before if tree.max == 1 else self._after(tree.body, before, True)
                return trees.rep(self._settled(tree.body, before), tree.min, tree.max)
            case Look(behind=False):
                return trees.look(self._settled(tree.body, before), negated=tree.negated)
            case Look(body=OneOf() | Literal(most=1)):
                wanted = trees.edge(tree.body, 0, self._work)
                self._work.spend(len(wanted) + len(before.chars))
                if not charsets.common(before.chars, wanted):
                    return trees.EMPTY if tree.negated else trees.FAIL
                if not before.start and not charsets.minus(before.chars, wanted):
                    return trees.FAIL if tree.negated else trees.EMPTY
        return tree

    def _after(self, tree: Tree, before: _Before, skippable: bool) -> _Before:
        chars = trees.edge(tree, -1, self._work)
        if not skippable:
            return _Before(False, chars)
        self._work.spend(len(before.chars) // 2)
        return _Before(before.start, charsets.merged(before.chars + chars))


def _guarded_char(tree: Tree) -> tuple[Tree, Tree] | None:
    """For `(?!a)(?!b).`, the usual way to keep words out of a text: the dot, and `a|b`."""
    *looks, char = trees.parts_of(tree)
    banned = [one.body for one in looks if isinstance(one, Look) and one.negated and not one.behind]
    if not banned or len(banned) < len(looks) or not all(one.least for one in banned):
        return None
    is_char = char.least == char.most == 1 and not char.traits & trees.LOOKS
    return (char, trees.alt(banned)) if is_char else None


def _checked(rest: Node, look: Look, seen: Node) -> Node:
    """Those texts of `rest` that pass a look-ahead, where `seen` are the texts it would match."""
    if rest is NOTHING:
        return NOTHING
    return Difference(rest, seen) if look.negated else Intersection((rest, seen))
