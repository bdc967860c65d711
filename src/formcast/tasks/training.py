"""Fits a pipeline to its examples, and chooses between the extractor and prompting."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from formcast.api.options import Options
from formcast.pointers import is_within
from formcast.tasks.answers.answer import UNKNOWN, Answer, Result
from formcast.tasks.answers.calibration import Calibration
from formcast.tasks.answers.facts import Fact, Scores, facts_of
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.encoding.projection import Projection
from formcast.tasks.encoding.text_vectors import TextVectorizer
from formcast.tasks.examples import CheckedExample
from formcast.tasks.extraction.profile import profile_examples
from formcast.tasks.extraction.trainer import FOLDS, ExtractorTrainer
from formcast.tasks.learning.novelty import Novelty
from formcast.tasks.pipeline import Learned, Pipeline
from formcast.tasks.predictor import Predictor
from formcast.tasks.schema.slots import Slot

_MIN_NOVELTY_EXAMPLES = 8  # Fewer examples do not show what a usual text is like.
_CALIBRATION_EXAMPLES = 24  # How many the model answers, to calibrate what it generates.
_TRIAL_EXAMPLES = 12  # How many it answers to see whether prompting beats the extractor.
_GOOD_F1, _FAIR_F1, _MANY_EXAMPLES = 0.8, 0.35, 32
"""Prompting is not even tried if the extractor is good, or if it is fair and has many examples."""
_PROMPTING_MUST_GAIN = 0.03
"""In F1. The extractor is much cheaper, and is measured with a quarter of its examples missing."""


class EncodedExamples(NamedTuple):
    """The examples and the labels' descriptions, as the encoder has read them."""

    projection: Projection | None
    encodings: Mapping[str, Encoding]


def encode_examples(pipeline: Pipeline, options: Options) -> EncodedExamples:
    """The model's one pass over the examples. It is skipped if no slot could use the states."""
    encoder, references = pipeline.labeller.encoder, pipeline.labeller.reference_texts
    texts = [example.document.text for example in pipeline.training_examples]
    texts = [*dict.fromkeys(texts + references)]
    if references or _can_extract(pipeline):
        projection, encodings = encoder.fit_encode(texts, options)
    else:
        projection, encodings = None, [*encoder.encode(texts, None, options)]
    return EncodedExamples(projection, dict(zip(texts, encodings, strict=True)))


def learn(pipeline: Pipeline, options: Options, encoded: EncodedExamples | None = None) -> Learned:
    """`encoded` may have more examples than the pipeline, as in cross-validation."""
    options = replace(options, samples=None, seed=None, rng=None)
    root, labeller, examples = pipeline.root, pipeline.labeller, [*pipeline.training_examples]
    # Profiling comes first, since it refuses a type with too many fields.
    profile, aligned = profile_examples(root, examples) if _can_extract(pipeline) else (None, [])
    projection, by_text = encoded or encode_examples(pipeline, options)
    encodings = [by_text[example.document.text] for example in examples]

    learned, held_out = Learned(), dict[str, Answer]()
    if profile and profile.slots:
        trainer = ExtractorTrainer(root, profile, aligned, encodings)
        extractor, held_out = trainer.fit_cross_validated(options)
        learned = Learned(extractor=extractor)
        examples = [example for example in examples if example.document.text in held_out]
    learned = _best_method(pipeline, learned, examples, held_out, options)
    partials = held_out if learned.extractor else {}
    calibration = _calibration(Predictor(pipeline, learned), examples, partials, options)

    references = [by_text[text] for text in labeller.reference_texts]
    if not references and not learned.extractor:
        projection, encodings = None, [Encoding.without_states(e.text) for e in encodings]
    vectorizer = TextVectorizer.fit(encodings + references) if encodings or references else None
    novelty = None
    if vectorizer and len(encodings) >= _MIN_NOVELTY_EXAMPLES:
        vectors = (vectorizer.vector(encoding, labeller.first_question) for encoding in encodings)
        novelty = Novelty.fit(vectors, by_spelling=projection is None)
    classifiers = labeller.learn(vectorizer, by_text, options)
    learned = replace(learned, projection=projection, vectorizer=vectorizer, novelty=novelty)
    return replace(learned, classifiers=classifiers, calibration=calibration)


