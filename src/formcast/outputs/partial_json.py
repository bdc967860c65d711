"""An incremental JSON parser, which reads each character once and gives the value so far.

Every open array or object is an append-only list; an object's keys and values alternate in it.
After `{"a": [1, "tw` the lists are `["a"]` and `[1]`, and the open string is `"tw"`. So a snapshot
is just the innermost list, its length and the open string. It is turned into `{"a": [1, "tw"]}`
only on request, which copies the open containers and shares the finished ones.

The text comes from a grammar, so it is taken to be valid.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from formcast.ir import Delta, StreamReader

_TOKEN = re.compile(r'[\[\]{}"]|[\w.+-]+')
_STRING_BODY = re.compile(r'(?:[^"\\]+|\\[^u]|\\u.{4})*')
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_CONSTANTS = {"true": True, "false": False, "null": None}


class _Container(NamedTuple):
    items: list[Any]
    is_object: bool = False
    parent: _Container | None = None
    place: int = 0
    """How many items its parent had when it opened."""


class PartialJson:
    """Reads one JSON value from pieces of its text."""

    def __init__(self) -> None:
        self._open = _Container([])
        self._string: str | None = None
        """The open string, as far as it goes."""
        self._pending = ""
        """Part of an escape, or a number or constant that may go on."""

    @property
    def done(self) -> bool:
        return self._open.parent is None and bool(self._open.items)

    def feed(self, text: str) -> str:
        """Reads `text`, and gives what is left of it after the end of the value."""
        text, at = self._pending + text, 0
        self._pending = ""
        while at < len(text) and not self.done:
            at = self._read_token(text, at) if self._string is None else self._read_string(text, at)
        return text[at:]

    def snapshot(self) -> Callable[[], Any]:
        """A function that builds the value as it stands now."""
        return partial(_build, self._open, len(self._open.items), self._string, self._pending)

    def _read_token(self, text: str, at: int) -> int:
        token = _TOKEN.search(text, at)
        if token is None:
            return len(text)
        inner = self._open
        match token[0]:
            case '"':
                self._string = ""
            case "[" | "{":
                self._open = _Container([], token[0] == "{", inner, len(inner.items))
            case "]" | "}" if inner.parent is not None:
                self._open = inner.parent
                self._open.items.append(_closed(inner, inner.items[:]))
            case word if token.end() == len(text):
                self._pending = word
            case word:
                inner.items.extend(_scalar(word))
        return token.end()

    def _read_string(self, text: str, at: int) -> int:
        body = _STRING_BODY.match(text, at)
        assert body is not None
        assert self._string is not None
        more, end = json.loads(f'"{body[0]}"', strict=False), body.end()
        if text.startswith('"', end):
            self._open.items.append(self._string + more)
            self._string = None
            return end + 1
        if "\ud800" <= more[-1:] <= "\udbff":
            # The first half of a surrogate pair waits for the second.
            more, end = more[:-1], end - len(r"\ud800")
        self._string += more
        self._pending = text[end:]
        return len(text)


class JsonStream(StreamReader):
    """Follows an output that is one JSON value."""

    def __init__(self) -> None:
        self._json = PartialJson()

    def feed(self, text: str, *, last: bool = False) -> Delta:
        self._json.feed(text)
        return Delta(text, text, snapshot=self._json.snapshot())


def _build(container: _Container, count: int, string: str | None, pending: str) -> Any:
    last = _scalar(pending) if string is None else [string]
    while container.parent is not None:
        items = container.items[:count]
        items += last
        last = [_closed(container, items)]
        container, count = container.parent, container.place
    return next(iter(container.items[:count] + last), None)


def _closed(container: _Container, items: list[Any]) -> Any:
    """The list or the dict of `items`. A key that has no value yet is left out."""
    return dict(zip(items[::2], items[1::2], strict=False)) if container.is_object else items


def _scalar(word: str) -> list[Any]:
    """A list of the value of `word`, if it has one yet: "12." gives [12], and "tr" gives []."""
    if word in _CONSTANTS:
        return [_CONSTANTS[word]]
    if (number := _NUMBER.match(word)) is None:
        return []
    try:
        return [json.loads(number[0])]
    except ValueError:  # Python refuses an integer of thousands of digits.
        return [float(number[0])]
