"""How a pipeline learns from its examples, and chooses between the extractor and prompting."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from formcast.api.options import Options
from formcast.tasks.answers.answer import UNKNOWN, Answer, Result
from formcast.tasks.answers.calibration import Calibration
from formcast.tasks.answers.facts import Scores, facts_of
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.encoding.projection import Projection
from formcast.tasks.encoding.text_vectors import TextVectorizer
from formcast.tasks.examples import CheckedExample
from formcast.tasks.extraction.extractor import FOLDS, Training, survey_of
from formcast.tasks.extraction.profile import Survey
from formcast.tasks.generation.pinning import filled
from formcast.tasks.learning.novelty import Novelty
from formcast.tasks.pipeline import Learned, Pipeline
from formcast.tasks.schema.slots import Kind

_MIN_NOVELTY_EXAMPLES = 8
_CALIBRATION_EXAMPLES = 24
"""How many examples the model answers by prompting, to put that confidence on a true scale."""
_TRIAL_EXAMPLES = 12
"""How many it answers to see whether prompting beats the extractor."""
_MANY_EXAMPLES = 32
_GOOD_F1, _POOR_F1 = 0.8, 0.35
"""Prompting is not tried if the extractor is good, or has many examples and is not poor."""
_PROMPTING_MUST_GAIN = 0.03
"""The extractor is measured with a quarter of the examples held out, and it is much cheaper."""


class Encoded(NamedTuple):
    """The examples and the labels' descriptions, as the encoder has read them."""

    projection: Projection | None
    encodings: Mapping[str, Encoding]


def encode_examples(pipeline: Pipeline, options: Options) -> Encoded:
    """The one pass over the examples. It is skipped if no slot could use their hidden states."""
    labeller = pipeline.labeller
    texts = [
        *dict.fromkeys([*(it.document.text for it in pipeline.texts), *labeller.reference_texts])
    ]
    if labeller.reference_texts or _can_extract(pipeline):
        projection, encodings = labeller.encoder.fit_encode(texts, options)
    else:
        projection, encodings = None, [*labeller.encoder.encode(texts, None, options)]
    return Encoded(projection, dict(zip(texts, encodings, strict=True)))


def learn(pipeline: Pipeline, options: Options, encoded: Encoded | None = None) -> Learned:
    """`encoded` may have more examples than the pipeline, as in cross-validation."""
    options = replace(options, samples=None, seed=None, rng=None)
    surveyed = survey_of(pipeline.root, [*pipeline.texts]) if _can_extract(pipeline) else None
    projection, encodings = encoded or encode_examples(pipeline, options)
    examples = [encodings[it.document.text] for it in pipeline.texts]

    learned, held_out = Learned(), dict[str, Answer]()
    if surveyed and surveyed[0].habits:
        training = Training(pipeline.root, *surveyed, examples)
        extractor, held_out = training.fit_cross_validated(options)
        learned = Learned(extractor=extractor)
    learned = _with_prompting(pipeline, learned, held_out, options)

    labeller = pipeline.labeller
    references = [encodings[text] for text in labeller.reference_texts]
    if not references and not learned.extractor:
        projection, examples = None, [Encoding.without_states(it.text) for it in examples]
    vectorizer = TextVectorizer.fit(examples + references) if examples or references else None
    novelty = None
    if vectorizer and len(examples) >= _MIN_NOVELTY_EXAMPLES:
        vectors = (vectorizer.vector(it, labeller.first_question) for it in examples)
        novelty = Novelty.fit(vectors, by_spelling=projection is None)
    classifiers = labeller.learn(vectorizer, encodings, options)
    return replace(
        learned,
        projection=projection,
        vectorizer=vectorizer,
        novelty=novelty,
        classifiers=classifiers,
    )


def _can_extract(pipeline: Pipeline) -> bool:
    kinds = {slot.kind for slot in pipeline.root.outer_slots()}
    texts = {example.document.text for example in pipeline.texts}
    return len(texts) >= FOLDS and bool(kinds & {Kind.SPAN, Kind.SPANS, Kind.ROWS})


