"""Adapts a grammar, which knows no model, to one model's chat format and to one prompt's ending.

    the prompt ends with    the output type     the output
    <think>                 int                 hm</think>42
    <think></think>         reasoning(int)      42
    <|start|>assistant      int                 <|channel|>final<|message|>42
    <|bot|>                 tools([add])        <function=add><parameter=a>4</parameter>...

Free text gets no grammar, so the model writes what it would anyway. Only its reader changes.
"""

import warnings
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from formcast.chat.formats import ChatFormat
from formcast.ir import Grammar, Reader
from formcast.replies.frames import Frame, FramedReader, framed
from formcast.replies.markers import marker
from formcast.replies.reasoning import AUTO, ReasoningBlock, ReasoningReader, with_markers
from formcast.tools.calls import ToolReader, captured, restyled
from formcast.tools.styles import NamedStyle


class Place(Enum):
    """Where in a conversation an output begins."""

    TURN = auto()
    """At the start of the model's turn."""
    REASONING = auto()
    """Within reasoning that an earlier output left unfinished."""
    TEXT = auto()
    """After a raw prompt, or within an answer."""


class Binding(NamedTuple):
    grammar: Grammar | None
    """`None` for free text."""
    reader: Reader

    @property
    def block(self) -> ReasoningBlock | None:
        """The reasoning that the output may begin with."""
        return self.reader.block if isinstance(self.reader, ReasoningReader) else None

    @property
    def rival_of_answer(self) -> str:
        """The marker that opens a tool call, if a typed answer could start at the same position."""
        tools = _tool_reader(self.reader)
        if tools is None or tools.answer is None or tools.frame.opening:
            return ""
        return tools.style.trigger

    @property
    def markers(self) -> list[str]:
        """The markers that the reader splits the output on, such as `</think>`."""
        answer = self.reader.answer if isinstance(self.reader, ReasoningReader) else self.reader
        frame = answer.frame if isinstance(answer, FramedReader) else Frame()
        block = self.block or ReasoningBlock("", "")
        return [text for text in (block.start, block.end, frame.opening, frame.closing) if text]


def bind(grammar: Grammar | None, format: ChatFormat, place: Place, prompt_end: str) -> Binding:
    """Adapts `grammar`. `prompt_end` is the prompt's last text, with control tokens spelled out."""
    reader = Reader() if grammar is None else grammar.reader
    tools = _tool_reader(reader)
    if tools is not None and tools.is_auto and place is Place.TURN:
        _warn_if_unread(format)
    if grammar is not None and isinstance(reader, ReasoningReader):
        return _with_reasoning(grammar, reader, format, place, prompt_end.rstrip())
    if place is Place.TEXT and not needs_format(reader):
        return Binding(grammar, reader)
    block = None if place is Place.TEXT else _template_block(format, place, prompt_end.rstrip())
    # A typed output skips optional reasoning, unless the model must name a channel anyway.
    if block and block.optional and grammar is not None and not (tools or format.frame.opening):
        block = None
    return _as_reply(grammar, format, block)


def place_after(text: str, format: ChatFormat, place: Place, prompt_end: str) -> Place:
    """Where an output would begin if `text` came first."""
    block = None if place is Place.TEXT else _template_block(format, place, prompt_end.rstrip())
    if block is not None and text.lstrip().startswith(block.start.strip()):
        return Place.TEXT if block.end in text else Place.REASONING
    return Place.TEXT


def text_before_answer(format: ChatFormat, place: Place, prompt_end: str) -> str:
    """The markers that must come before an answer here, such as `</think>` in an open block."""
    if place is Place.TEXT:
        return ""
    block = _template_block(format, place, prompt_end.rstrip())
    return ("" if block is None or block.optional else block.end) + format.frame.opening


def needs_format(reader: Reader) -> bool:
    """Whether the output has reasoning or tool calls, whose markers depend on the model."""
    return isinstance(reader, ReasoningReader | ToolReader)


def named_style(reader: Reader) -> NamedStyle | None:
    """The style that the user named for the tools, or `None` for "auto"."""
    tools = _tool_reader(reader)
    style = None if tools is None or tools.is_auto else tools.style
    return style if isinstance(style, NamedStyle) else None


def _template_block(format: ChatFormat, place: Place, ending: str) -> ReasoningBlock | None:
    """The model's reasoning block: open, optional, or `None` if the prompt has closed it."""
    if (reasoning := format.reasoning) is None:
        return None
    block = ReasoningBlock(reasoning.start, reasoning.end)
    if place is Place.REASONING or _is_open(block, ending):
        return replace(block, start="")
    is_closed = ending.endswith(reasoning.end) and not reasoning.ends_header
    return None if is_closed else replace(block, optional=True)