def _can_extract(pipeline: Pipeline) -> bool:
    texts = {example.document.text for example in pipeline.training_examples}
    return len(texts) >= FOLDS and any(slot.has_spans for slot in pipeline.root.outer_slots())


def _best_method(
    pipeline: Pipeline,
    extracting: Learned,
    examples: Sequence[CheckedExample],
    held_out: Mapping[str, Answer],
    options: Options,
) -> Learned:
    """Keeps the extractor, whose out-of-fold answers are `held_out`, unless prompting beats it."""
    extracted = extracting.extractor.profile.slots if extracting.extractor else {}
    slots = [slot for slot in pipeline.root.walk() if slot.pointer in extracted and not slot.fields]
    answers = [held_out.get(example.document.text, UNKNOWN) for example in examples]
    has_many = len(pipeline.training_examples) >= _MANY_EXAMPLES and pipeline.model.state_reader
    if extracted and _f1(slots, examples, answers) >= (_FAIR_F1 if has_many else _GOOD_F1):
        return extracting

    sorter = pipeline.completer.name_sorter
    prompting = Learned(name_tagger=sorter.learn(options) if sorter else None)
    if not extracted:
        return prompting
    tried = examples[:_TRIAL_EXAMPLES]
    results = _held_out_results(Predictor(pipeline, prompting), tried, {}, options)
    bar = _f1(slots, tried, answers) + _PROMPTING_MUST_GAIN
    return prompting if _f1(slots, tried, [r.answer for r in results]) >= bar else extracting


def _calibration(
    predictor: Predictor,
    examples: Sequence[CheckedExample],
    partials: Mapping[str, Answer],
    options: Options,
) -> Calibration | None:
    """For the generated values. `None` if nothing is generated, or nothing can be checked."""
    pipeline, examples = predictor.pipeline, examples[:_CALIBRATION_EXAMPLES]
    if pipeline.codec.is_free_text:
        return None
    cases, generated = [], set()
    results = _held_out_results(predictor, examples, partials, options)
    for example, result in zip(examples, results, strict=True):
        partial = partials.get(example.document.text, UNKNOWN)
        was_prompted = partial is UNKNOWN or result.usage.prompt_tokens > 0
        if was_prompted and result.error is None and result.is_scored:
            cases.append((result.answer, example.value))
            generated |= {pointer for pointer, leaf in partial.leaves() if leaf is UNKNOWN}
    classified = set() if pipeline.router else set(pipeline.classified)
    if not cases or generated <= classified:
        return None

    def is_generated(slot: Slot) -> bool:
        nested = (is_within(slot.pointer, p) or is_within(p, slot.pointer) for p in generated)
        return slot.pointer not in classified and any(nested)

    skipped = [slot.fact_pointer for slot in pipeline.root.outer_slots() if not is_generated(slot)]
    return Calibration.fit(cases, pipeline.codec.view, skipped)


def _held_out_results(
    predictor: Predictor,
    examples: Sequence[CheckedExample],
    partials: Mapping[str, Answer],
    options: Options,
) -> list[Result]:
    """Completes each example's partial answer and right labels, with itself out of the prompt."""
    pipeline = predictor.pipeline
    lengths = (pipeline.model.count_tokens(pipeline.codec.format(e.value)) for e in examples)
    # An answer twice as long as any example's is wrong, however it goes on.
    options = replace(options, max_tokens=options.max_tokens or 2 * max(lengths, default=0) + 64)
    known = [
        partials.get(example.document.text, UNKNOWN).filled_from(pipeline.labels_of(example.value))
        for example in examples
    ]
    with warnings.catch_warnings(action="ignore"):
        return predictor.complete([example.held_out for example in examples], known, options)


def _f1(
    slots: Sequence[Slot], examples: Sequence[CheckedExample], answers: Sequence[Answer]
) -> float:
    """The F1 over these slots, in which each field of a row counts by itself."""

    def facts(answer: Answer, slot: Slot) -> list[Fact]:
        members = answer.select(slot.fact_pointer)
        return [fact for member in members for fact in facts_of(member.value, slot.item)]

    total = Scores()
    for example, answer in zip(examples, answers, strict=False):
        expected = Answer.of(example.value)
        for slot in slots:
            total += Scores.of(facts(answer, slot), facts(expected, slot))
    return total.f1
