"""Groups a character-level grammar, such as GBNF, into terminals.

The kernel is fastest inside a `Terminal`, so each run of regular nodes is fused into one. A rule of
free text, such as a string, stays a terminal of its own: finding the tokens that fit it is costly,
and is then done once for all the places that use it.
"""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from formcast.ir.builders import choice, concat
from formcast.ir.nodes import NOTHING, Chars, Choice, Concat, Node, Repeat, Rule, Terminal
from formcast.syntax.rules import below

_DEEPEST = 100
_LARGEST = 5000
"""A deeper or larger piece is not fused further, since fusing copies a rule into each user."""

_WIDE = 80
"""A class with more ASCII characters than this is one of free text, as `[^"]` is."""


class _Piece(NamedTuple):
    node: Node
    fusible: bool = False
    """Whether it is regular and may still be fused with its neighbours."""
    depth: int = 1
    size: int = 1
    wide: bool = False
    free_text: bool = False
    """Whether it repeats a wide class, as `[^"]*` does."""

    def sealed(self) -> Node:
        plain = isinstance(self.node, bytes)
        return Terminal(self.node) if self.fusible and not plain else self.node


def fuse(root: Rule) -> Node:
    """Rewrites the rules below `root` in place, and gives the node to use for it."""
    rules = [node for node in below(root) if isinstance(node, Rule)]
    pieces: dict[Node, _Piece] = {}
    for rule, body in _without_recursion(rules):
        piece = _fused(body, pieces)
        rule.body = piece.sealed()
        pieces[rule] = piece if piece.fusible and not piece.free_text else _Piece(rule)
    for rule in [rule for rule in rules if rule not in pieces]:
        rule.body = _fused(rule.body, pieces).sealed()
    return root


def _without_recursion(rules: list[Rule]) -> list[tuple[Rule, Node]]:
    """The regular rules, each before its users, with bodies that loop instead of recursing."""
    bodies: dict[Rule, Node] = {}
    users: dict[Rule, list[Rule]] = defaultdict(list)
    waiting: dict[Rule, int] = {}
    for rule in rules:
        body, used = rule.body, _rules_in(rule.body)
        if rule in used:
            body = _as_loop(rule, _as_loop(rule, body, -1), 0)
            used = _rules_in(body)
        bodies[rule], waiting[rule] = body, len(used)
        for other in used:
            users[other].append(rule)
    ready = [rule for rule in rules if not waiting[rule]]
    for rule in ready:
        for user in users[rule]:
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)
    return [(rule, bodies[rule]) for rule in ready]


def _rules_in(body: Node) -> list[Rule]:
    return [node for node in below(body, through_rules=False) if isinstance(node, Rule)]


def _as_loop(rule: Rule, body: Node, side: int) -> Node:
    """Arden's rule: `r ::= a r | b` is `a* b`. It is mirrored for `side` 0, the left."""
    again, otherwise = _split(rule, body, side)
    if again is NOTHING:
        return body
    return concat((Repeat(again), otherwise) if side else (otherwise, Repeat(again)))


def _split(rule: Rule, node: Node, side: int) -> tuple[Node, Node]:
    """Splits `node` into (a, b), where `node` is `a rule | b`, or `rule a | b` for `side` 0."""
    match node:
        case Rule() if node is rule:
            return b"", NOTHING
        case Choice():
            again, otherwise = zip(*[_split(rule, one, side) for one in node.options], strict=True)
            return choice(again), choice(otherwise)
        case Repeat(min=0, max=1):
            repeated, other = _split(rule, node.body, side)
            return repeated, choice((other, b""))
        case Concat():
            before, after = (node.parts[:-1], ()) if side else ((), node.parts[1:])
            repeated, other = _split(rule, node.parts[side], side)
            return concat((*before, repeated, *after)), concat((*before, other, *after))
        case _:
            return NOTHING, node


def _fused(node: Node, pieces: dict[Node, _Piece]) -> _Piece:
    if node in pieces:
        return pieces[node]
    match node:
        case bytes():
            return _Piece(node, True)
        case Chars():
            count = sum(min(high, 127) + 1 - low for low, high in node.ranges if low < 128)
            return _Piece(node, True, wide=count > _WIDE)
        case Repeat():
            piece = _repeated(node, _fused(node.body, pieces))
        case Concat() | Choice():
            members = []
            for member in node.parts if isinstance(node, Concat) else node.options:
                members.append(_fused(member, pieces))
            piece = _joined(type(node), members)
        case _:
            return _Piece(node)
    if piece.depth > _DEEPEST or piece.size > _LARGEST:
        piece = _Piece(piece.sealed())
    pieces[node] = piece
    return piece


def _repeated(loop: Repeat, body: _Piece) -> _Piece:
    free_text = body.free_text or (body.wide and loop.max != 1)
    node = Repeat(body.node, loop.min, loop.max)
    return body._replace(node=node, depth=body.depth + 1, free_text=free_text)


def _joined(kind: type[Concat | Choice], members: list[_Piece]) -> _Piece:
    if all(member.fusible for member in members):
        return _Piece(
            (concat if kind is Concat else choice)(member.node for member in members),
            True,
            1 + max(member.depth for member in members),
            1 + sum(member.size for member in members),
            any(member.wide for member in members),
            any(member.free_text for member in members),
        )
    if kind is Choice:
        members = sorted(members, key=lambda member: member.fusible)
    nodes: list[Node] = []
    for fusible, group in groupby(members, key=lambda member: member.fusible):
        run = list(group)
        nodes += [_joined(kind, run).sealed()] if fusible else [one.node for one in run]
    return _Piece(kind(tuple(nodes)))
