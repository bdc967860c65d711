"""Placeholders: the parts of a grammar that are filled in anew for each prompt.

A quote may be any span of the prompt, so a grammar holds a `Placeholder` for it. The kernel refuses
such a node, so none is matched by mistake. Filling copies only the placeholder's ancestors. In
`{"name": <placeholder>, "age": <integer>}` those are the object and its first member. The integer's
node is shared with the original, and so are the kernel's tables for it.
"""

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, is_dataclass
from typing import Any, cast

from formcast.ir.flat import arguments, children, reachable
from formcast.ir.nodes import Node, Terminal


@dataclass(frozen=True, slots=True, eq=False)
class Placeholder:
    """A regular node that is not known yet. `name` says what should fill it."""

    name: str
    widest: Node
    """Matches every text that could ever be filled in."""


def placeholder(name: str, widest: Node) -> Node:
    """A `Placeholder`, which may stand wherever a node may."""
    return cast(Node, Placeholder(name, widest))


class PlaceholderIndex:
    """Finds the placeholders below `root` once, so that filling them for each prompt is quick."""

    def __init__(self, root: Node) -> None:
        self._root = root
        parents: defaultdict[Any, list[Any]] = defaultdict(list, {root: []})
        waiting: list[Any] = [root] if is_dataclass(root) else []
        while waiting:
            node = waiting.pop()
            # A terminal that the kernel has read holds no placeholder.
            if isinstance(node, Placeholder) or (
                isinstance(node, Terminal) and node.program is not None
            ):
                continue
            for child in children(node):
                if child not in parents:
                    waiting.append(child)
                parents[child].append(node)
        self.placeholders = [node for node in parents if isinstance(node, Placeholder)]
        above = reachable(self.placeholders, parents.__getitem__)[len(self.placeholders) :]
        self._ancestors = {node: arguments(node) for node in above}
        """Each node with a placeholder somewhere below it, and its fields."""

    def filled(self, filling: Callable[[Placeholder], Node]) -> Node:
        """The graph with `filling(placeholder)` in the place of each placeholder."""
        # All copies are made before any is linked, since rules may form cycles.
        new: dict[object, Any] = {ancestor: copy(ancestor) for ancestor in self._ancestors}
        new |= {one: filling(one) for one in self.placeholders}
        for ancestor, values in self._ancestors.items():
            for name, value in values.items():
                setattr(new[ancestor], name, _replaced(value, new))
        return cast(Node, _replaced(self._root, new))


def _replaced(value: object, new: dict[object, Any]) -> object:
    if isinstance(value, tuple):
        return tuple([_replaced(item, new) for item in value])
    return new.get(value, value)
