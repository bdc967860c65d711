"""Tool calls on their way to the client, which must never run one that was cut off.

Clients run a call as soon as its arguments parse, whatever the finish reason turns out to be. So
the braces that end a call are held back until the next call begins, or the output ends by itself:

    the model writes    {"path":   "/tmp"}    </tool_call>    (the end)
    the client gets     {"path":   "/tmp"                     }

A custom tool takes plain text, in which a cut would not show, so all of its call is held back.
"""

import json
import secrets
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from formcast.chat.messages import short_id
from formcast.ir import CallDelta
from formcast.server.constraints import Tool


@dataclass(slots=True)
class Call:
    tool: Tool
    arguments: str = ""
    """As much as the client has been given."""
    is_whole: bool = False
    id: str = field(default_factory=lambda: short_id(secrets.token_hex()))

    @property
    def input(self) -> str:
        """The text that a custom tool takes."""
        text: str = json.loads(self.arguments)["input"]
        return text


class CallBuffer:
    """Takes one output's deltas as the model writes them, and gives those that are safe to send."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.sent: list[Call] = []
        """The calls that the client has been told of."""
        self._tools = {tool.full_name: tool for tool in tools}
        self._open: Call | None = None
        self._held = ""

    def add(self, deltas: Iterable[CallDelta]) -> Iterator[CallDelta]:
        for delta in deltas:
            if delta.name is not None:
                yield from self.finish()
                self._open = Call(self._tools[delta.name])
            assert self._open is not None
            self._held += delta.arguments
            if not self._open.tool.is_custom:
                # Clients read empty arguments as {}, so a call is not sent before its first brace.
                yield from self._send(self._open, self._held.rstrip("}" + string.whitespace))

    def finish(self) -> Iterator[CallDelta]:
        """The rest of the open call, which is now known to be whole."""
        if self._open is not None:
            self._open.is_whole = True
            yield from self._send(self._open, self._held)
            self._open = None

    def _send(self, call: Call, text: str) -> Iterator[CallDelta]:
        if not text:
            return
        is_new = not call.arguments
        if is_new:
            self.sent.append(call)
        call.arguments += text
        self._held = self._held[len(text) :]
        yield CallDelta(len(self.sent) - 1, call.tool.full_name if is_new else None, text)
