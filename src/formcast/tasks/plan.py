"""`Plan`: which solver answers a type, and the way from texts to their completions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from formcast.api import choices
from formcast.api.completion import Completion
from formcast.api.model import Model
from formcast.api.options import Options
from formcast.engine.request import Usage
from formcast.errors import FormcastError, GrammarError, OptionError
from formcast.ir import Grammar
from formcast.outputs.thinking import ReasoningReader
from formcast.outputs.tool_calls import ToolReader
from formcast.tasks.answers import Answer, Solver, total
from formcast.tasks.calls import CallsCodec, CallWriter, Router, knows_calls
from formcast.tasks.codecs import ChoiceCodec, Codec, JsonCodec, answer_within, codec_of
from formcast.tasks.description import paragraph
from formcast.tasks.documents import Text, parts_of
from formcast.tasks.examples import Examples
from formcast.tasks.features import Matrix
from formcast.tasks.label_sets import MultiClassifier
from formcast.tasks.labels import Classifier
from formcast.tasks.merging import placed, surest
from formcast.tasks.prompts import encode, printed
from formcast.tasks.records import RecordFiller, is_scored, labeller_for
from formcast.tasks.writer import Writer


class Plan:
    def __init__(
        self,
        model: Model,
        grammar: Grammar | None,
        instructions: str,
        pairs: object,
        options: Options,
    ) -> None:
        self._model, self._options = model, options
        reasons = grammar is not None and isinstance(grammar.reader, ReasoningReader)
        self._codec = codec = _codec_of(grammar)
        examples = Examples.checked(pairs, codec)
        self._writer = (CallWriter if isinstance(codec, CallsCodec) else Writer)(
            model, grammar, codec, instructions, examples, options
        )
        """It takes images, and the texts for which the solver's answer is not valid."""
        solver = None if reasons else _solver_for(model, codec, instructions, examples, options)
        self._solver = solver or self._writer

    def prompts(self, text: Text) -> list[str]:
        return [
            printed(self._model, prompt)
            for part in self._parts(text)
            for prompt in self._solver_of(part).prompts(part)
        ]

    def complete(
        self, texts: Sequence[Text], options: Options, *, scaled: bool
    ) -> list[Completion]:
        """Unless they are to be `scaled`, the confidences only rank."""
        if isinstance(self._codec, ChoiceCodec) and isinstance(self._solver, Classifier):
            answers = [self._solver.answer(*it) for it in self._shares(texts, options)]
            return [self._completion(answer, options) for answer in answers]
        inner = replace(options, logprobs=scaled)
        done = [self._completion(it, options) for it in self._answers(texts, inner, written=False)]
        # Scores know nothing of a rule between fields, a validator or the budget. The masks do.
        again = [n for n, it in enumerate(done) if self._needs_writing(texts[n], it, options)]
        for n, answer in zip(
            again, self._answers([texts[n] for n in again], inner, written=True), strict=True
        ):
            done[n] = self._completion(answer, options)
        return done

    def weigh(
        self, texts: Sequence[Text], options: Options
    ) -> list[tuple[dict[Any, float], Usage]]:
        """Each text's probabilities, by the labels as the caller gets them."""
        solver = self._solver
        if isinstance(solver, Classifier):
            keys = [self._codec.spelled(label.value).value for label in solver.labels]
        elif isinstance(solver, MultiClassifier) and not any(text.images for text in texts):
            keys = [label.value for label in solver.labels]
        else:
            raise OptionError(
                "probabilities needs labels: use grammars.choice, a Literal, an Enum or bool, or "
                "for a text a set of them"
            )
        results = self._shares(texts, options)
        return [(dict(zip(keys, row.tolist(), strict=True)), usage) for row, usage in results]

    def _needs_writing(self, text: Text, done: Completion, options: Options) -> bool:
        if self._solver_of(text) is self._writer:
            return False
        # The budget holds for each part of a long text, and for a routed call's arguments.
        if done.error is None and len(done.token_ids) > (options.max_tokens or math.inf):
            return not isinstance(self._solver, Router) and len(self._parts(text)) == 1
        return done.error is not None

    def _solver_of(self, text: Text) -> Solver:
        return self._writer if text.images else self._solver

    def _parts(self, text: Text, solver: Solver | None = None) -> list[Text]:
        return parts_of(text, (solver or self._solver_of(text)).room, self._model)

    def _shares(self, texts: Sequence[Text], options: Options) -> list[tuple[Matrix, Usage]]:
        solver = self._solver
        assert isinstance(solver, Classifier | MultiClassifier)
        parts = [self._parts(text) for text in texts]
        plain = [part for its in parts for part in its if not part.images]
        rows = iter(solver.probabilities(plain, options) if plain else ())
        results = []
        for its in parts:
            weighed = [
                self._seen(it, options) if it.images else (next(rows), solver.usage(it))
                for it in its
            ]
            shares, usages = zip(*weighed, strict=True)
            results.append((solver.pooled(np.array(shares)), total(usages)))
        return results

    def _seen(self, text: Text, options: Options) -> tuple[Matrix, Usage]:
        """The options' own probabilities after an image, which has no likeness to words."""
        context = self._writer.context(text, options)
        [shares] = choices.probabilities(
            self._model, self._codec.grammar, [context.at_answer(self._model)], options
        )
        return np.array(shares), Usage(len(context))

    def _answers(self, texts: Sequence[Text], options: Options, *, written: bool) -> list[Answer]:
        solvers = [self._writer if written else self._solver_of(text) for text in texts]
        parts = [self._parts(*it) for it in zip(texts, solvers, strict=True)]
        answers = {}
        for solver in dict.fromkeys(solvers):
            own = [
                part for it, its in zip(solvers, parts, strict=True) if it is solver for part in its
            ]
            answers[solver] = iter(solver.solve(own, options))
        return [
            self._whole([placed(next(answers[solver]), part) for part in its])
            for solver, its in zip(solvers, parts, strict=True)
        ]

    def _whole(self, parts: Sequence[Answer]) -> Answer:
        if len(parts) == 1:
            return parts[0]
        # A part may have nothing that a required quote could be. Any other fault is the text's.
        answers = [part for part in parts if not isinstance(part.error, GrammarError)] or parts
        if failed := next((answer for answer in answers if answer.error), None):
            return failed
        lost: list[object] = []
        whole = self._codec.merged(answers, lost)
        try:
            self._codec.spelled(whole.value)
        except FormcastError:
            whole = surest(answers)
            lost = [answer.value for answer in answers if answer.value != whole.value]
        if lost:
            warnings.warn(
                f"the type has no room for all that the parts of a long text gave, so {len(lost)} "
                f"values are left out, such as {lost[0]!r:.80}. Loosen its limits",
                stacklevel=2,
            )
        return whole.made_from(parts)

    def _completion(self, answer: Answer, options: Options) -> Completion:
        done = answer.written or self._spelled(answer)
        if not options.recorded:
            done = replace(done, tokens=None, logprob=None)
        if done.error:
            return replace(done, usage=answer.usage, confidence=0.0, fields={})
        return replace(done, usage=answer.usage, confidence=answer.confidence, fields=answer.fields)

    def _spelled(self, answer: Answer) -> Completion:
        """The completion of a value that the model did not write as it stands."""
        try:
            text, value = self._codec.spelled(answer.value)
        except FormcastError as error:
            return Completion(getattr(error, "text", ""), "error", error=error)
        message = self._codec.message(answer.value, text)
        return Completion(
            text, answer.finish, encode(self._model, text), _value=value, message=message
        )


