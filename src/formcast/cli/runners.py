"""A loaded model at work: on prompts as they are given, or on texts through a `Task`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, Protocol

from formcast.cli import settings as loading
from formcast.cli.settings import Settings
from formcast.cli.task import TaskOptions
from formcast.ir import Grammar
from formcast.masks import Matcher
from formcast.outputs.quotes import has_quotes

if TYPE_CHECKING:
    from formcast.api import Chunk, Completion
    from formcast.models import Model


class Runner(Protocol):
    def complete(
        self, texts: Sequence[str], seeds: list[int] | None
    ) -> Iterator[tuple[int, "Completion"]]:
        """Each text's place and its completion, as they are finished."""


class PromptRunner:
    def __init__(self, settings: Settings, grammar: Grammar) -> None:
        from formcast.api import Generator

        model = _loaded(settings, grammar)
        self._generator = Generator(model, grammar, **settings.options())
        self._is_chat = model.backend.tokenizer.has_chat_template and not settings.raw

    def complete(
        self, texts: Sequence[str], seeds: list[int] | None
    ) -> Iterator[tuple[int, "Completion"]]:
        for chunk in self._chunks([self._prompt(text) for text in texts], seeds):
            if chunk.completion is not None:
                yield chunk.index, chunk.completion

    def stream(self, text: str, seed: int | None) -> Iterator["Chunk"]:
        return self._chunks(self._prompt(text), seed)

    def _prompt(self, text: str) -> Any:
        return [{"role": "user", "content": text}] if self._is_chat else text

    def _chunks(self, prompts: Any, seed: int | list[int] | None) -> Iterator["Chunk"]:
        """What a type's validators print is kept out of the results."""
        chunks = self._generator.stream(prompts, seed=seed)
        while True:
            with redirect_stdout(sys.stderr):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk


class TaskRunner:
    def __init__(self, settings: Settings, grammar: Grammar, options: TaskOptions) -> None:
        from formcast.tasks import Task

        model = _loaded(settings, grammar)
        # A task gives no result until all of its texts are done, so it gets a few at a time.
        self._group = 2 * (settings.batch_size or 16)
        given = options.instructions, options.examples
        with redirect_stdout(sys.stderr):
            self._task = Task(model, grammar, *given, **settings.options())

    def complete(
        self, texts: Sequence[str], seeds: list[int] | None
    ) -> Iterator[tuple[int, "Completion"]]:
        for start in range(0, len(texts), self._group):
            group = slice(start, start + self._group)
            yield from enumerate(self.run([*texts[group]], seeds and seeds[group]), start)

    def run(self, texts: Any, seed: int | list[int] | None) -> Any:
        with redirect_stdout(sys.stderr):
            return self._task.run(texts, seed=seed)


def _loaded(settings: Settings, grammar: Grammar) -> "Model":
    model = loading.load(settings)
    if not has_quotes(grammar):
        # A budget that no output fits in is the job's fault, and not that of each row.
        Matcher(grammar, model.vocabulary, settings.max_tokens)
    return model
