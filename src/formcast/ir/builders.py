"""Shorthands that the front ends use to build nodes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from formcast.ir.nodes import ANY_CHAR, ANY_TEXT, NOTHING, Choice, Concat, Difference, Node, Repeat

_Key = TypeVar("_Key")


def concat(parts: Iterable[Node]) -> Node:
    """`parts` in a row. Short literals are joined; long ones are left to be shared."""
    joined: list[Node] = []
    run: list[bytes] = []
    for part in parts:
        if isinstance(part, bytes) and len(part) <= 64:
            run.append(part)
            continue
        if part is NOTHING:
            return NOTHING
        if any(run):
            joined.append(b"".join(run))
        run = []
        joined.append(part)
    if any(run) or not joined:
        joined.append(b"".join(run))
    return joined[0] if len(joined) == 1 else Concat(tuple(joined))


def choice(options: Iterable[Node]) -> Node:
    """Any one of `options`, without duplicates or `NOTHING`."""
    kept = tuple(dict.fromkeys(option for option in options if option is not NOTHING))
    if len(kept) < 2:
        return kept[0] if kept else NOTHING
    return Choice(kept)


def either(options: list[Node]) -> Node:
    """A quicker `choice`, which keeps every option."""
    return options[0] if len(options) == 1 else Choice(tuple(options))


def choices_by_key(alternatives: Iterable[dict[_Key, Node]]) -> dict[_Key, Node]:
    """Merges the dicts. Nodes that share a key become one choice."""
    options: dict[_Key, list[Node]] = defaultdict(list)
    for nodes in alternatives:
        for key, node in nodes.items():
            options[key].append(node)
    return {key: choice(nodes) for key, nodes in options.items()}


def optional(*parts: Node) -> Node:
    return Repeat(parts[0] if len(parts) == 1 else Concat(parts), 0, 1)


def containing(node: Node) -> Node:
    return Concat((ANY_TEXT, node, ANY_TEXT))


def shortest_matches(regular: Node) -> Node:
    """The texts of `regular` that have no shorter match as a prefix: "a" of `a+`."""
    return Difference(regular, Concat((regular, ANY_CHAR, ANY_TEXT)))
