r"""Rewrites the grammar of a JSON string for another way of quoting and escaping.

The schema compiler knows only JSON, and a model may write its arguments raw or in Python's quotes.
So the string's nodes are copied through a table of escapes. With `RAW`, the pattern `"a\n+"` (a
quotation mark, `a`, some escaped line breaks, a quotation mark) becomes `a` and some line breaks.

An escape may span several nodes, as in `\` followed by one of `nrt`. So each node is rewritten
given the unfinished escape before it, and has one result for each unfinished escape that it may
leave. Escapes that are not in the table (`\/`, `\u0041`) are dropped. Each string then has one
spelling, so intersections and differences keep their meaning.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any

from formcast.ir.builders import choices_by_key
from formcast.ir.flat import arguments
from formcast.ir.nodes import NOTHING, Chars, Choice, Concat, Node, Rule
from formcast.ir.placeholders import Placeholder
from formcast.outputs.quotes import PLAIN_QUOTE


@dataclass(frozen=True, eq=False)
class Escapes:
    table: Mapping[bytes, bytes]
    """Maps a character's JSON spelling to its new one. Other characters are unchanged."""
    quote: Node
    """What a `Quote` becomes."""

    @cached_property
    def starts(self) -> frozenset[bytes]:
        return frozenset(key[:size] for key in self.table for size in range(1, len(key) + 1))


_JSON = {json.dumps(char)[1:-1].encode(): char.encode() for char in map(chr, [*range(32), 34, 92])}

RAW = Escapes({**_JSON, b'"': b""}, PLAIN_QUOTE)
"""The characters themselves, with no quotation marks around them."""

SINGLE = Escapes({key: key for key in _JSON} | {b'"': b"", b'\\"': b'"', b"'": b"\\'"}, NOTHING)
"""What stands between Python's single quotes. A `Quote` takes the double ones."""


class Rewriter:
    """Copies a graph of nodes, each once. Subclasses say what becomes of a node in `_rewrite`."""

    def __init__(self) -> None:
        self._copies: dict[Node, Node] = {}
        self._waiting: list[tuple[Rule, Node]] = []

    def __call__(self, root: Node) -> Node:
        new = self._copy(root)
        while self._waiting:
            rule, body = self._waiting.pop()
            rule.body = self._copy(body)
        return new

    def _copy(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self._rewrite(node)
        return self._copies[node]

    def _rewrite(self, node: Node) -> Node:
        """Copies a node. Rules' bodies are queued, so that long chains of rules do not recurse."""
        if isinstance(node, Rule):
            self._waiting.append((rule := Rule(node.name), node.body))
            return rule
        kind: Any = type(node)
        new: Node = kind(**{name: self._field(value) for name, value in arguments(node).items()})
        return new

    def _field(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._field, value))
        is_node = isinstance(value, bytes) or is_dataclass(value)
        return self._copy(value) if is_node else value


class Respeller(Rewriter):
    """Rewrites the nodes of JSON strings, or of parts of them."""

    def __init__(self, escapes: Escapes) -> None:
        super().__init__()
        self._escapes = escapes

    def _rewrite(self, node: Node) -> Node:
        if isinstance(node, Placeholder):
            return self._escapes.quote
        if isinstance(node, bytes | Chars | Concat | Choice):
            return self._after(b"", node).get(b"", NOTHING)
        return super()._rewrite(node)

    def _after(self, pending: bytes, node: Node) -> dict[bytes, Node]:
        """Rewrites `node` after the unfinished escape `pending`, keyed by the one it leaves."""
        match node:
            case bytes():
                return self._literal(pending, node)
            case Chars():
                return self._characters(pending, node)
            case Choice(options):
                return choices_by_key([self._after(pending, option) for option in options])
            case Concat(parts):
                return self._sequence(pending, parts)
        return {} if pending else {b"": self._copy(node)}

    def _literal(self, pending: bytes, data: bytes) -> dict[bytes, Node]:
        table, written = self._escapes.table, bytearray()
        for byte in data:
            pending += bytes([byte])
            if pending in table or (len(pending) == 1 and pending not in self._escapes.starts):
                written += table.get(pending, pending)
                pending = b""
            elif pending not in self._escapes.starts:
                return {}
        return {pending: bytes(written)}

    def _characters(self, pending: bytes, node: Chars) -> dict[bytes, Node]:
        points = sorted(start[-1] for start in self._escapes.starts if start[:-1] == pending)
        results, others = [], []
        for low, high in node.ranges:
            for point in (point for point in points if low <= point <= high):
                results.append(self._literal(pending, bytes([point])))
                others.append((low, point - 1))
                low = point + 1
            others.append((low, high))
        if not pending:
            results.append({b"": Chars(tuple((low, high) for low, high in others if low <= high))})
        return choices_by_key(results)

    def _sequence(self, pending: bytes, parts: tuple[Node, ...]) -> dict[bytes, Node]:
        paths: dict[bytes, list[Node]] = {pending: []}
        for part in parts:
            steps = [
                (path, left, node)
                for before, path in paths.items()
                for left, node in self._after(before, part).items()
            ]
            if len(steps) == 1:
                [(path, left, node)] = steps
                path.append(node)
                paths = {left: path}
            else:
                merged = choices_by_key(
                    [{left: Concat((*path, node))} for path, left, node in steps]
                )
                paths = {left: [node] for left, node in merged.items()}
        return {left: Concat(tuple(path)) for left, path in paths.items()}
