"""Notations that are nearly JSON: their grammars, and parsers that turn them back into JSON.

    JSON            {"to": ["Ann"], "urgent": true}
    Python          {'to': ['Ann'], 'urgent': True}
    with a token    {to:[<|"|>Ann<|"|>],urgent:true}

The grammar is the schema compiler's, with its strings, keys and constants rewritten. An array with
`uniqueItems` stays JSON in every notation, since the kernel compares its items as JSON.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, TypeAlias

from formcast.ir.builders import containing, either
from formcast.ir.nodes import (
    ANY_TEXT,
    Choice,
    Concat,
    Difference,
    Intersection,
    Members,
    Node,
    Rule,
    Terminal,
)
from formcast.replies.markers import Marker
from formcast.replies.scanner import WHITESPACE, Scanner, Steps, Write
from formcast.syntax.regex import regex
from formcast.tools.respelling import RAW, SINGLE, Respeller, Rewriter

Kind: TypeAlias = Literal["string", "number", "boolean", "null", "array", "object"]

PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}
WORD = re.compile(r"[\w.+-]*")
KEY_CHARACTERS = re.compile(r"""[^\x00-\x1f"'<>=:,(){}\[\]\\]*""")
"""The characters that an unquoted key may hold."""

_BARE_KEY = rf"(?=\S){KEY_CHARACTERS.pattern}"
_JSON_WORDS = {python: word for word, python in PYTHON_WORDS.items()}
_KINDS: dict[bytes, Kind] = {b'"': "string", b"[": "array", b"{": "object", b"n": "null"}
_KINDS |= {b"t": "boolean", b"f": "boolean"}
_PUNCTUATION = {"[": "[", "]": "]", "{": "{", "}": "}", ",": ", ", ":": ": "}


@dataclass(frozen=True, slots=True)
class Notation:
    quote: str = '"'
    """The string delimiter: `"`, `'` (which allows `"` too), or a marker such as `<|"|>`."""
    key_quote: str = '"'
    """The delimiter of an object's keys: `"`, `'` or nothing."""

    def read(self, scanner: Scanner, write: Write) -> Steps[None]:
        """Reads one value, and writes it as JSON."""
        brackets: list[str] = []
        found: str | None = None
        while found is None or brackets:
            wants_key = brackets[-1:] == ["{"] and found in ("{", ",")
            yield from scanner.take_run(WHITESPACE)
            found = yield from scanner.take(self.quote, '"', "'", *_PUNCTUATION)
            if found in _PUNCTUATION:
                write(_PUNCTUATION[found])
                if found in "[{":
                    brackets.append(found)
                elif found in "]}":
                    del brackets[-1:]
            elif found in ('"', "'"):
                yield from _read_quoted(scanner, found, write)
            elif found is not None:
                yield from read_raw(scanner, [found], write)
            elif found := (yield from scanner.take_run(KEY_CHARACTERS if wants_key else WORD)):
                write(as_json(found) if wants_key else _JSON_WORDS.get(found, found))
            else:
                return


