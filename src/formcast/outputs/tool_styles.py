"""How each family of models writes a tool call.

Every style captures a call's "name" and "arguments", and its "id" where it has one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from formcast.ir.nodes import (
    ANY_TEXT,
    Capture,
    Chars,
    Choice,
    Concat,
    Difference,
    Node,
    Repeat,
    Terminal,
)
from formcast.outputs.markers import BLANK, PAUSE, marker
from formcast.syntax.text import without

Arguments = Mapping[str, Node]
"""The grammar of each tool's arguments, by the tool's name."""


@dataclass(frozen=True, slots=True)
class Style:
    calls: Callable[[Arguments, int | None], Node]
    """From one call up to the given number of them."""
    trigger: str
    """The marker that plain text may not contain, since calls start with it."""
    bare: bool = False
    """Whether calls may come without the marker, so that no text can come before them."""

    def plain_text(self) -> Node:
        text = without(self.trigger)
        if not self.bare:
            return text
        return Terminal(Difference(text, Concat((Repeat(BLANK), b"{", ANY_TEXT))))

    def text_or_calls(self, calls: Node) -> Node:
        if self.bare:
            return Choice((self.plain_text(), Concat((PAUSE, calls))))
        return Concat((self.plain_text(), _maybe(calls)))


def _maybe(*parts: Node) -> Node:
    return Repeat(Concat(parts), 0, 1)


def _several(call: Node, separator: Node, most: int | None) -> Node:
    return call if most == 1 else Concat((call, Repeat(Concat((separator, call)))))


_SPACE = _maybe(b" ")
_GAP = Terminal(Choice((_SPACE, Concat((b"\n", Repeat(Choice((b" ", b"\t")), 0, 8))))))
_COMMA = Concat((b",", _GAP))
_MISTRAL_ID = Capture("id", Terminal(Repeat(Chars(((48, 57), (65, 90), (97, 122))), 9, 9)))


def _key(name: str) -> Node:
    return Concat((f'"{name}":'.encode(), _SPACE))


def _name_and_arguments(tools: Arguments, between: Node) -> Node:
    return Choice(
        tuple(
            Concat((Capture("name", name.encode()), between, Capture("arguments", arguments)))
            for name, arguments in tools.items()
        )
    )


def _json_call(tools: Arguments, key: str, first: Node = b"", last: Node = b"") -> Node:
    call = _name_and_arguments(tools, Concat((b'"', _COMMA, _key(key))))
    return Concat((b"{", _GAP, first, _key("name"), b'"', call, last, _GAP, b"}"))


def _hermes(tools: Arguments, most: int | None) -> Node:
    """<tool_call>\\n{"name": "f", "arguments": {}}\\n</tool_call>, one after another."""
    call = _json_call(tools, "arguments")
    block = Concat((marker("<tool_call>"), PAUSE, call, PAUSE, marker("</tool_call>"), PAUSE))
    return _several(block, b"", most)


def _llama3(tools: Arguments, most: int | None) -> Node:
    """<|python_tag|>{"name": "f", "parameters": {}}; {...}, with or without the marker."""
    call = _json_call(tools, "parameters", first=_maybe(_key("type"), b'"function"', _COMMA))
    return Concat((_maybe(marker("<|python_tag|>")), _several(call, Concat((b";", _GAP)), most)))


def _mistral(tools: Arguments, most: int | None) -> Node:
    """[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "a1B2c3D4e"}, {...}]"""
    call = _json_call(tools, "arguments", last=_maybe(_COMMA, _key("id"), b'"', _MISTRAL_ID, b'"'))
    calls = _several(call, _COMMA, most)
    return Concat((marker("[TOOL_CALLS]"), _SPACE, b"[", _GAP, calls, _GAP, b"]"))


def _mistral_v11(tools: Arguments, most: int | None) -> Node:
    """[TOOL_CALLS]f[CALL_ID]a1B2c3D4e[ARGS]{}, one after another; later models have no id."""
    between = Concat((_maybe(marker("[CALL_ID]"), _MISTRAL_ID), marker("[ARGS]")))
    call = Concat((marker("[TOOL_CALLS]"), _name_and_arguments(tools, between)))
    return _several(call, b"", most)


STYLES = {
    "hermes": Style(_hermes, "<tool_call>"),
    "qwen": Style(_hermes, "<tool_call>"),
    "llama3": Style(_llama3, "<|python_tag|>", bare=True),
    "mistral": Style(_mistral, "[TOOL_CALLS]"),
    "mistral-v11": Style(_mistral_v11, "[TOOL_CALLS]"),
}
