"""JSON Schema's `pattern`: a regular expression that may match anywhere."""

from collections.abc import Callable
from dataclasses import dataclass

from formcast.ir.builders import choice
from formcast.ir.nodes import Node, Ranges
from formcast.syntax.pattern import tree as trees
from formcast.syntax.pattern.ecmascript import EcmaParser
from formcast.syntax.pattern.lower import Lowering
from formcast.syntax.pattern.parser import Flags, Parser
from formcast.syntax.pattern.tree import ANY, ANYTHING, BEHIND, END, LOOKS, START, Alt, Rep, Tree
from formcast.syntax.source import Cost, Source, compiling


@dataclass(frozen=True, slots=True)
class DialectPattern:
    """A pattern with its own dialect. A plain `str` in a schema is read as ECMA-262."""

    text: str
    dialect: type[Parser]
    flags: Flags = frozenset()

    def __len__(self) -> int:
        return len(self.text)


def search_language(
    pattern: str | DialectPattern, spell: Callable[[Ranges], Node]
) -> tuple[Node, Cost]:
    """A regular node for exactly the strings in which `pattern` finds a match, and its cost.

    `spell` gives the node for one character out of a set. It must spell a character the same
    ways in every set, and no spelling may start with another.
    """
    if not isinstance(pattern, DialectPattern):
        pattern = DialectPattern(pattern, EcmaParser)
    source = Source("pattern", pattern.text)
    with compiling(source) as work:
        tree = pattern.dialect(source, work, pattern.flags).parse()
        lowering = Lowering(work, spell)
        options = tree.options if isinstance(tree, Alt) and tree.traits & LOOKS else [tree]
        node = choice([lowering.whole(padded) for one in options for padded in _anywhere(one)])
        return node, work.cost()


def _anywhere(tree: Tree) -> list[Tree]:
    """Trees whose full matches, taken together, are the texts that hold a match of `tree`."""
    parts = _trimmed(_trimmed(trees.parts_of(tree))[::-1])[::-1]
    if not parts:
        return [ANYTHING]
    if parts[-1] is not END:
        parts.append(ANYTHING)
    if parts[0] is START:
        return [trees.seq(parts)]
    if tree.traits & BEHIND:
        # Split matches at the start from later ones, so that each `^` is known to hold or fail.
        return [trees.seq(parts), trees.seq([trees.rep(ANY, 1, None), *parts])]
    return [trees.seq([ANYTHING, *parts])]


def _trimmed(parts: list[Tree]) -> list[Tree]:
    """Drops optional parts at the end, which a search does not need: `ab*` finds what `a` does."""
    while parts and parts[-1].least == 0 and not parts[-1].traits & LOOKS:
        parts.pop()
    if parts and isinstance(last := parts[-1], Rep):
        parts[-1] = trees.rep(last.body, last.min, last.min)
    return parts
