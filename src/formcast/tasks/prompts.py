"""How a task lays out its prompts, and reads the model's scores after them.

    A note about a painting.        a demonstration: a worked example of another task, which
    Text: Is The Night Watch ...    shows the model the pattern
    painter: Rembrandt

    A request to book a table.      the header: this task
    Text: Two, for Ana              an example
    name: Ana

    Text: Put Okafor down           the text
    name:                           the question

What changes least comes first, so that the engine's prefix cache leaves few new tokens for a text.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Context, Prompt
from formcast.api.request_builder import RequestBuilder
from formcast.api.scoring import read_logprobs, score
from formcast.backends.protocol import Message
from formcast.errors import ModelError
from formcast.tasks.description import paragraph
from formcast.tasks.features import Matrix
from formcast.tasks.texts import Text

SLACK = 16
"""Tokens that pieces may gain when they are joined."""

_AFTER_DEMONSTRATIONS = "Answer from the text, in JSON. Leave out what the text does not give."


class Shot(NamedTuple):
    """A text and its answer, as a prompt shows them."""

    text: Text
    answer: Any
    header: str | None = None
    """A demonstration has its own. An example comes under the task's."""


class Prompter:
    """Plain-text prompts, whose patterns a model follows with or without a chat template."""

    def __init__(
        self,
        model: Model,
        header: str,
        demonstrations: Sequence[Shot] = (),
        *,
        reserve: int,
        builder: RequestBuilder | None = None,
    ) -> None:
        """`reserve` is how many tokens must fit after a prompt."""
        self.model = model
        self._header = header
        self._demonstrations = demonstrations
        self._reserve = reserve
        self._builder = builder or RequestBuilder(model, None)

    @cached_property
    def room(self) -> int:
        """The most tokens in a text, once every shot has made way for it."""
        _, bare = self.fitted(Text(""), most_shots=0)
        return self.model.context_length - len(bare) - self._reserve - SLACK

    def fitted(
        self,
        text: Text,
        examples: Sequence[Shot] = (),
        question: str = "",
        *,
        options: Options = Options(),  # noqa: B008 (frozen)
        most_shots: int | None = None,
    ) -> tuple[Prompt, Context]:
        """The prompt, with as many of the last shots as the model's context has room for."""
        shots = [*self._demonstrations, *examples][:most_shots]
        while True:
            prompt = self._laid_out(shots, text, question)
            context = self._encoded(prompt, options)
            if not shots or len(context) + self._reserve <= self.model.context_length:
                quotable = None if text.images and not text.content else text.content
                return prompt, replace(context, quotable=quotable)
            del shots[0]

    def context(self, text: Text, examples: Sequence[Shot] = (), question: str = "") -> Context:
        return self.fitted(text, examples, question)[1]

    def opening(self) -> Context:
        """The header alone, up to where a text starts."""
        return self._encoded(paragraph(self._header, "Text:"), Options())

    def _laid_out(self, shots: Sequence[Shot], text: Text, question: str) -> Prompt:
        blocks, header = [], self._header
        for shot in (*shots, Shot(text, question)):
            above, header = (header, "") if shot.header is None else (shot.header, header)
            blocks.append(paragraph(above, f"Text: {shot.text.content}\n{shot.answer}"))
        return "\n\n".join(blocks)

    def _encoded(self, prompt: Prompt, options: Options) -> Context:
        context = self._builder.context(prompt, options)
        if not isinstance(prompt, str):
            return context
        if context.source is not None:
            return replace(context, source=tuple(self._as_text(context.source, prompt)))
        return replace(context, tokens=self._as_text(context.tokens, prompt))

    def _as_text(self, tokens: Sequence[int], prompt: str) -> list[int]:
        """A control token that the prompt spells comes from a user's text, and stays text."""
        vocabulary, plain = self.model.vocabulary, [tokens[0]]
        controls = {*vocabulary.special_ids, *vocabulary.eos_ids}
        for token in tokens[1:]:
            spelling = (
                vocabulary.tokens[token].decode(errors="replace") if token in controls else ""
            )
            plain += encode(self.model, spelling) if spelling and spelling in prompt else [token]
        return plain


class AnswerPrompter(Prompter):
    """For an answer that is generated by a model with no chat template."""

    def _laid_out(self, shots: Sequence[Shot], text: Text, question: str) -> Prompt:
        if text.images or any(shot.text.images for shot in shots):
            raise ModelError("this model cannot see images: load a vision-language model")
        shots = [shot._replace(answer=f"Answer: {shot.answer}") for shot in shots]
        return super()._laid_out(shots, text, "Answer: ")


class ChatPrompter(Prompter):
    """For an answer that is generated in a chat. A shot is a turn of each side."""

    def _laid_out(self, shots: Sequence[Shot], text: Text, question: str) -> Prompt:
        # After demonstrations, the header has to come with the text, as each of theirs does.
        is_shown = any(shot.header is not None for shot in shots)
        system = _AFTER_DEMONSTRATIONS if is_shown else self._header
        messages: list[Message] = [{"role": "system", "content": system}] if system else []
        for shown, answer, header in shots:
            reply = {"content": answer} if isinstance(answer, str) else answer
            messages += [_user_turn(shown, header), {"role": "assistant", **reply}]
        return [*messages, _user_turn(text, self._header if is_shown else None)]


def _user_turn(text: Text, header: str | None) -> Message:
    content = (
        paragraph(header, f"Text: {text.content}")
        if header and text.content
        else header or text.content
    )
    if not text.images:
        return {"role": "user", "content": content}
    parts: list[dict[str, Any]] = [{"type": "image", "image": image} for image in text.images]
    return {"role": "user", "content": parts + [{"type": "text", "text": content}] * bool(content)}


def printed(model: Model, prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return model._index.spell(RequestBuilder(model, None).context(prompt, Options()).tokens).decode(
        errors="replace"
    )


def encode(model: Model, text: str) -> list[int]:
    """The tokens of `text` where it goes on from other text."""
    return model.backend.tokenizer.encode_text(text)


def line_tokens(model: Model, line: str, then: str = "\n") -> list[int]:
    """The tokens of the rest of a line, up to the one that ends it, if `then` comes after it."""
    tokens, pieces = encode(model, f"{line}{then}Text"), model.vocabulary.tokens
    ends = [place for place, token in enumerate(tokens, 1) if b"\n" in pieces[token]]
    # T5's vocabulary has no line break.
    return tokens[: ends[0]] if ends else encode(model, line)


def extended(context: Context, tokens: Iterable[int]) -> Context:
    return replace(context, tokens=[*context.tokens, *tokens])


def total_logprobs(
    model: Model, questions: Iterable[tuple[Context, Sequence[Sequence[int]]]], options: Options
) -> list[Matrix]:
    """For each context, the log-probability of each of its continuations as a whole."""
    answers = score(model, questions, options)
    return [np.array([sum(floored(tokens)) for tokens in answer]) for answer in answers]


def next_logprobs(
    model: Model, contexts: Iterable[Context], ids: Sequence[int], options: Options
) -> Matrix:
    """A row for each context: the log-probabilities of `ids` after it."""
    rows = read_logprobs(model, ((context, 1) for context in contexts), ids, options)
    return floored(np.array(rows, np.float32).reshape(-1, len(ids)))


def floored(logprobs: Any) -> Matrix:
    """A back end may rule a token out, and sums of infinities cannot be compared."""
    return np.maximum(logprobs, -100, dtype=np.float32)
