"""Tells an output's plain text from its calls, as it arrives."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from formcast.ir import CallDelta, Delta, StreamReader
from formcast.outputs.markers import before_marker
from formcast.outputs.partial_json import PartialJson
from formcast.outputs.tool_styles import Style

_HEAD = re.compile(r'([\w.:/-]+)(?:",\s*"\w+": ?|(?:\[CALL_ID\]\w+)?\[ARGS\])(?=\{)')


class CallStream(StreamReader):
    def __init__(self, style: Style) -> None:
        self._style = style
        self._held = ""
        self._in_text = True
        self._calls: list[tuple[str, PartialJson]] = []

    def feed(self, text: str, *, last: bool = False) -> Delta:
        content, deltas = "", []
        if self._in_text:
            text, self._held = self._held + text, ""
            is_bare = self._style.bare and text.lstrip().startswith("{")
            size = 0 if is_bare else before_marker(text, self._style.trigger, last=last)
            content = text[:size]
            if not (is_bare or text.startswith(self._style.trigger, size)):
                self._held = text[size:]
                return Delta(content, content)
            self._in_text = False
        rest = self._held + text[len(content) :]
        while rest:
            name = None
            if not self._calls or self._calls[-1][1].done:
                if (head := _HEAD.search(rest)) is None:
                    break
                name, rest = head[1], rest[head.end() :]
                self._calls.append((head[1], PartialJson()))
            after = self._calls[-1][1].feed(rest)
            deltas.append(CallDelta(len(self._calls) - 1, name, rest[: len(rest) - len(after)]))
            rest = after
        self._held = rest
        snapshot = None
        if self._calls:
            snapshot = partial(
                _so_far, self._calls, len(self._calls), self._calls[-1][1].snapshot()
            )
        return Delta(text, content, calls=tuple(deltas), snapshot=snapshot)


def _so_far(calls: Sequence[tuple[str, PartialJson]], count: int, last: Callable[[], Any]) -> Any:
    arguments = [*(json.snapshot()() for _, json in calls[: count - 1]), last()]
    return [
        {"name": name, "arguments": given}
        for (name, _), given in zip(calls, arguments, strict=False)
    ]