class NotationRewriter(Rewriter):
    """Rewrites the nodes of JSON values for a notation."""

    def __init__(self, notation: Notation, marker: Marker) -> None:
        super().__init__()
        self._notation, self.marker = notation, marker
        self.raw = Respeller(RAW)
        self._single = Respeller(SINGLE)

    def raw_string(self, string: Node, closer: str, *excluded: Node) -> Node:
        """`string` unescaped, minus `excluded` and the texts in which `closer` comes early."""
        if isinstance(string, Concat):
            # A field's own grammar may be recursive, and `Difference` needs a regular one.
            return self.raw(string)
        early = [
            closer[:size] for size in range(1, len(closer)) if closer.startswith(closer[size:])
        ]
        endings = [Concat((ANY_TEXT, start.encode())) for start in early]
        banned = Choice((containing(closer.encode()), *endings, *excluded))
        return Terminal(Difference(self.raw(string), banned))

    def _rewrite(self, node: Node) -> Node:
        match node:
            case Members(json_keys=True):
                return node
            case Members():
                return self._object(node)
            case bytes() | Terminal() | Concat((b'"', *_)):
                return either([self._leaf(kind, leaf) for kind, leaf in alternatives(node)])
        return node if self._notation == Notation() else super()._rewrite(node)

    def _leaf(self, kind: Kind, node: Node) -> Node:
        quote = self._notation.quote
        if kind in ("boolean", "null") and isinstance(node, bytes):
            return Choice((node, PYTHON_WORDS[node.decode()].encode()))
        if kind != "string" or quote == '"':
            return node
        if quote == "'":
            return Choice((node, Concat((b"'", self._single(node), b"'"))))
        return Concat((self.marker(quote), self.raw_string(node, quote), self.marker(quote)))

    def _object(self, members: Members) -> Node:
        """Rewrites an object. The compiler put each key's opening quote in the punctuation."""
        listed = [
            either(
                [
                    Concat((self._key(key), *map(self._copy, rest)))
                    for key, *rest in spellings_of(member)
                ]
            )
            for member in members.listed
        ]
        return replace(
            members,
            listed=tuple(listed),
            free=tuple((self._key(key), self._copy(rest)) for key, rest in members.free),
            opening=self.raw(members.opening),
            separator=self.raw(members.separator),
            open_ended=False,
        )

    def _key(self, key: Node) -> Node:
        match self._notation.key_quote, key:
            case "'", _:
                return Concat((b"'", self._single(key), b"'"))
            case "", bytes() if re.fullmatch(_BARE_KEY, key_text(key)):
                return key_text(key).encode()
            case "", _ if not isinstance(key, bytes):
                return bare_key(self.raw(key))
        return Concat((b'"', key))


def alternatives(value: Node) -> list[tuple[Kind, Node]]:
    """The value's alternatives, each with its JSON type. Enums of one type stay in one node."""
    found: list[tuple[Kind, Node]] = []
    literals: defaultdict[Kind, list[Node]] = defaultdict(list)
    for node in options(value):
        kind = _kind(node)
        if isinstance(node, bytes) and kind in ("string", "number"):
            literals[kind].append(node)
        else:
            found.append((kind, node))
    for kind, nodes in literals.items():
        found.append((kind, Terminal(Choice(tuple(nodes))) if nodes[1:] else nodes[0]))
    return found


def options(node: Node) -> Iterator[Node]:
    """The nodes that `node` chooses between, through any depth of choices and rules."""
    match node:
        case Terminal(Choice(parts)) if all(isinstance(part, bytes) for part in parts):
            yield from parts
        case Choice(parts):
            for part in parts:
                yield from options(part)
        case Rule(body=body):
            yield from options(body)
        case _:
            yield node


def spellings_of(member: Node) -> list[tuple[Node, ...]]:
    """Each spelling of a listed member, as parts: the key with its closing quote, then the rest."""
    return [way.parts for way in options(member) if isinstance(way, Concat)]


def key_text(key: bytes) -> str:
    text: str = json.loads(b'"' + key)
    return text


def bare_key(raw_keys: Node) -> Node:
    """The keys in `raw_keys` that can be written without quotes."""
    return Terminal(Intersection((raw_keys, regex_node(_BARE_KEY))))


@cache
def regex_node(pattern: str) -> Node:
    return regex(pattern).root


def as_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def read_raw(scanner: Scanner, closers: list[str], write: Write) -> Steps[None]:
    """Reads a string that has no escapes, with its closer, and writes it as JSON."""
    write('"')
    if (yield from scanner.until(closers, lambda text: write(as_json(text)[1:-1]))):
        yield from scanner.take(*closers)
        write('"')


def _read_quoted(scanner: Scanner, quote: str, write: Write) -> Steps[None]:
    """Reads the rest of a string that has escapes, and writes it as JSON."""
    respelled = {"\\\\": "\\\\", '\\"': '\\"', "\\'": "'", '"': '\\"', quote: '"'}
    write('"')
    while found := (yield from scanner.until(respelled, write)):
        scanner.skip(len(found))
        write(respelled[found])
        if found == quote:
            return
    # The output was cut inside the string, perhaps inside an escape: write nothing more.
    while True:
        yield


def _kind(node: Node) -> Kind:
    match node:
        case Concat((first, *_)) | Terminal(first):
            return _kind(first)
        case bytes():
            return _KINDS.get(node[:1], "number")
    return "number"
