"""`RemoteLanguageModel`: a model behind a server, as a task's `LanguageModel`."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache

from formcast.api.completion import Completion, TokenRecord
from formcast.api.events import completions_in
from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.chat.images import take_images
from formcast.chat.messages import normalized, text_of
from formcast.errors import BudgetError
from formcast.ir import Grammar
from formcast.remote import RemoteModel
from formcast.remote.contracts import JsonContract
from formcast.remote.producer import RemoteProducer, Start, completed
from formcast.remote.protocols import UNKNOWN_TOKEN
from formcast.tasks.language_model import Reply, Request
from formcast.tasks.schema.description import describe

_TOKEN = re.compile(r"[A-Za-z]{1,4}|\S|\s{2,}|\n")
"""We lack the model's tokenizer. This counts somewhat more tokens than real ones do."""

_TOKENS_A_MESSAGE = 8
_TOKENS_AN_IMAGE = 1000
_WORD = re.compile(r"\w+|\W")


class RemoteLanguageModel:
    has_chat_template = True
    scorer = None
    state_reader = None
    weights_version = 0

    def __init__(self, model: RemoteModel) -> None:
        self._model = model

    @property
    def context_length(self) -> int:
        return self._model.context_length

    def count_tokens(self, text: str) -> int:
        return len(_TOKEN.findall(text))

    def prompt_length(self, prompt: Prompt, grammar: Grammar | None = None) -> int:
        if isinstance(prompt, str):
            return self.count_tokens(prompt)
        extra = _TOKENS_A_MESSAGE * len(prompt) + _TOKENS_AN_IMAGE * len(take_images(prompt)[1])
        return self.count_tokens(self.render(prompt, grammar)) + extra

    def render(self, prompt: Prompt, grammar: Grammar | None = None) -> str:
        """The messages under their roles, since the chat template is the server's."""
        if isinstance(prompt, str):
            return prompt
        tools = grammar and grammar.reader.tools()
        blocks = [f"[tools]\n{json.dumps(tools, ensure_ascii=False)}"] if tools else []
        for message in normalized(prompt):
            calls = message.get("tool_calls")
            said = json.dumps(calls, ensure_ascii=False) if calls else text_of(message["content"])
            blocks.append(f"[{message['role']}]\n{said}")
        return "\n\n".join(blocks)

    def knows_tools(self, options: Options) -> bool:
        return True

    def check_options(self, options: Options) -> None:
        self._model.producer(None).settings(options)

    def check_vision(self) -> None:
        """Only the server knows, and it refuses the request if its model cannot see."""

    def generate(self, requests: Sequence[Request], options: Options) -> list[Reply]:
        producer_for = cache(self._model.producer)
        settings_for = cache(lambda grammar: producer_for(grammar).settings(options))

        def start(request: Request) -> Start:
            prompt, grammar, source, seed = request
            producer = producer_for(grammar)
            return producer.start(settings_for(grammar), prompt, _addendum(producer), source, seed)

        done = completions_in(completed(self._model.server, map(start, requests)))
        return [
            _failed(it) if it.error else Reply(_aligned(it), producer_for(request.grammar).reader)
            for request, it in zip(requests, done, strict=True)
        ]


def _addendum(producer: RemoteProducer) -> str:
    """Instructions on the output's form. A task's prompt leaves that to a local model's masks."""
    if isinstance(producer.contract, JsonContract):
        return "Answer with JSON alone."
    return "" if describe(producer.grammar) else producer.contract.description


def _failed(done: Completion) -> Reply:
    """Drops a cut reply's text. A task would try to finish it, but it may fit no grammar."""
    if isinstance(done.error, BudgetError):
        done = replace(done, error=BudgetError(str(done.error)))
    return Reply(done, None)


def _aligned(done: Completion) -> Completion:
    """`done` with tokens that spell its text. The check may have unwrapped or respelled that."""
    if done.tokens is None:
        return done
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    pieces = [decoder.decode(token.bytes) for token in done.tokens]
    if (written := "".join(pieces)) == done.text:
        return done
    by_character = [
        it.logprob for it, piece in zip(done.tokens, pieces, strict=True) for _ in piece
    ]
    if (start := written.rfind(done.text)) >= 0:
        logprobs = by_character[start : start + len(done.text)]
    elif not (logprobs := _matched(written, by_character, done.text)):
        return replace(done, tokens=None, logprob=None)
    pairs = zip(done.text, logprobs, strict=True)
    return replace(done, tokens=[TokenRecord(UNKNOWN_TOKEN, c.encode(), it) for c, it in pairs])


def _matched(written: str, logprobs: list[float], text: str) -> list[float]:
    """For each character of `text`, the log-probability of its counterpart in `written`.

    A word with no counterpart gets the lowest of all. Empty if the two texts have little in common.
    """
    old, new = (list(_WORD.finditer(it)) for it in (written, text))
    old_words, new_words = ([word[0].lower() for word in side] for side in (old, new))
    matcher = SequenceMatcher(a=old_words, b=new_words, autojunk=False)
    found, matched = [min(logprobs, default=0.0)] * len(text), 0
    for at_old, at_new, size in matcher.get_matching_blocks():
        for source, target in zip(
            old[at_old : at_old + size], new[at_new : at_new + size], strict=True
        ):
            found[slice(*target.span())] = [min(logprobs[slice(*source.span())])] * len(target[0])
            matched += len(target[0])
    return found if 4 * matched >= len(text) else []