def answer_checker(grammar: Grammar | None) -> Callable[[Any, str], Any]:
    """A function that checks an example's answer and text as a `Task` would, with no model.

    It returns the answer as JSON, or raises a `FormcastError` that says what does not fit.
    """
    return _codec_of(grammar).checked


def _codec_of(grammar: Grammar | None) -> Codec:
    if grammar is not None and isinstance(grammar.reader, ReasoningReader):
        return _codec_of(answer_within(grammar, grammar.reader.answer))
    if grammar is not None and isinstance(grammar.reader, ToolReader):
        return CallsCodec(grammar, grammar.reader)
    return codec_of(grammar)


def _solver_for(
    model: Model, codec: Codec, instructions: str, examples: Examples, options: Options
) -> Solver | None:
    """`None` where the model has to write the answer."""
    view = codec.view
    about = paragraph(instructions, view.description)
    if isinstance(codec, ChoiceCodec):
        return Classifier(model, codec.labels, about, examples, options)
    if isinstance(codec, CallsCodec):
        has_several = any(codec.is_calls(it.answer) and len(it.answer) > 1 for it in examples)
        is_routed = not has_several and not knows_calls(model, options)
        return Router(model, codec, instructions, examples, options) if is_routed else None
    if not isinstance(codec, JsonCodec):
        return None
    if any(map(is_scored, view.properties.values())) and not view.nullable:
        return RecordFiller(model, codec, instructions, examples, options)
    return labeller_for(model, view, about, examples, options)
