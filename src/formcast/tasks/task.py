"""`Task`: a model and an output type, ready for texts."""

# To a type checker a `str` is also an iterable of texts. The first overload that fits wins.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, Unpack, cast, overload

from typing_extensions import TypeVar

from formcast.api.asynchronous import in_thread
from formcast.api.completion import Completion, bare_values
from formcast.api.events import Event, completions_in
from formcast.api.generator import shaped
from formcast.api.model import AnyModel
from formcast.api.options import AllOptions, CallOptions, Options
from formcast.api.producer import check_model
from formcast.api.progress import with_progress
from formcast.api.seeds import derived_seed, seeds_for
from formcast.engine.request import Usage
from formcast.errors import OptionError
from formcast.ir import Grammar
from formcast.local import Model
from formcast.outputs import grammar_for
from formcast.remote import RemoteModel
from formcast.tasks import training
from formcast.tasks.answers.codecs import codec_of
from formcast.tasks.evaluation.cross_validation import cross_val_predict
from formcast.tasks.evaluation.report import Outcome, Report
from formcast.tasks.examples import Example, Examples
from formcast.tasks.language_model import LanguageModel
from formcast.tasks.local_model import LocalModel
from formcast.tasks.pipeline import Learned, Pipeline
from formcast.tasks.predictor import Predictor
from formcast.tasks.remote_model import RemoteLanguageModel
from formcast.tasks.storage.fingerprint import Fingerprint
from formcast.tasks.storage.task_file import Fitted, TaskFile
from formcast.tasks.texts.documents import Document, document_of, documents_of

if TYPE_CHECKING:
    import PIL.Image

    from formcast.chat.images import Image

    Input: TypeAlias = str | bytes | os.PathLike[str] | PIL.Image.Image | Image
    Pairs: TypeAlias = Iterable[tuple[Any, Any] | Example]

_T = TypeVar("_T", default=Any)

_GREEDY = Options(temperature=0)


