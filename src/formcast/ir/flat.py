"""Walks and serializes graphs of nodes without recursion, since they can be very deep."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from formcast.ir.nodes import Node, Rule

_T = TypeVar("_T")


class Link(NamedTuple):
    """Stands for the node at this place in the list."""

    place: int


Record: TypeAlias = tuple[Any, tuple[Any, ...]]
"""A node's class and its constructor's arguments, with a `Link` for each node among them."""


def flatten(root: Node) -> list[Record]:
    """The nodes with children before parents, except that a rule may precede its body."""
    places: dict[int, int] = {}
    order: list[Any] = []
    top = Rule("root", root)
    stack: list[Any] = [top]
    while stack:
        node = stack[-1]
        if id(node) in places:
            stack.pop()
            continue
        missing = [child for child in children(node) if id(child) not in places]
        if isinstance(node, Rule) or not missing:
            places[id(stack.pop())] = len(order)
            order.append(node)
        # A rule's body goes to the bottom of the stack, so a cycle never re-enters an open node.
        if isinstance(node, Rule):
            stack[:0] = missing
        else:
            stack += missing
    return [(type(node), _linked(tuple(arguments(node).values()), places)) for node in order]


def unflatten(records: list[Record]) -> Node:
    nodes: list[Any] = []
    for kind, values in records:
        nodes.append(Rule(values[0]) if kind is Rule else kind(*_resolved(values, nodes)))
    for node, (kind, values) in zip(nodes, records, strict=True):
        if kind is Rule:
            node.body = _resolved(values[1], nodes)
    top: Rule = nodes[0]
    return top.body


def arguments(node: Any) -> dict[str, Any]:
    """What the node's constructor takes, by name."""
    return {field.name: getattr(node, field.name) for field in fields(node) if field.init}


def children(node: Any) -> Iterator[object]:
    """The nodes directly within `node`, except literals."""
    return _nodes_in(tuple(arguments(node).values()))


def reachable(starts: Iterable[_T], successors: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """`starts` and all that they lead to, each once, in breadth-first order."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for item in found:
        for successor in successors(item):
            if successor not in seen:
                seen.add(successor)
                found.append(successor)
    return found


def _nodes_in(value: object) -> Iterator[object]:
    if isinstance(value, tuple):
        for item in value:
            yield from _nodes_in(item)
    elif is_dataclass(value):
        yield value


def _linked(value: Any, places: dict[int, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_linked(item, places) for item in value)
    return Link(places[id(value)]) if is_dataclass(value) else value


def _resolved(value: Any, nodes: list[Any]) -> Any:
    if isinstance(value, Link):
        return nodes[value.place]
    return tuple(_resolved(item, nodes) for item in value) if isinstance(value, tuple) else value