def _with_prompting(
    pipeline: Pipeline, learned: Learned, held_out: Mapping[str, Answer], options: Options
) -> Learned:
    """Drops the extractor if prompting does better, and calibrates whatever is prompted."""
    examples = [it for it in pipeline.texts if not held_out or it.document.text in held_out]
    if learned.extractor is not None:
        survey, answers = learned.extractor.survey, [held_out[it.document.text] for it in examples]
        f1 = _f1(pipeline, survey, examples, answers)
        has_many = len(pipeline.texts) >= _MANY_EXAMPLES and pipeline.model.state_reader is not None
        if f1 >= (_POOR_F1 if has_many else _GOOD_F1):
            return _calibrated(pipeline, learned, examples, answers, options)

    sorter = pipeline.completer.name_sorter
    prompted = Learned(names=sorter.learn(options) if sorter else None)
    if learned.extractor is not None:
        tried = examples[:_TRIAL_EXAMPLES]
        results = _answered(pipeline, prompted, tried, [UNKNOWN] * len(tried), options)
        rival = _f1(pipeline, survey, tried, [result.answer for result in results])
        if rival < _f1(pipeline, survey, tried, answers) + _PROMPTING_MUST_GAIN:
            return _calibrated(pipeline, learned, examples, answers, options)
    return _calibrated(pipeline, prompted, examples, [UNKNOWN] * len(examples), options)


def _calibrated(
    pipeline: Pipeline,
    learned: Learned,
    examples: Sequence[CheckedExample],
    partials: Sequence[Answer],
    options: Options,
) -> Learned:
    examples, partials = examples[:_CALIBRATION_EXAMPLES], partials[:_CALIBRATION_EXAMPLES]
    if pipeline.codec.is_free_text:
        return learned
    cases, written = [], set()
    results = _answered(pipeline, learned, examples, partials, options)
    for example, partial, result in zip(examples, partials, results, strict=True):
        is_answered = result.error is None and result.is_scored
        if is_answered and result.usage.prompt_tokens + (partial is UNKNOWN):
            cases.append((result.answer, example.value))
            written |= {pointer for pointer, leaf in partial.leaves() if leaf is UNKNOWN}
    classified = {it.slot.pointer for it in pipeline.labeller.classifiers}
    if not cases or (written <= classified and not pipeline.is_routed):
        return learned
    skipped = [
        slot.fact_pointer
        for slot in pipeline.root.outer_slots()
        if (slot.pointer in classified and not pipeline.is_routed)
        or not any(_overlaps(slot.pointer, pointer) for pointer in written)
    ]
    return replace(learned, calibration=Calibration.fit(cases, pipeline.codec.view, skipped))


def _answered(
    pipeline: Pipeline,
    learned: Learned,
    examples: Sequence[CheckedExample],
    partials: Sequence[Answer],
    options: Options,
) -> list[Result]:
    """Each example's answer without itself. Its labels, which have their own scale, are given."""
    lengths = (pipeline.model.count_tokens(pipeline.codec.format(it.value)) for it in examples)
    # An answer twice as long as any example's is wrong, however it goes on.
    options = replace(options, max_tokens=options.max_tokens or 2 * max(lengths, default=0) + 64)
    partials = [
        filled(it, pipeline.labels_of(example.value))
        for it, example in zip(partials, examples, strict=True)
    ]
    with warnings.catch_warnings(action="ignore"):
        return pipeline.complete(learned, [it.held_out for it in examples], partials, options)


def _f1(
    pipeline: Pipeline,
    survey: Survey,
    examples: Sequence[CheckedExample],
    answers: Sequence[Answer],
) -> float:
    """Over the values that the extractor answers for, each field of a row by itself."""
    slots = [it for it in pipeline.root.walk() if it.pointer in survey.habits and not it.fields]
    total = Scores()
    for example, answer in zip(examples, answers, strict=False):
        for slot in slots:
            given, expected = (
                [
                    fact
                    for leaf in it.select(slot.fact_pointer)
                    for fact in facts_of(leaf.value, slot.item)
                ]
                for it in (answer, Answer.of(example.value))
            )
            total += Scores.of(given, expected)
    return total.f1


def _overlaps(one: str, other: str) -> bool:
    """Whether one pointer is within the other."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")
