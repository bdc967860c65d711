"""`ChatFormat`: what a model's chat template supports, and how it writes reasoning and calls."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from formcast.chat.encoder import ChatTemplate
from formcast.chat.messages import Message, Tools
from formcast.chat.probing.call_format import CallFormat, detect_calls
from formcast.chat.probing.prober import ANSWERED, ASKED, QUESTION, TOOLS, Prober
from formcast.chat.probing.reasoning_format import ReasoningMarkers, detect_frame, detect_reasoning
from formcast.replies.frames import Frame
from formcast.tools.detection import TOOL_NAMES


class ChatFormat:
    """The format of one template with one set of variables. Each part is probed on first use."""

    def __init__(self, template: ChatTemplate, variables: Mapping[str, Any]) -> None:
        self.template = template
        self.variables = variables
        self._prober = Prober(template, variables)
        self.controls = self._prober.controls
        self.cached = lru_cache(maxsize=64)(lambda make, *arguments: make(self, *arguments))
        """`cached(make, *arguments)` is `make(self, *arguments)`, memoized on this format."""

    @cached_property
    def reasoning(self) -> ReasoningMarkers | None:
        return detect_reasoning(self._prober)

    @cached_property
    def frame(self) -> Frame:
        return detect_frame(self._prober, self.reasoning)

    @cached_property
    def calls(self) -> CallFormat | None:
        return detect_calls(self._prober, self.reasoning)

    @cached_property
    def shows_tools(self) -> bool:
        return TOOL_NAMES[0] in self._prober.text([ASKED], TOOLS)

    @cached_property
    def shows_messages(self) -> bool:
        """Whether the template shows messages at all when it is also given tools."""
        return QUESTION in self._prober.text([ASKED], TOOLS)

    @cached_property
    def shows_system(self) -> bool:
        """Whether the template takes a first system message, and neither refuses nor drops it."""
        return self._shows_system_after([])

    @cached_property
    def shows_later_system(self) -> bool:
        """The same, for a system message that comes after the first turn."""
        return self._shows_system_after([ASKED, ANSWERED])

    @cached_property
    def shows_results(self) -> bool:
        # A template without tools may still print a "tool" role, but its model never saw one.
        return (self.calls is not None or self.shows_tools) and "xresult" in self._exchange(TOOLS)

    @cached_property
    def needs_tools(self) -> bool:
        """Whether the template shows earlier calls only when it is also given tools."""
        return self.calls is not None and TOOL_NAMES[0] not in self._exchange(None)

    def _shows_system_after(self, earlier: list[Message]) -> bool:
        system = {"role": "system", "content": "xsystem"}
        is_shown = "xsystem" in self._prober.text([*earlier, system, ASKED])
        return is_shown or not self._prober.text([*earlier, ASKED])

    def _exchange(self, tools: Tools) -> str:
        """A conversation with a call, if the template writes any, and its result."""
        reply: Message = {"role": "assistant", "content": "."}
        result = {"role": "tool", "name": TOOL_NAMES[0], "content": "xresult"}
        if self.calls is not None:
            history = self.calls.history
            result["tool_call_id"] = id = history.id("xcallid00", TOOL_NAMES[0], 0)
            calls = [history.entry(id, TOOL_NAMES[0], {})]
            reply = {**reply, "content": history.no_content, "tool_calls": calls}
        return self._prober.text([ASKED, reply, result], tools)
