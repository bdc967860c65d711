"""`grammars.tools`: the grammar of tool calls, and the reader that parses them."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from formcast.errors import OptionError, OutputError
from formcast.ir import Grammar, Note, Reader, Span, StreamReader
from formcast.ir.builders import containing, either, optional
from formcast.ir.nodes import ANY_TEXT, Capture, Choice, Concat, Difference, Node, Repeat, Terminal
from formcast.outputs.output_type import grammar_for
from formcast.replies.frames import Frame, FramedReader
from formcast.replies.markers import PADDING, SPACE, Marker, marker
from formcast.replies.reasoning import AUTO, FreeTextReader, ReasoningReader
from formcast.replies.scanner import Scanner
from formcast.tools.keyed_arguments import kinds_by_key
from formcast.tools.specs import Tool, read_tools
from formcast.tools.stream import ToolStream
from formcast.tools.styles import HERMES, STYLES, Arguments, Style


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asks for. Make it with `function(**call.arguments)`."""

    name: str
    arguments: dict[str, Any]
    id: str | None = field(default=None, compare=False, repr=False)
    """The model's own name for this call, in the styles that have one."""


@dataclass(frozen=True, slots=True)
class ToolReader(FramedReader):
    """Reads a list of `ToolCall`s, or the answer if the model called no tool."""

    offered: tuple[Tool, ...]
    style: Style
    is_auto: bool
    """Whether `style` is only a default, which the model's own replaces once there is a model."""
    may_answer: bool
    parallel: bool

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        if not spans or spans[0].name == "answer":
            return FramedReader.value(self, text, spans)
        tools = {tool.name: tool for tool in self.offered}
        calls = []
        for call in _calls(spans):
            try:
                arguments = self._arguments(tools[call["name"]], call.get("arguments", ""))
            except OutputError as error:
                raise OutputError(f"in the call to {call['name']}: {error}", text) from error
            calls.append(ToolCall(call["name"], arguments, call.get("id")))
        return calls

    def stream(self) -> StreamReader:
        return ToolStream(self, self.style, self.offered, self.may_answer)

    def tools(self) -> list[dict[str, Any]]:
        return [{"type": "function", "function": json.loads(tool.spec)} for tool in self.offered]

    def _arguments(self, tool: Tool, text: str) -> dict[str, Any]:
        if self.style.keyed is not None:
            scanner, pieces = Scanner(), list[str]()
            scanner.add(text, last=True)
            next(self.style.keyed.read(scanner, tool.kinds, pieces.append), None)
            if scanner.unread():
                raise OutputError("an argument holds the marker that ends it", text)
            text = "".join(pieces)
        return dict(tool.arguments.value(text, ()))


def tools(
    functions_or_specs: Iterable[Any],
    *,
    style: str = AUTO,
    choice: str | Mapping[str, Any] = "auto",
    parallel: bool = True,
    answer: Any = None,
    key_order: str = "any",
) -> Grammar:
    """Calls to the given tools. The value is a list of `ToolCall`s, or the model's answer.

    Args:
        functions_or_specs: Python functions, Pydantic models, `TypedDict`s or OpenAI-style specs.
        style: "auto" (as the model's chat template writes calls, or "hermes" where there is no
            model), "hermes" (or "qwen"), "llama3", "mistral" or "mistral-v11".
        choice: "auto" (calls or an answer), "required" (calls), "none" (an answer), or a tool's
            name.
        parallel: Whether there may be more than one call.
        answer: The output type of an answer. By default it is plain text.
        key_order: The order of the arguments, as in `json_schema`.
    """
    if not isinstance(style, str) or (style != AUTO and style not in STYLES):
        raise OptionError(f"style={style!r} is unknown: give one of auto, {', '.join(STYLES)}")
    found = read_tools(functions_or_specs, key_order)
    may_answer = choice in ("auto", "none")
    typed = grammar_for(answer) if may_answer else None
    if typed is not None and isinstance(typed.reader, ToolReader | ReasoningReader):
        raise OptionError(
            "answer takes the type of the final answer alone: to reason before a call or an "
            "answer, write grammars.reasoning(grammars.tools(..., answer=...))"
        )
    allowed = {name: found[name][1] for name in _allowed(choice, found)}
    notes = [Note(name + n.pointer, n.message) for name, g in allowed.items() for n in g.notes]
    reader = ToolReader(
        answer=None if typed is None else typed.reader,
        frame=Frame(),
        offered=tuple(tool for tool, _ in found.values()),
        style=STYLES.get(style, HERMES),
        is_auto=style == AUTO,
        may_answer=may_answer,
        parallel=parallel,
    )
    arguments = {name: grammar.root for name, grammar in allowed.items()}
    root = _root(reader, arguments, None if typed is None else typed.root, marker)
    return Grammar(root, (*notes, *(() if typed is None else typed.notes)), reader)


