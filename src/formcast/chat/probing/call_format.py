"""Finds out how a chat template wants earlier tool calls, and the style that it writes them in."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from formcast.chat.encoder import FOLLOWING
from formcast.chat.messages import Message, call_entry, short_id
from formcast.chat.probing.prober import TOOLS, Prober
from formcast.chat.probing.reasoning_format import ReasoningMarkers, after_prompt
from formcast.tools.detection import ARGUMENTS, CALL_ID, TOOL_NAMES, StyleDetector, UnknownStyle
from formcast.tools.styles import Style


@dataclass(frozen=True, slots=True)
class CallHistory:
    """The form in which a template wants earlier tool calls."""

    as_text: bool = False
    """Whether arguments are JSON text, and not a dict."""
    no_content: str | None = ""
    """The content of a message that has only calls."""
    ids: Literal["any", "short", "named"] = "short"
    """Which call ids it accepts: any, nine letters and digits, or such as `functions.add:0`."""

    def id(self, given: str, name: str, number: int) -> str:
        if self.ids == "named":
            return f"functions.{name}:{number}"
        is_short = re.fullmatch("[A-Za-z0-9]{9}", given)
        return given if self.ids == "any" or is_short else short_id(given)

    def entry(self, id: str, name: str, arguments: Any) -> dict[str, Any]:
        written = json.dumps(arguments, ensure_ascii=False) if self.as_text else arguments
        return call_entry(id, name, written)


@dataclass(frozen=True, slots=True)
class CallFormat:
    history: CallHistory
    parallel: bool
    """Whether a message may hold more than one call."""
    style: Style | None
    """`None` if the template writes calls in a style that could not be inferred."""
    example: str


def detect_calls(prober: Prober, reasoning: ReasoningMarkers | None) -> CallFormat | None:
    """`None` if the template writes no calls."""
    ways = [CallHistory(), CallHistory(no_content=None), CallHistory(ids="named")]
    ways += [replace(way, as_text=True) for way in ways]
    unread = None
    for reader in (_CallProber(prober, reasoning, way) for way in ways):
        if TOOL_NAMES[0] in reader.turn(ARGUMENTS):
            if (found := reader.format()).style is not None:
                return found
            unread = unread or found
            if not reader.prints_dict():
                break
    return unread


@dataclass(frozen=True, slots=True)
class _CallProber:
    prober: Prober
    reasoning: ReasoningMarkers | None
    history: CallHistory

    def turn(self, *calls: Mapping[str, Any], id: str | None = None) -> str:
        """The turn in which the assistant calls one probe tool for each of these arguments."""
        entries = [
            self.history.entry(id or self._id(number), TOOL_NAMES[number], arguments)
            for number, arguments in enumerate(calls)
        ]
        reply: Message = {"role": "assistant", "content": self.history.no_content}
        return self.prober.turn({**reply, "tool_calls": entries}, tools=TOOLS)

    def prints_dict(self) -> bool:
        """Whether the template prints the arguments' `repr`, since it expected JSON text."""
        return repr(ARGUMENTS) in self.turn(ARGUMENTS)

    def format(self) -> CallFormat:
        history, parallel = self.history, TOOL_NAMES[1] in self.turn({}, {})
        if history.ids == "short" and self.turn({}, id="call_1"):
            history = replace(history, ids="any")
        try:
            detector = StyleDetector(
                self._written, self.prober.common_prefix, self.prober.before_end
            )
            style = detector.detect(parallel)
            example = self._written({"parameter": "value"}).replace(TOOL_NAMES[0], "tool_name")
        except UnknownStyle:
            style, example = None, ""
        return CallFormat(history, parallel, style, example.strip())

    def _id(self, number: int) -> str:
        return self.history.id(f"{CALL_ID}{number}", TOOL_NAMES[number], number)

    def _written(self, *calls: Mapping[str, Any]) -> str:
        """What the model would write for the calls, up to the token that ends its turn."""
        text = after_prompt(self.prober, self.turn(*calls), self.reasoning, TOOLS) or ""
        start = text.rfind(TOOL_NAMES[len(calls) - 1])
        text = text[:start] + self.prober.before_end(text[start:])
        if start < 0 or FOLLOWING in text:
            raise UnknownStyle
        return text.rstrip()
