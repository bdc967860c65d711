"""Splits a streaming output into its answer and its tool calls."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from formcast.ir import CallDelta
from formcast.outputs.partial_json import PartialJson
from formcast.replies.frames import FramedReader, FramedStream
from formcast.replies.scanner import WHITESPACE, Steps
from formcast.tools.specs import Tool
from formcast.tools.styles import Style

_LONGEST_HEAD = 80
"""The most characters, apart from the name, before the arguments of a call that has no marker."""


class ToolStream(FramedStream):
    def __init__(
        self, reader: FramedReader, style: Style, tools: Sequence[Tool], may_answer: bool
    ) -> None:
        super().__init__(reader)
        self._reader, self._style, self._may_answer = reader, style, may_answer
        self._tools = {tool.name: tool for tool in tools}
        self._head = re.compile(style.head)
        self._made: list[tuple[str, PartialJson]] = []

    def _read(self) -> Steps[None]:
        if (yield from self._begins_with_answer()):
            ends_text = self._reader.answer is None and not self._frame.opening
            triggers = [self._style.trigger] if ends_text and self._style.trigger else []
            yield from self._read_answer(self._frame.closers + triggers)
        self._is_past_answer = True
        while head := (yield from self._scanner.find(self._head)):
            yield from self._read_call(next(filter(None, head.groups())))

    def _begins_with_answer(self) -> Steps[bool]:
        scanner, trigger = self._scanner, self._style.trigger
        if not self._may_answer:
            return False
        if self._frame.opening:
            return (yield from self._read_opening())
        blanks = yield from scanner.peek_run(WHITESPACE)
        if trigger and (yield from scanner.peek(blanks + trigger)):
            return False
        openings = self._style.bare_openings(self._tools)
        if not (yield from scanner.peek(*(blanks + opening for opening in openings))):
            return True
        if self._reader.answer is None:
            return False
        # A typed answer may begin as a call does, with a brace.
        enough = len(blanks) + max(map(len, self._tools)) + _LONGEST_HEAD
        while not (head := self._head.match(scanner.unread(), len(blanks))):
            if len(scanner.unread()) > enough or not (yield from scanner.more()):
                return True
        return next(filter(None, head.groups())) not in self._tools

    def _read_call(self, name: str) -> Steps[None]:
        arguments, scanner = PartialJson(), self._scanner
        self._calls.append(CallDelta(len(self._made), name, ""))
        self._made.append((name, arguments))
        self._write_arguments("")
        if self._style.keyed is not None:
            yield from self._style.keyed.read(scanner, self._tools[name].kinds, self._read_json)
            return
        while True:
            scanner.skip(self._read_json(scanner.unread()))
            if arguments.done or not (yield from scanner.more()):
                return

    def _read_json(self, text: str) -> int:
        """Parses more of the arguments' JSON, and returns how many characters of `text` it used."""
        size = len(text) - len(self._made[-1][1].feed(text))
        if size:
            self._write_arguments(text[:size])
        return size

    def _write_arguments(self, text: str) -> None:
        if self._calls:
            self._calls[-1] = replace(self._calls[-1], arguments=self._calls[-1].arguments + text)
        else:
            self._calls.append(CallDelta(len(self._made) - 1, None, text))
        self._snapshot = partial(_so_far, self._made, len(self._made), self._made[-1][1].snapshot())


def _so_far(made: Sequence[tuple[str, PartialJson]], count: int, last: Callable[[], Any]) -> Any:
    """The first `count` calls, of which all but the last are finished."""
    snapshots = [*(arguments.snapshot() for _, arguments in made[: count - 1]), last]
    return [
        {"name": name, "arguments": snapshot() or {}}
        for (name, _), snapshot in zip(made, snapshots, strict=False)
    ]
