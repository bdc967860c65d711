"""Probes: made-up conversations that show how a chat template writes a reply.

A probe holds sentinel words that no template has, so the text around them is the template's own:

    render([user: xquestion, assistant: xanswer, reasoning_content: xthoughts])
    ...xquestion<|end|><|bot|><think>xthoughts</think>xanswer<|end|>

A *turn* is all that follows the question. Turns are compared in *units* (whole tags and words), so
that `</parameter>` and `</function>` have no common prefix.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from formcast.chat.encoder import ChatTemplate
from formcast.chat.messages import Message, Tools
from formcast.errors import ModelError
from formcast.replies.markers import TAG, ControlTokens
from formcast.tools.detection import KEYS, TOOL_NAMES

QUESTION, ANSWER, THOUGHTS = "xquestion", "xanswer", "xthoughts"

_PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "Some text."} for key in KEYS},
    "required": [],
}
TOOLS: Tools = [
    {
        "type": "function",
        "function": {"name": name, "description": "A tool.", "parameters": _PARAMETERS},
    }
    for name in TOOL_NAMES
]
ASKED: Message = {"role": "user", "content": QUESTION}
ANSWERED: Message = {"role": "assistant", "content": ANSWER}


class Prober:
    """Renders probes with one chat template. If the template raises, the text is empty."""

    def __init__(self, template: ChatTemplate, variables: Mapping[str, Any]) -> None:
        self._template, self._variables = template, dict(variables)
        vocabulary = template.vocabulary
        ends, specials = (
            [vocabulary.tokens[token].decode(errors="replace") for token in ids]
            for ids in (vocabulary.eos_ids, vocabulary.special_ids)
        )
        self.controls = ControlTokens([*ends, *specials])
        self._ends = ControlTokens(ends).pattern
        self._unit = re.compile(rf"(?s){TAG.pattern}|{self.controls.pattern.pattern}|\w+|.")

    def text(self, messages: Sequence[Message], tools: Tools = None, **variables: Any) -> str:
        """The whole conversation, with a generation prompt unless it ends with a reply."""
        prompt = {"add_generation_prompt": messages[-1]["role"] != "assistant"}
        with suppress(ModelError):
            return self._template.render(messages, tools, **self._variables | variables | prompt)
        return ""

    def turn(self, *replies: Message, tools: Tools = None, **variables: Any) -> str:
        """What follows the question: `replies`, or else the generation prompt."""
        _, question, turn = self.text([ASKED, *replies], tools, **variables).rpartition(QUESTION)
        return turn if question else ""

    def before_end(self, text: str) -> str:
        """`text` up to the first token that ends an output."""
        return self._ends.split(text, maxsplit=1)[0]

    def has_control(self, text: str) -> bool:
        return self.controls.pattern.search(text) is not None

    def units(self, text: str) -> list[str]:
        return [unit[0] for unit in self._unit.finditer(text)]

    def common_prefix(self, *texts: str) -> str:
        shared = ""
        for units in zip(*map(self.units, texts), strict=False):
            if len(set(units)) > 1:
                break
            shared += units[0]
        return shared


def before(text: str, word: str) -> str | None:
    """The text up to `word`, if that is there."""
    head, found, _ = text.partition(word)
    return head if found else None
