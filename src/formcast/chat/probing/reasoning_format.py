"""A model's markers for reasoning and for its answer, read off its chat template."""

import re
from dataclasses import dataclass
from typing import Any

from formcast.chat.messages import REASONING_KEYS, Message, Tools, call_entry
from formcast.chat.probing.prober import (
    ANSWER,
    ANSWERED,
    ASKED,
    THOUGHTS,
    TOOL_NAMES,
    TOOLS,
    Trials,
    before,
)
from formcast.replies.frames import Frame
from formcast.replies.markers import TAG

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
class Thinking:
    start: str
    end: str
    key: str | None = None
    """Where a message holds reasoning for the template, if that writes any."""
    ends_header: bool = False
    """Whether `end` also opens every turn, as in harmony, so that it shows no closed block."""


_HARMONY = Thinking("<|channel|>analysis<|message|>", "<|end|><|start|>assistant", ends_header=True)


def read_thinking(trials: Trials) -> Thinking | None:
    # Some templates show reasoning only beside a call.
    for reply, word, tools in ((ANSWERED, ANSWER, None), (_CALLED, TOOL_NAMES[0], TOOLS)):
        for key in REASONING_KEYS:
            turn = trials.turn({**reply, key: THOUGHTS}, tools=tools, **_ON)
            opening, _, rest = turn.partition(THOUGHTS)
            if closing := before(rest, word):
                direct = before(trials.turn(reply, tools=tools, **_ON), word) or ""
                return _around_thoughts(trials, opening, closing, direct, key, tools)
    return _by_name(trials)


def read_frame(trials: Trials, thinking: Thinking | None) -> Frame:
    """Only control tokens make a frame. A template's other text is no business of the output."""
    head, found, tail = trials.turn(ANSWERED).partition(ANSWER)
    opening = (after_prompt(trials, head, thinking) or "") if found else ""
    closing = trials.before_end(tail).strip()
    return Frame(
        opening if trials.has_control(opening) else "",
        closing if trials.controls.pattern.match(closing) and closing != tail.strip() else "",
    )


def after_prompt(
    trials: Trials, turn: str, thinking: Thinking | None, tools: Tools = None
) -> str | None:
    """The part of `turn` that the model would write, less an empty block of reasoning.

    `None` if the template writes a turn in another way than it prompts for one.
    """
    prompt = trials.turn(tools=tools)
    shared = len(trials.shared_start(prompt, turn))
    unmatched, rest = prompt[shared:], turn[shared:]
    if thinking is not None:
        start, end = re.escape(thinking.start.strip()), re.escape(thinking.end)
        unmatched = re.sub(f"{start}|{end}", "", unmatched)
        rest = re.sub(rf"\A\s*(?:{start})?\s*{end}", "", rest)
    return None if unmatched.strip() else rest


def _around_thoughts(
    trials: Trials, opening: str, closing: str, direct: str, key: str, tools: Tools
) -> Thinking | None:
    """The markers, from the text before and after reasoning, and before a reply that has none."""
    prompt, without = (trials.turn(tools=tools, **switches) for switches in (_ON, _OFF))
    header = trials.shared_start(*filter(None, (opening, direct, prompt)))
    # What a reply begins with anyway is no part of the marker that ends reasoning.
    own = direct.removeprefix(trials.shared_start(direct, prompt)).strip()
    end = closing.strip().removesuffix(own).strip() if closing.strip().endswith(own) else ""
    end = end or next(iter(TAG.findall(closing)), closing.strip())
    if not end:
        return None
    # A prompt may open the block with words that the template leaves out of its history.
    is_open = len(prompt) > len(opening) and end not in prompt.removeprefix(header)
    opened = (prompt if is_open else opening).rstrip()
    starts = [
        opened.removeprefix(header.rstrip()),
        # Where every turn opens a block: what the prompt lacks without one, or its last tag.
        opened.removeprefix(trials.shared_start(opened, without) or opened),
        *(tag for tag in TAG.findall(opened) if opened.endswith(tag)),
    ]
    start = next((start.rstrip() for start in starts if start.strip()), None)
    if start is not None and header[-1:].isspace():
        start = start.lstrip()
    return None if start is None else Thinking(start, end, key, header.rstrip().endswith(end))


def _closers(tag: str) -> list[str]:
    """The usual names of the tag that ends what `tag` begins."""
    ended = re.sub("BEGIN|START", "END", re.sub("begin|start", "end", tag))
    return [ended, re.sub(r"(?<=\A.)(\|?)", r"\1/", tag, count=1)]


def _by_name(trials: Trials) -> Thinking | None:
    """For a template that writes no reasoning: a tag in a prompt, or one that it strips."""
    prompts = "".join(trials.text([ASKED], **switches) for switches in (_ON, _OFF))
    for bracket, name in _THINK_TAG.findall(prompts):
        start = bracket + name
        is_open = trials.turn(**_ON).rstrip().endswith(start)
        for end in _closers(start):
            is_plausible = "|" not in end or trials.has_control(end)
            if end != start and (end in prompts or (is_open and is_plausible)):
                return Thinking(start, end)
    if f"<|channel|>final<|message|>{ANSWER}" in trials.turn(ANSWERED):
        return _HARMONY
    earlier = {"role": "assistant", "content": f"<think>{THOUGHTS}</think>{ANSWER}"}
    text = trials.text([ASKED, earlier, ASKED, ANSWERED, ASKED])
    return (
        Thinking("<think>", "</think>")
        if text.count(ANSWER) == 2 and THOUGHTS not in text
        else None
    )
