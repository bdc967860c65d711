"""`Task`: a model and an output type, ready for texts."""

# To a type checker a `str` is also an iterable of texts. The first overload that fits wins.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, Unpack, overload

from typing_extensions import TypeVar

from formcast.api.asynchronous import in_thread
from formcast.api.completion import Completion, bare_values
from formcast.api.events import Event
from formcast.api.generator import shaped
from formcast.api.loaded_model import check_model
from formcast.api.model import Model
from formcast.api.options import AllOptions, CallOptions, Options
from formcast.api.progress import with_progress
from formcast.api.seeds import KeptSeed, seeds_for
from formcast.engine.request import Usage
from formcast.errors import FormcastError, OptionError
from formcast.ir import Grammar
from formcast.outputs import grammar_for
from formcast.tasks.documents import Text, read_text, read_texts
from formcast.tasks.plan import Plan

if TYPE_CHECKING:
    import PIL.Image

    from formcast.chat.images import Image

    Input: TypeAlias = str | bytes | os.PathLike[str] | PIL.Image.Image | Image

_T = TypeVar("_T", default=Any)

_GREEDY = Options(temperature=0)


class Task(Generic[_T]):
    """Gives a value of `output_type` for a text, or for an image. It writes its own prompts.

    The model is shown `instructions`, the type's docstring, descriptions and labels, and those of
    the `examples` that suit each text best. `examples` are (text, answer) pairs; the first call
    also learns from them. `defaults` are generating options, and a task is greedy unless they say
    otherwise. A list of texts gives a list of results. A task may be shared between threads.
    """

    @overload
    def __init__(
        self,
        model: Model,
        output_type: type[_T],
        instructions: str | None = None,
        examples: Iterable[tuple[Any, Any]] | None = None,
        **defaults: Unpack[CallOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Task[Any],
        model: Model,
        output_type: object = None,
        instructions: str | None = None,
        examples: Iterable[tuple[Any, Any]] | None = None,
        **defaults: Unpack[AllOptions],
    ) -> None: ...
    def __init__(
        self,
        model: Model,
        output_type: object = None,
        instructions: str | None = None,
        examples: Iterable[tuple[Any, Any]] | None = None,
        **defaults: Any,
    ) -> None:
        check_model(model)
        if not isinstance(instructions, str | None):
            raise OptionError(f"instructions={instructions!r:.60}: give a str")
        self.model = model
        self.grammar: Grammar | None = grammar_for(output_type)
        """What the output follows; `None` for free text."""
        self._defaults = _GREEDY
        self._defaults = self._options(defaults)
        pairs = () if examples is None else examples
        self._plan = Plan(model, self.grammar, instructions or "", pairs, self._defaults)

    @overload
    def __call__(self, text: Input, **options: Unpack[CallOptions]) -> _T: ...
    @overload
    def __call__(self, text: Iterable[Input], **options: Unpack[CallOptions]) -> list[_T]: ...
    @overload
    def __call__(self, text: object, **options: Unpack[AllOptions]) -> Any: ...
    def __call__(self, text: object, **options: Any) -> Any:
        """The value. Any text that fails raises."""
        texts, batch = read_texts(text)
        settings = self._options(options)
        values = bare_values(self._completions(texts, settings, scaled=False))
        return shaped(values, batch, settings)

    @overload
    def run(self, text: Input, **options: Unpack[CallOptions]) -> Completion[_T]: ...
    @overload
    def run(
        self, text: Iterable[Input], **options: Unpack[CallOptions]
    ) -> list[Completion[_T]]: ...
    @overload
    def run(self, text: object, **options: Unpack[AllOptions]) -> Any: ...
    def run(self, text: object, **options: Any) -> Any:
        """The `Completion`, with its `confidence` and `fields`.

        Where there are several, one that failed raises only for its value.
        """
        texts, batch = read_texts(text)
        settings = self._options(options)
        completions = self._completions(texts, settings, scaled=True)
        if not batch and settings.samples is None and (error := completions[0].error):
            raise error
        return shaped(completions, batch, settings)

    @overload
    async def arun(self, text: Input, **options: Unpack[CallOptions]) -> Completion[_T]: ...
    @overload
    async def arun(
        self, text: Iterable[Input], **options: Unpack[CallOptions]
    ) -> list[Completion[_T]]: ...
    @overload
    async def arun(self, text: object, **options: Unpack[AllOptions]) -> Any: ...
    async def arun(self, text: object, **options: Any) -> Any:
        """`run`, for asyncio. Cancelling it frees its rows."""
        return await in_thread(lambda: self.run(text, **options))

    @overload
    def probabilities(self, text: Input, **options: Unpack[CallOptions]) -> dict[Any, float]: ...
    @overload
    def probabilities(
        self, text: Iterable[Input], **options: Unpack[CallOptions]
    ) -> list[dict[Any, float]]: ...
    def probabilities(self, text: object, **options: Any) -> Any:
        """`{label: probability}`. For a choice they add up to 1; in a set, each stands alone."""
        texts, batch = read_texts(text)
        results = [shares for shares, _ in self._plan.weigh(texts, self._options(options))]
        return results if batch else results[0]

    def prompt(self, text: Input) -> str:
        """What the model reads for `text`. Where that is several prompts, a rule parts them."""
        return f"\n{'-' * 40}\n".join(self._plan.prompts(read_text(text, "the text")))

    def __repr__(self) -> str:
        return f"<Task of {self.grammar or 'free text'} on {self.model!r}>"

    def _decide(self, text: object) -> tuple[dict[Any, float], Usage]:
        """`probabilities` for one text, and what they cost."""
        [result] = self._plan.weigh([read_text(text, "the text")], self._defaults)
        return result

    def _options(self, given: dict[str, Any]) -> Options:
        if "temperature" in given and given["temperature"] is None:
            given = given | {"temperature": _GREEDY.temperature}
        options = self._defaults.updated(given)
        options.check_tokens(len(self.model.vocabulary))
        if options.on_limit == "pause":
            raise OptionError('on_limit="pause" needs somewhere to resume: use model.session()')
        if options.beams > 1 and (options.samples or 1) > 1:
            raise OptionError("a task gives only the best of its beams: leave out samples")
        return options

    def _completions(
        self, texts: Sequence[Text], options: Options, *, scaled: bool
    ) -> list[Completion]:
        seeded = [
            replace(text, seed=KeptSeed(seed).branch(sample).value)
            for text, seed in zip(texts, seeds_for(options, len(texts)), strict=True)
            for sample in range(options.samples or 1)
        ]
        events = self._events(seeded, replace(options, samples=None), scaled)
        with closing(with_progress(events, len(seeded), options.progress)) as shown:
            return [event.completion for event in shown if event.completion is not None]

    def _events(self, texts: Sequence[Text], options: Options, scaled: bool) -> Iterator[Event]:
        """A few batches at a time, so that memory does not grow with the number of texts."""
        size = 4 * options.batch_size
        for start in range(0, len(texts), size):
            completions = self._isolated(texts[start : start + size], options, scaled)
            yield from (Event(*numbered) for numbered in enumerate(completions, start))

    def _isolated(self, texts: Sequence[Text], options: Options, scaled: bool) -> list[Completion]:
        """A text that cannot be read fails alone: the batch is halved until it is found."""
        try:
            return self._plan.complete(texts, options, scaled=scaled)
        except FormcastError as error:
            if len(texts) == 1:
                return [Completion("", "error", error=error, confidence=0.0, fields={})]
        halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
        return [done for half in halves for done in self._isolated(half, options, scaled)]