def restyled(
    grammar: Grammar, style: Style, frame: Frame, marker: Marker, reserved: str
) -> Grammar:
    """Rebuilds a grammar from `tools` in another style. A text answer cannot start `reserved`."""
    assert isinstance(grammar.reader, ToolReader)
    reader = replace(grammar.reader, style=style, frame=frame)
    answer = next(captured(grammar.root, "answer"), None)
    arguments = arguments_by_tool(grammar)
    if style.keyed is not None:
        kinds = {name: kinds_by_key(node) for name, node in arguments.items()}
        offered = (replace(tool, kinds=kinds.get(tool.name, ())) for tool in reader.offered)
        reader = replace(reader, offered=tuple(offered))
        arguments = style.keyed.respelled(arguments, marker)
    return Grammar(_root(reader, arguments, answer, marker, reserved), grammar.notes, reader)


def arguments_by_tool(grammar: Grammar) -> dict[str, Node]:
    """The arguments of each tool that may be called. With `choice`, not all that are offered."""
    pairs = zip(captured(grammar.root, "name"), captured(grammar.root, "arguments"), strict=True)
    return {name.decode(): arguments for name, arguments in pairs if type(name) is bytes}


def answer_within(grammar: Grammar, reader: Reader | None) -> Grammar | None:
    """The answer that follows reasoning or stands in the place of calls; `None` for free text."""
    if reader is None or isinstance(reader, FreeTextReader):
        return None
    return Grammar(next(captured(grammar.root, "answer")), grammar.notes, reader)


def captured(node: Node, name: str) -> Iterator[Node]:
    """The bodies of the outermost captures that have this name, in order."""
    match node:
        case Capture() if node.name == name:
            yield node.body
        case Concat(parts) | Choice(parts):
            for part in parts:
                yield from captured(part, name)
        case Repeat(body):
            yield from captured(body, name)


def _root(
    reader: ToolReader,
    arguments: Arguments,
    answer: Node | None,
    marker: Marker,
    reserved: str = "",
) -> Node:
    style, frame = reader.style, reader.frame
    calls = [style.calls(arguments, None if reader.parallel else 1, marker)] if arguments else []
    if not reader.may_answer:
        return calls[0]
    openings = style.bare_openings(tool.name for tool in reader.offered)
    if answer is not None:
        body: Node = Capture("answer", answer)
    elif frame.opening:
        body = _plain_text(frame.closers, [])
    else:
        body = _plain_text([*frame.closers, style.trigger], [*openings, reserved])
        if calls and not openings:
            # Some text may come before calls that start with a marker.
            closings = [marker(frame.closing)] if frame.closing else []
            return Concat((body, optional(either(calls + closings))))
    return either([frame.around(body, marker), *(Concat((PADDING, call)) for call in calls)])


def _plain_text(markers: Sequence[str], openings: Sequence[str]) -> Node:
    """Text that holds none of `markers`, and begins with none of `openings`."""
    text: Node = Terminal(
        Difference(ANY_TEXT, either([containing(one.encode()) for one in markers if one]))
    )
    starts: list[Node] = [
        Concat((Repeat(SPACE), one.encode(), ANY_TEXT)) for one in openings if one
    ]
    return Terminal(Difference(text, either(starts))) if starts else text


def _allowed(choice: Any, names: Collection[str]) -> Collection[str]:
    """The tools that `choice` allows. It may be a name, or OpenAI's {"function": {"name": ...}}."""
    if choice in ("auto", "required", "none"):
        return () if choice == "none" else names
    name = choice
    while isinstance(name, Mapping):
        name = name.get("function", name.get("name"))
    if not isinstance(name, str) or name not in names:
        raise OptionError(
            f"choice={choice!r} names no tool: give auto, required, none or one of "
            f"{', '.join(names)}"
        )
    return [name]


def _calls(spans: Sequence[Span]) -> list[dict[str, str]]:
    """Groups the spans by call. A new call starts whenever the first span's name comes again."""
    calls: list[dict[str, str]] = []
    for span in spans:
        if span.name == spans[0].name:
            calls.append({})
        calls[-1][span.name] = span.text
    return calls
