"""Answers each of a task's examples with a pipeline that has learned from the others."""

from dataclasses import replace

from formcast.api.completion import Completion
from formcast.api.options import Options
from formcast.api.progress import tracked
from formcast.tasks import training
from formcast.tasks.examples import Examples, fold_numbers
from formcast.tasks.pipeline import Pipeline
from formcast.tasks.predictor import Predictor

_FOLDS = 5


def cross_val_predict(
    pipeline: Pipeline, encoded: training.EncodedExamples, options: Options
) -> list[Completion]:
    """A completion for each example, in order. No fold has the model read the examples again."""
    shuffled = [example.document for example in pipeline.examples.shuffled()]
    fold_of = dict(zip(shuffled, fold_numbers(shuffled, _FOLDS), strict=True))
    folds, quiet = sorted(set(fold_of.values())), replace(options, progress=False)
    documents, by_fold = [example.document for example in pipeline.examples], {}
    for fold in tracked(folds, len(folds), "Cross-validating", options):
        others = Examples(e for e in pipeline.examples if fold_of[e.document] != fold)
        trained = pipeline.with_examples(others)
        predictor = Predictor(trained, training.learn(trained, quiet, encoded), encoded.encodings)
        held_out = [document for document in documents if fold_of[document] == fold]
        by_fold[fold] = iter([*predictor.completions(held_out, quiet)])
    return [next(by_fold[fold_of[document]]) for document in documents]