class Task(Generic[_T]):
    """Gives a value of `output_type` for a text or an image, with its confidence and its spans.

    The model is shown `instructions`, and the type's docstring, descriptions and labels.
    `examples` are (text, answer) pairs, from which the task learns in `fit` or at its first call.
    `defaults` are generating options, and a task is greedy unless they say otherwise. A list of
    texts gives a list of results. A task may be shared between threads.
    """

    @overload
    def __init__(
        self,
        model: AnyModel,
        output_type: type[_T],
        instructions: str | None = None,
        examples: Pairs | None = None,
        **defaults: Unpack[CallOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Task[Any],
        model: AnyModel,
        output_type: object = None,
        instructions: str | None = None,
        examples: Pairs | None = None,
        **defaults: Unpack[AllOptions],
    ) -> None: ...
    def __init__(
        self,
        model: AnyModel,
        output_type: object = None,
        instructions: str | None = None,
        examples: Pairs | None = None,
        **defaults: Any,
    ) -> None:
        check_model(model)
        if not isinstance(instructions, str | None):
            raise OptionError(
                f"instructions={instructions!r:.60}: give a str. Pairs go in examples=[...]"
            )
        self.model = model
        self.grammar: Grammar | None = grammar_for(output_type)
        """What the output follows; `None` for free text."""
        self._instructions = instructions or ""
        self._language_model = _language_model(model)
        self._defaults = _GREEDY
        self._defaults = self._options(defaults)
        self._given_options = {name: getattr(self._defaults, name) for name in defaults}
        checked = Examples.checked(() if examples is None else examples, codec_of(self.grammar))
        checked.check_size(self._language_model.count_tokens)
        if any(example.document.images for example in checked):
            self._language_model.check_vision()
        self._examples = checked
        self._lock = threading.Lock()
        self._forget()

    def fit(self, *, progress: bool | None = None) -> Self:
        """Learns from the examples now. A terminal shows a progress bar, unless told otherwise."""
        self._fitted(self._options({} if progress is None else {"progress": progress}))
        return self

    @overload
    def __call__(self, text: Input, **options: Unpack[CallOptions]) -> _T: ...
    @overload
    def __call__(self, text: Iterable[Input], **options: Unpack[CallOptions]) -> list[_T]: ...
    @overload
    def __call__(self, text: object, **options: Unpack[AllOptions]) -> Any: ...
    def __call__(self, text: object, **options: Any) -> Any:
        """The value. Any text that fails raises."""
        documents, is_batch = documents_of(text)
        settings = self._options(options)
        return shaped(bare_values(self._completions(documents, settings)), is_batch, settings)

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

        In a batch, a text that fails does not raise: its completion has an `error`.
        """
        documents, is_batch = documents_of(text)
        settings = self._options(options)
        completions = self._completions(documents, settings)
        if not is_batch and settings.samples is None and (error := completions[0].error):
            raise error
        return shaped(completions, is_batch, settings)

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
        documents, is_batch = documents_of(text)
        results = [row for row, _ in self._probabilities(documents, self._options(options))]
        return results if is_batch else results[0]

    def prompt(self, text: Input) -> str:
        """What the model reads for `text`, with a line of dashes between prompts."""
        document = document_of(text, "the text")
        document.check()
        prompts = self._fitted(self._defaults).prompts(document, self._defaults)
        return f"\n{'-' * 40}\n".join(prompts)

    def evaluate(self, pairs: Pairs | None = None, **options: Unpack[CallOptions]) -> Report:
        """Compares the task's answers with the right ones.

        With no pairs it is cross-validated on its own examples: each fifth of them is answered by a
        task that has learned from the rest.
        """
        settings = replace(self._options(dict(options)), samples=None)
        codec = self._pipeline.codec
        if pairs is None:
            examples, completions = self._examples, self._cross_validated(settings)
        elif examples := Examples.checked(pairs, codec, "pair"):
            learned = {example.document for example in self._examples}
            if seen := sum(example.document in learned for example in examples):
                warnings.warn(
                    f"the task has learned from {seen} of these {len(examples)} texts, which "
                    "flatters its figures. Leave those out, or give no pairs to cross-validate",
                    stacklevel=2,
                )
            completions = self._completions([example.document for example in examples], settings)
        else:
            raise OptionError("there are no pairs to evaluate on: give some (text, answer) pairs")
        answered = zip(examples, completions, strict=True)
        return Report([Outcome.of(example, done, codec) for example, done in answered])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the task, with all that it has learned, as one file. Its examples are in it."""
        stored = TaskFile.of(
            self.model.origin, self.grammar, self._instructions, self._given_options, self._examples
        )
        learned = self._fitted(self._defaults).learned
        fingerprint = Fingerprint.of(self._language_model, self._defaults)
        replace(stored, fitted=Fitted(fingerprint, learned)).write(path)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        model: AnyModel | None = None,
        output_type: object = None,
        base_url: str | None = None,
    ) -> Task[Any]:
        """A task that was saved.

        By default it loads the model that the file names, and its values are plain JSON. With
        another model or another type, it warns, and learns again from its examples. A remote
        model is called only at the `base_url` that is given here, and never at the file's own.
        """
        if model is not None and base_url is not None:
            raise OptionError("both model and base_url are given: keep one")
        stored = TaskFile.read(path)
        grammar = stored.grammar() if output_type is None else grammar_for(output_type)
        model = stored.load_model(base_url) if model is None else model
        task: Task[Any] = Task(
            model, grammar, stored.instructions, stored.examples, **stored.options
        )
        cause = stored.why_outdated(task._language_model, model.origin, grammar, task._defaults)
        if cause and stored.examples:
            warnings.warn(f"{path} {cause}, so it learns again from its examples", stacklevel=2)
        elif stored.fitted and not cause:
            task._learned = stored.fitted.learned
        return task

    def __repr__(self) -> str:
        return f"<Task of {self.grammar or 'free text'} on {self.model!r}>"

    def _decide(self, text: object) -> tuple[dict[Any, float], Usage]:
        """`probabilities` for one text, and what they cost."""
        return self._probabilities([document_of(text, "the text")], self._defaults)[0]

    def _options(self, given: dict[str, Any]) -> Options:
        if "temperature" in given and given["temperature"] is None:
            given = given | {"temperature": _GREEDY.temperature}
        options = self._defaults.updated(given)
        self._language_model.check_options(options)
        if options.on_limit == "pause":
            raise OptionError('on_limit="pause" needs somewhere to resume: use model.session()')
        if options.beams > 1 and (options.samples or 1) > 1:
            raise OptionError("a task gives only the best of its beams: leave out samples")
        return options

    def _forget(self) -> None:
        self._weights_version = self._language_model.weights_version
        self._pipeline = Pipeline(
            self._language_model, self.grammar, self._instructions, self._examples, self._defaults
        )
        self._learned: Learned | None = None
        self._encoded: training.EncodedExamples | None = None
        """Kept from a cross-validation until `fit`, which then need not read the examples again."""

    def _forget_if_outdated(self) -> None:
        """A change of the model's weights makes all that was learned on it invalid."""
        if self._weights_version != self._language_model.weights_version:
            self._forget()

    def _fitted(self, options: Options) -> Predictor:
        """The first thread to get here learns. If it is cancelled, the next does."""
        with self._lock:
            self._forget_if_outdated()
            if self._learned is None:
                settings = replace(self._defaults, progress=options.progress)
                self._learned = training.learn(self._pipeline, settings, self._encoded)
                self._encoded = None
            return Predictor(self._pipeline, self._learned)

    def _probabilities(
        self, documents: Sequence[Document], options: Options
    ) -> list[tuple[dict[Any, float], Usage]]:
        self._pipeline.root_classifier()  # Refuses a type with no labels before any learning.
        for document in documents:
            document.check()
        return [*self._fitted(options).probabilities(documents, options)]

    def _completions(self, documents: Sequence[Document], options: Options) -> list[Completion]:
        seeded = [
            replace(document, seed=derived_seed(seed, sample))
            for document, seed in zip(documents, seeds_for(options, len(documents)), strict=True)
            for sample in range(options.samples or 1)
        ]
        if not seeded:
            return []
        answers = self._fitted(options).completions(seeded, replace(options, samples=None))
        events = (Event(*numbered) for numbered in enumerate(answers))
        return completions_in(with_progress(events, len(seeded), options.progress))

    def _cross_validated(self, options: Options) -> list[Completion]:
        if len({example.document for example in self._examples}) < 2:
            raise OptionError(
                "cross-validation needs at least two different examples: give the task more, or "
                "give evaluate some (text, answer) pairs"
            )
        with self._lock:
            self._forget_if_outdated()
            encoded = self._encoded or training.encode_examples(self._pipeline, options)
            self._encoded = encoded if self._learned is None else None
        return cross_val_predict(self._pipeline, encoded, options)


def _language_model(model: AnyModel) -> LanguageModel:
    if isinstance(model, RemoteModel):
        return RemoteLanguageModel(model)
    return LocalModel(cast(Model, model))