def _with_reasoning(
    grammar: Grammar, reader: ReasoningReader, format: ChatFormat, place: Place, ending: str
) -> Binding:
    """Binds a grammar from `grammars.reasoning`, whose markers may be the user's or the model's."""
    reasoning, own = format.reasoning, _template_block(format, place, ending)
    usual = (
        ReasoningBlock() if reasoning is None else ReasoningBlock(reasoning.start, reasoning.end)
    )
    asked = with_markers(replace(usual, max_tokens=reader.block.max_tokens), *reader.asked)
    is_own = reasoning is not None and asked.end.strip().startswith(reasoning.end)
    open_block = None if own is None or own.optional else own
    # With `max_tokens=0`, a model that never reasons need not write an empty block.
    is_needless = (
        reasoning is None and asked == ReasoningBlock(max_tokens=0) and reader.asked[1] == AUTO
    )
    is_over = (is_own and own is None) or _is_closed(asked, ending)
    block: ReasoningBlock | None = asked
    if is_over or (is_needless and place is Place.TURN):
        block = None
    elif (is_own and open_block) or _is_open(asked, ending):
        block = replace(asked, start="")
    bound: Binding = format.cached(_with_block_replaced, grammar, block)
    knows_format = open_block is None and format.controls.pattern.search(asked.end)
    if is_own or knows_format or place is Place.TEXT or block is None:
        return bound
    # Reasoning between the user's own markers is ordinary answer text to the template.
    return _as_reply(bound.grammar, format, open_block)


def _is_open(block: ReasoningBlock, ending: str) -> bool:
    return bool(block.start.strip()) and ending.endswith(block.start.strip())


def _is_closed(block: ReasoningBlock, ending: str) -> bool:
    """Whether the prompt ends with an empty block."""
    end = block.end.strip()
    return bool(end) and ending.endswith(end) and _is_open(block, ending.removesuffix(end).rstrip())


def _as_reply(grammar: Grammar | None, format: ChatFormat, block: ReasoningBlock | None) -> Binding:
    """`grammar` as the model's reply: after its own reasoning `block`, and in its frame."""
    has_frame = format.frame != Frame()
    if grammar is None:
        answer = FramedReader(None, format.frame) if has_frame else Reader()
        return Binding(None, answer if block is None else ReasoningReader(answer, block))
    if block is None and not has_frame and not isinstance(grammar.reader, ToolReader):
        return Binding(grammar, grammar.reader)
    bound: Binding = format.cached(_in_format, grammar, block, format.frame)
    return bound


def _with_block_replaced(
    format: ChatFormat, grammar: Grammar, block: ReasoningBlock | None
) -> Binding:
    """A grammar from `grammars.reasoning`, with `block` in the place of its own."""
    assert isinstance(grammar.reader, ReasoningReader)
    answer = Grammar(next(captured(grammar.root, "answer")), grammar.notes, grammar.reader.answer)
    # A user's own end marker may already include the frame's opening, so none is added.
    is_own = block is None or (format.reasoning and block.end.strip() == format.reasoning.end)
    return _in_format(format, answer, block, format.frame if is_own else Frame())


def _in_format(
    format: ChatFormat, answer: Grammar, block: ReasoningBlock | None, frame: Frame
) -> Binding:
    reader, real = answer.reader, format.controls.marker
    if isinstance(reader, ToolReader):
        own = format.calls.style if reader.is_auto and format.calls is not None else None
        reserved = block.start.strip() if block is not None and block.optional else ""
        # A style that the model learns from our prompt may be spelled with ordinary tokens.
        answer = restyled(answer, own or reader.style, frame, real if own else marker, reserved)
    elif frame != Frame():
        answer = framed(answer, frame, real)
    if block is not None:
        reader = ReasoningReader(answer.reader, block)
        answer = Grammar(block.before(answer.root, real), answer.notes, reader)
    return Binding(answer, answer.reader)


def _tool_reader(reader: Reader) -> ToolReader | None:
    while isinstance(reader, ReasoningReader):
        reader = reader.answer
    return reader if isinstance(reader, ToolReader) else None


def _warn_if_unread(format: ChatFormat) -> None:
    calls = format.calls
    if format.shows_tools if calls is None else calls.style is None:
        warnings.warn(
            "the model's format for tool calls could not be read from its chat template, so the "
            "tools are described in the prompt. If the model knows a named style, give style=...",
            stacklevel=2,
        )
