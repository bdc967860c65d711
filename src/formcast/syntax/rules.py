"""Iterative walks over a grammar's rules, and advice for errors in them."""

from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

from formcast.ir.flat import reachable
from formcast.ir.nodes import Choice, Concat, Node, Repeat, Rule

ENDLESS_FIX = "Give it an alternative that does not lead back to itself."


def children(node: Node) -> tuple[Node, ...]:
    """The children of a structural node. Terminals count as leaves."""
    match node:
        case Concat():
            return node.parts
        case Choice():
            return node.options
        case Repeat() | Rule():
            return (node.body,)
        case _:
            return ()


def below(root: Node, *, through_rules: bool = True) -> list[Node]:
    """`root` and each node that it leads to, once."""
    return reachable([root], lambda n: children(n) if through_rules or type(n) is not Rule else ())


def parents_of(nodes: list[Node]) -> dict[Node, list[Node]]:
    parents: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for child in children(node):
            parents[child].append(node)
    return parents


def endless_rule(root: Rule) -> Rule | None:
    """A reachable rule that recurses with no base case, such as `a: "x" a`, if there is one."""
    nodes = below(root)
    parents = parents_of(nodes)
    waiting: dict[Node, int] = {}
    for node in nodes:
        optional = isinstance(node, Repeat) and node.min == 0
        waiting[node] = 1 if isinstance(node, Choice) else 0 if optional else len(children(node))
    finishing = [node for node in nodes if not waiting[node]]
    for node in finishing:
        for parent in parents[node]:
            waiting[parent] -= 1
            if not waiting[parent]:
                finishing.append(parent)
    stuck = next((node for node in nodes if waiting[node] > 0), None)
    # Every stuck node has a stuck child, so following those children leads to the cycle.
    passed: set[Node] = set()
    while stuck is not None and not (isinstance(stuck, Rule) and stuck in passed):
        passed.add(stuck)
        stuck = next(part for part in children(stuck) if waiting[part] > 0)
    return stuck


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    """Advice for an undefined name: a similar name if there is one, or else `otherwise`."""
    short = (other for other in islice(known, 2000) if len(other) < 60)
    close = get_close_matches(name[:60], list(short), n=1, cutoff=0.75)
    return f"Did you mean {close[0]}?" if close else otherwise
