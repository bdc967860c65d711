"""Infers from a chat template the markers around a model's reasoning and around its answer."""

import re
from dataclasses import dataclass
from typing import Any

from formcast.chat.messages import REASONING_KEYS, Message, Tools, call_entry
from formcast.chat.probing.prober import ANSWER, ANSWERED, ASKED, THOUGHTS, TOOLS, Prober, before
from formcast.replies.frames import Frame
from formcast.replies.markers import TAG
from formcast.tools.detection import TOOL_NAMES

# Templates that can switch reasoning on and off do it by one of these variables.
_ON: dict[str, Any] = {"enable_thinking": True, "thinking": True}
_OFF: dict[str, Any] = dict.fromkeys(_ON, False)

_THINK_TAG = re.compile(r"(?i)([<\[])/?([\w:|]*(?:think|thought|reason)[\w:|]*[>\]])")
_CALLED: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [call_entry("xcallid01", TOOL_NAMES[0], {})],
}


@dataclass(frozen=True, slots=True)
class ReasoningMarkers:
    start: str
    end: str
    key: str | None = None
    """The message key that the template reads reasoning from, such as "reasoning_content"."""
    ends_header: bool = False
    """Whether every prompt ends with `end`, as on gpt-oss, so that it implies no closed block."""


_HARMONY = ReasoningMarkers(
    "<|channel|>analysis<|message|>", "<|end|><|start|>assistant", ends_header=True
)


def detect_reasoning(prober: Prober) -> ReasoningMarkers | None:
    # Some templates show reasoning only beside a call.
    for reply, word, tools in ((ANSWERED, ANSWER, None), (_CALLED, TOOL_NAMES[0], TOOLS)):
        for key in REASONING_KEYS:
            turn = prober.turn({**reply, key: THOUGHTS}, tools=tools, **_ON)
            opening, _, rest = turn.partition(THOUGHTS)
            if closing := before(rest, word):
                direct = before(prober.turn(reply, tools=tools, **_ON), word) or ""
                return _markers_around(prober, opening, closing, direct, key, tools)
    return _from_tag_names(prober)


def detect_frame(prober: Prober, reasoning: ReasoningMarkers | None) -> Frame:
    """The markers around an answer. Text with no control token in it does not count as one."""
    head, found, tail = prober.turn(ANSWERED).partition(ANSWER)
    opening = (after_prompt(prober, head, reasoning) or "") if found else ""
    closing = prober.before_end(tail).strip()
    return Frame(
        opening if prober.has_control(opening) else "",
        closing if prober.controls.pattern.match(closing) and closing != tail.strip() else "",
    )


def after_prompt(
    prober: Prober, turn: str, reasoning: ReasoningMarkers | None, tools: Tools = None
) -> str | None:
    """The part of `turn` that the model would write, less an empty block of reasoning.

    `None` if the template writes a turn in another way than it prompts for one.
    """
    prompt = prober.turn(tools=tools)
    shared = len(prober.common_prefix(prompt, turn))
    unmatched, rest = prompt[shared:], turn[shared:]
    if reasoning is not None:
        start, end = re.escape(reasoning.start.strip()), re.escape(reasoning.end)
        unmatched = re.sub(f"{start}|{end}", "", unmatched)
        rest = re.sub(rf"\A\s*(?:{start})?\s*{end}", "", rest)
    return None if unmatched.strip() else rest


def _markers_around(
    prober: Prober, opening: str, closing: str, direct: str, key: str, tools: Tools
) -> ReasoningMarkers | None:
    """Extracts the markers from the text around reasoning. `direct` precedes a reply without it."""
    prompt, without = (prober.turn(tools=tools, **switches) for switches in (_ON, _OFF))
    header = prober.common_prefix(*filter(None, (opening, direct, prompt)))
    # Text that starts every reply, such as a channel, is not part of the end marker.
    own = direct.removeprefix(prober.common_prefix(direct, prompt)).strip()
    end = closing.strip().removesuffix(own).strip() if closing.strip().endswith(own) else ""
    end = end or next(iter(TAG.findall(closing)), closing.strip())
    if not end:
        return None
    # A prompt may open the block with words that the template leaves out of its history.
    is_open = len(prompt) > len(opening) and end not in prompt.removeprefix(header)
    opened = (prompt if is_open else opening).rstrip()
    starts = [
        opened.removeprefix(header.rstrip()),
        # If every turn opens a block: what turning reasoning off removes, or else the last tag.
        opened.removeprefix(prober.common_prefix(opened, without) or opened),
        *(tag for tag in TAG.findall(opened) if opened.endswith(tag)),
    ]
    start = next((start.rstrip() for start in starts if start.strip()), None)
    if start is not None and header[-1:].isspace():
        start = start.lstrip()
    return (
        None if start is None else ReasoningMarkers(start, end, key, header.rstrip().endswith(end))
    )


def _closers(tag: str) -> list[str]:
    """The likely closing tags for `tag`: `</think>` for `<think>`, `<END_X>` for `<START_X>`."""
    ended = re.sub("BEGIN|START", "END", re.sub("begin|start", "end", tag))
    return [ended, re.sub(r"(?<=\A.)(\|?)", r"\1/", tag, count=1)]


def _from_tag_names(prober: Prober) -> ReasoningMarkers | None:
    """For a template that hides past reasoning: looks for a tag that it prompts with or strips."""
    prompts = "".join(prober.text([ASKED], **switches) for switches in (_ON, _OFF))
    for bracket, name in _THINK_TAG.findall(prompts):
        start = bracket + name
        is_open = prober.turn(**_ON).rstrip().endswith(start)
        for end in _closers(start):
            is_plausible = "|" not in end or prober.has_control(end)
            if end != start and (end in prompts or (is_open and is_plausible)):
                return ReasoningMarkers(start, end)
    if f"<|channel|>final<|message|>{ANSWER}" in prober.turn(ANSWERED):
        return _HARMONY
    earlier = {"role": "assistant", "content": f"<think>{THOUGHTS}</think>{ANSWER}"}
    text = prober.text([ASKED, earlier, ASKED, ANSWERED, ASKED])
    return (
        ReasoningMarkers("<think>", "</think>")
        if text.count(ANSWER) == 2 and THOUGHTS not in text
        else None
    )
