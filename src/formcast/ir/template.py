"""Graphs of nodes with blanks, which stand for parts that only a prompt can settle.

A quote is "some stretch of the prompt", so a grammar holds a `Blank` in its place. The kernel
knows no such node, and so a blank can never be matched by mistake. `Template.filled` copies just
the nodes above the blanks. In `{"name": <blank>, "age": <integer>}` those are the object and its
first member: the integer is shared with the original, and so is all that the kernel knows of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, is_dataclass
from typing import Any, cast

from formcast.ir.flat import arguments, children
from formcast.ir.nodes import Node, Terminal


@dataclass(frozen=True, slots=True, eq=False)
class Blank:
    """A regular node that is not known yet. `name` says what is to fill it."""

    name: str
    widest: Node
    """Matches every text that a filling could."""


def blank(name: str, widest: Node) -> Node:
    """A `Blank`, which may stand wherever a node may."""
    return cast(Node, Blank(name, widest))


class Template:
    """Where the blanks below `root` are, found once for any number of fillings."""

    def __init__(self, root: Node) -> None:
        self._root = root
        parents: defaultdict[object, list[object]] = defaultdict(list, {root: []})
        waiting: list[Any] = [root] if is_dataclass(root) else []
        while waiting:
            node = waiting.pop()
            # A terminal that the kernel has read holds no blank.
            if isinstance(node, Blank) or (isinstance(node, Terminal) and node.program is not None):
                continue
            for child in children(node):
                if child not in parents:
                    waiting.append(child)
                parents[child].append(node)
        self.blanks = [node for node in parents if isinstance(node, Blank)]
        self._holders: dict[object, dict[str, Any]] = {}
        """Each node with a blank somewhere below it, and its fields."""
        waiting = [*self.blanks]
        while waiting:
            for parent in parents[waiting.pop()]:
                if parent not in self._holders:
                    self._holders[parent] = arguments(parent)
                    waiting.append(parent)

    def filled(self, filling: Callable[[Blank], Node]) -> Node:
        """The graph with `filling(blank)` in the place of each blank."""
        # All copies are made before any is linked, since rules may form cycles.
        new: dict[object, Any] = {holder: copy(holder) for holder in self._holders}
        new |= {one: filling(one) for one in self.blanks}
        for holder, values in self._holders.items():
            for name, value in values.items():
                setattr(new[holder], name, _replaced(value, new))
        return cast(Node, _replaced(self._root, new))


def _replaced(value: object, new: dict[object, Any]) -> object:
    if isinstance(value, tuple):
        return tuple([_replaced(item, new) for item in value])
    return new.get(value, value)
