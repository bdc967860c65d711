"""The named styles of tool call, which allow variations that no chat template shows.

Llama may put `<|python_tag|>` before a call, Mistral may leave out the id, and gpt-oss names its
tool after the channel, where its template names it before. Other styles are read off the model's
template, as a `TemplateStyle`.

Every style captures a call's "name" and "arguments", and its "id" where it has one.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from formcast.ir.builders import optional
from formcast.ir.nodes import Capture, Chars, Choice, Concat, Node, Repeat, Terminal
from formcast.replies.markers import PADDING, Marker
from formcast.tools.keyed_arguments import KeyedArguments

Arguments = Mapping[str, Node]
"""The grammar of each tool's arguments, by the tool's name."""

NAME_CHARACTER = r"[\w.:/-]"


class Style(Protocol):
    """How a model writes its calls."""

    @property
    def trigger(self) -> str:
        """The marker that starts a call, like `<tool_call>`, or "". Plain text cannot hold it."""

    @property
    def head(self) -> str:
        """A regex for the text just before a call's arguments. Its groups capture the name."""

    @property
    def keyed(self) -> KeyedArguments | None:
        """How the arguments are written, if not as JSON."""

    def bare_openings(self, names: Iterable[str]) -> tuple[str, ...]:
        """If calls have no marker, the texts that they start with, such as "{"."""

    def calls(self, tools: Arguments, most: int | None, marker: Marker) -> Node:
        """The grammar of one to `most` calls."""


@dataclass(frozen=True, slots=True)
class NamedStyle:
    builder: Callable[[Arguments, int | None, Marker], Node]
    trigger: str
    head: str
    writing: tuple[str, str, str, str]
    """The text before the calls, of each call (with NAME and ARGUMENTS), between and after them."""
    is_bare: bool = False
    keyed: None = None

    def bare_openings(self, names: Iterable[str]) -> tuple[str, ...]:
        return ("{",) if self.is_bare else ()

    def calls(self, tools: Arguments, most: int | None, marker: Marker) -> Node:
        return self.builder(tools, most, marker)

    def written(self, calls: Iterable[tuple[str, Any]]) -> str:
        """The text of calls, each a name and its arguments, for a template that writes none."""
        before, call, between, after = self.writing
        head, _, tail = call.partition("ARGUMENTS")
        texts = (
            head.replace("NAME", name) + json.dumps(arguments, ensure_ascii=False) + tail
            for name, arguments in calls
        )
        return before + between.join(texts) + after


def _several(call: Node, separator: Node, most: int | None) -> Node:
    return call if most == 1 else Concat((call, Repeat(Concat((separator, call)))))


_SPACE = optional(b" ")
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


def _hermes(tools: Arguments, most: int | None, marker: Marker) -> Node:
    """<tool_call>\\n{"name": "f", "arguments": {}}\\n</tool_call>, one after another."""
    call = _json_call(tools, "arguments")
    block = Concat((marker("<tool_call>"), PADDING, call, PADDING, marker("</tool_call>"), PADDING))
    return _several(block, b"", most)


def _llama3(tools: Arguments, most: int | None, marker: Marker) -> Node:
    """<|python_tag|>{"name": "f", "parameters": {}}; {...}, with or without the marker."""
    call = _json_call(tools, "parameters", first=optional(_key("type"), b'"function"', _COMMA))
    return Concat((optional(marker("<|python_tag|>")), _several(call, Concat((b";", _GAP)), most)))


def _mistral(tools: Arguments, most: int | None, marker: Marker) -> Node:
    """[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "a1B2c3D4e"}, {...}]"""
    call = _json_call(
        tools, "arguments", last=optional(_COMMA, _key("id"), b'"', _MISTRAL_ID, b'"')
    )
    calls = _several(call, _COMMA, most)
    return Concat((marker("[TOOL_CALLS]"), _SPACE, b"[", _GAP, calls, _GAP, b"]"))


def _mistral_v11(tools: Arguments, most: int | None, marker: Marker) -> Node:
    """[TOOL_CALLS]f[CALL_ID]a1B2c3D4e[ARGS]{}, one after another; later models have no id."""
    between = Concat((optional(marker("[CALL_ID]"), _MISTRAL_ID), marker("[ARGS]")))
    call = Concat((marker("[TOOL_CALLS]"), _name_and_arguments(tools, between)))
    return _several(call, b"", most)


def _harmony(tools: Arguments, most: int | None, marker: Marker) -> Node:
    """to=functions.f<|channel|>commentary json<|message|>{}, or with the channel first."""
    channel, kind = marker("<|channel|>commentary"), optional(marker("<|constrain|>"), _SPACE)
    body = Concat((optional(_SPACE, kind, b"json"), marker("<|message|>")))
    name_first = Concat(
        (_SPACE, b"to=functions.", _name_and_arguments(tools, Concat((channel, body))))
    )
    return Choice(
        (name_first, Concat((channel, b" to=functions.", _name_and_arguments(tools, body))))
    )


_NAME = f"({NAME_CHARACTER}+)"
_JSON_HEAD = rf'\{{\s*(?:"type": ?"function",\s*)?"name": ?"{_NAME}",\s*"\w+": ?(?=\{{)'
_JSON_CALL = '{"name": "NAME", "arguments": ARGUMENTS}'

HERMES = NamedStyle(
    _hermes, "<tool_call>", _JSON_HEAD, ("", f"<tool_call>\n{_JSON_CALL}\n</tool_call>", "\n", "")
)
HARMONY = NamedStyle(
    _harmony,
    "",
    rf"to=functions\.{_NAME}[ <][^{{]*(?=\{{)",
    ("", " to=functions.NAME<|channel|>commentary json<|message|>ARGUMENTS", "", ""),
)
"""gpt-oss's style. Users cannot name it, since it needs the channels that a template gives."""

STYLES = {
    "hermes": HERMES,
    "qwen": HERMES,
    "llama3": NamedStyle(
        _llama3,
        "<|python_tag|>",
        _JSON_HEAD,
        ("", '{"name": "NAME", "parameters": ARGUMENTS}', "; ", ""),
        is_bare=True,
    ),
    "mistral": NamedStyle(
        _mistral, "[TOOL_CALLS]", _JSON_HEAD, ("[TOOL_CALLS][", _JSON_CALL, ", ", "]")
    ),
    "mistral-v11": NamedStyle(
        _mistral_v11,
        "[TOOL_CALLS]",
        rf"\[TOOL_CALLS\]{_NAME}(?:\[CALL_ID\]\w+)?\[ARGS\]",
        ("", "[TOOL_CALLS]NAME[ARGS]ARGUMENTS", "", ""),
    ),
}
