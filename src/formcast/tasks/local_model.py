"""`LocalModel`: a model in this process, as a task's `LanguageModel`."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.chat.text import as_plain_text, control_names
from formcast.errors import FormcastError
from formcast.ir import Grammar, Reader
from formcast.local import Model, choices
from formcast.local.attempts import Attempt, FailedStart, events_of
from formcast.local.context import Context, context_of
from formcast.local.hidden_states import hidden_states
from formcast.local.request_builder import RequestBuilder
from formcast.local.scoring import score
from formcast.sampling import RngKey
from formcast.tasks.language_model import Question, Reply, Request, TokenStates

_MIN_LOGPROB = -100.0
"""A back end may rule a token out, and sums of minus infinity cannot be compared."""


class LocalModel:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._tokenizer = model.backend.tokenizer
        self._controls = control_names(model.vocabulary)
        self.context_length = model.context_length
        self.has_chat_template = self._tokenizer.has_chat_template

    @property
    def scorer(self) -> LocalModel:
        return self

    @property
    def state_reader(self) -> LocalModel | None:
        return self if self._model.has_hidden_states else None

    @property
    def weights_version(self) -> int:
        return self._model.weights_version

    def tokenize(self, text: str) -> list[int]:
        return self._tokenizer.encode_text(text)

    def tokenize_line(self, line: str, then: str = "\n") -> list[int]:
        tokens, pieces = self.tokenize(f"{line}{then}Text"), self._model.vocabulary.tokens
        ends = [place for place, token in enumerate(tokens, 1) if b"\n" in pieces[token]]
        # T5's vocabulary has no line break.
        return tokens[: ends[0]] if ends else self.tokenize(line)

    def count_tokens(self, text: str) -> int:
        return len(self.tokenize(text))

    def prompt_length(self, prompt: Prompt, grammar: Grammar | None = None) -> int:
        return len(self._context(prompt, grammar))

    def render(self, prompt: Prompt, grammar: Grammar | None = None) -> str:
        context = self._context(prompt, grammar)
        spelled = self._model.token_index.spell(context.source or context.tokens)
        return spelled.decode(errors="replace")

    def knows_tools(self, options: Options) -> bool:
        if not self.has_chat_template:
            return False
        return self._model.chat_format(options.chat_template_kwargs).calls is not None

    def check_options(self, options: Options) -> None:
        options.check_tokens(len(self._model.vocabulary))

    def check_vision(self) -> None:
        self._model.check_vision()

    def generate(self, requests: Sequence[Request], options: Options) -> list[Reply]:
        builder_for = cache(lambda grammar: RequestBuilder(self._model, grammar))

        def attempts() -> Iterator[Attempt | FailedStart]:
            for number, (prompt, grammar, source, seed) in enumerate(requests):
                try:
                    context = replace(self._context(prompt, grammar, options), quotable=source)
                    prepared = builder_for(grammar).build(context, options)
                except FormcastError as error:
                    yield FailedStart(number, error)
                else:
                    yield Attempt(number, prepared.changed(key=RngKey(seed)))

        count = len(requests)
        events = events_of(self._model, attempts(), count, options, alone=False, streamed=False)
        with closing(events):
            replies = {
                event.number: Reply(event.completion, event.prepared and event.prepared.reader)
                for event in events
                if event.completion is not None
            }
        return [replies[number] for number in range(count)]

    def score(self, questions: Iterable[Question], options: Options) -> list[list[list[float]]]:
        # Many questions in a row are about the same text, which is then tokenized once.
        raw_context = lru_cache(options.batch_size)(self._context)

        def context_for(question: Question) -> Context:
            if isinstance(question.prompt, str):
                context = raw_context(question.prompt)
            else:
                context = self._context(question.prompt, None, options).at_answer(self._model)
            return replace(context, tokens=[*context.tokens, *question.lead])

        asked = ((context_for(question), question.continuations) for question in questions)
        return [
            [[max(logprob, _MIN_LOGPROB) for logprob in tokens] for tokens in answer]
            for answer in score(self._model, asked, options)
        ]

    def option_probabilities(
        self, prompt: Prompt, choice: Grammar, options: Options
    ) -> list[float]:
        context = self._context(prompt, choice, options).at_answer(self._model)
        return choices.probabilities(self._model, choice, [context], options)[0]

    def hidden_states(
        self,
        opening: str,
        texts: Iterable[str],
        questions: Sequence[str],
        depths: Sequence[float],
        options: Options,
    ) -> Iterator[TokenStates]:
        start = self._context(opening)
        asked = [self.tokenize(f"\n{it}" if n else it) for n, it in enumerate(questions)]
        closing_tokens = [token for tokens in asked for token in tokens]
        question_ends = np.cumsum([*map(len, asked)], dtype=np.intp) - 1
        waiting: deque[NDArray[np.intp]] = deque()

        def contexts() -> Iterator[tuple[Context, int]]:
            for text in texts:
                tokens, ends = self._tokens_and_ends(f" {text}\n")
                waiting.append(ends - 1)
                tokens += closing_tokens
                yield replace(start, tokens=start.tokens + tokens), len(tokens)

        with closing(hidden_states(self._model, contexts(), depths, options)) as results:
            for states in results:
                ends = waiting.popleft()
                yield TokenStates(states[: len(ends)], ends, states[len(ends) + question_ends])

    def _tokens_and_ends(self, text: str) -> tuple[list[int], NDArray[np.intp]]:
        """The tokens of `text`, and where each ends in it."""
        pieces, tokens = self._model.vocabulary.tokens, self.tokenize(text)
        chunks = [(text, tokens)]
        if self._model.token_index.spell(tokens) != text.encode():
            # The tokenizer normalizes text. A word at a time, the offsets cannot drift apart.
            chunks = [(word, self.tokenize(word)) for word in re.findall(r"\s*\S+|\s+", text)]
        ends, offset = [], 0
        for chunk, its_tokens in chunks:
            character_ends = np.cumsum([len(character.encode()) for character in chunk])
            token_ends = np.cumsum([len(pieces[token]) for token in its_tokens])
            ends.append(
                offset + np.minimum(character_ends.searchsorted(token_ends) + 1, len(chunk))
            )
            offset += len(chunk)
        return [token for _, its_tokens in chunks for token in its_tokens], np.concatenate(ends)

    def _context(
        self, prompt: Prompt, grammar: Grammar | None = None, options: Options | None = None
    ) -> Context:
        reader = Reader() if grammar is None else grammar.reader
        variables = options.chat_template_kwargs if options else None
        context = context_of(prompt, self._model, reader, variables)
        if not isinstance(prompt, str):
            return context
        if context.source is not None:
            return replace(context, source=tuple(self._escaped(context.source, prompt)))
        return replace(context, tokens=self._escaped(context.tokens, prompt))

    def _escaped(self, tokens: Sequence[int], prompt: str) -> list[int]:
        """A control token that a raw prompt spells comes from a user's text, and stays text."""
        return [tokens[0], *as_plain_text(tokens[1:], self._controls, prompt, self.tokenize)]
