"""The span selector and the tagger, against sums over every span and every tagging."""

import itertools

import numpy as np
import pytest

from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.extraction import span_selector, tagger
from formcast.tasks.extraction.words import (
    WordBatch,
    Words,
    WordWeights,
    column_count,
    lexical_vocabulary,
)

FIELDS = 2


def words_of(text, rng):
    ends = Encoding.without_states(text).token_ends
    return Words(
        Encoding(text, rng.normal(size=(len(ends), 3)).astype("e"), ends, np.zeros((0, 0)))
    )


def case(*texts):
    rng = np.random.default_rng(0)
    words = [words_of(text, rng) for text in texts]
    batch = WordBatch(words, lexical_vocabulary(words))
    shapes = [*batch.weight_shapes(column_count(FIELDS)), (9, 9)]
    return batch, [rng.normal(size=shape).astype("f") / 3 for shape in shapes]


def assert_gradient(loss, weights):
    gradient = [np.zeros_like(it) for it in weights]
    loss(weights, gradient)
    for place, its in enumerate(gradient):
        step = 0.01 * its / np.linalg.norm(its)
        moved = (
            [it + sign * step if n == place else it for n, it in enumerate(weights)]
            for sign in (1, -1)
        )
        up, down = (loss(it, [np.zeros_like(one) for one in it]) for it in moved)
        assert (up - down) / 2 == pytest.approx((step * its).sum(), rel=0.02)


def test_the_spans_of_a_text_and_absent_add_up_to_one():
    batch, weights = case("a b c d")
    scores = span_selector.SpanScores(batch, WordWeights(*weights[:2]))
    spans = itertools.combinations_with_replacement(range(4), 2)
    total = sum(scores.probability(1, *span) for span in spans) + scores.absent_probability(1)
    assert total == pytest.approx(1)


def test_the_selectors_gradient_is_that_of_its_loss():
    batch, weights = case("a b c d", "e f")
    training = span_selector._TrainingBatch(batch, [[[(0, 1), (3, 3)], []], [None, [(1, 1)]]])
    assert_gradient(lambda it, gradient: training.loss(WordWeights(*it), gradient), weights[:2])


def tagger_of(weights):
    transitions = tagger._TRANSITION_SCALE * weights[2]
    return tagger.Tagger(WordWeights(*weights[:2]), transitions, np.zeros(9, "f"))


def test_the_taggers_gradient_is_that_of_its_loss():
    batch, weights = case("a b c d", "e f")
    spans = [[tagger.TaggedSpan(0, 0, 2), tagger.TaggedSpan(1, 3, 3)], []]
    tags = tagger._tags(batch, dict(zip(batch.texts, spans, strict=True)))
    assert_gradient(lambda it, gradient: tagger_of(it)._loss(batch, tags, gradient), weights)


def test_a_spans_probability_is_the_sum_over_the_taggings_that_have_it():
    batch, weights = case("a b c")
    model = tagger_of(weights)
    emissions, moves = np.exp(model._emissions(batch)[0, 1:-1]), model._transition_factors()
    taggings = {
        tags: emissions[range(3), tags].prod() * moves[(0, *tags), (*tags, 0)].prod()
        for tags in itertools.product(range(9), repeat=3)
    }
    found = dict(model.spans(batch))
    assert len(found) > 8
    for (field, first, last), probability in found.items():
        roles = [3] if first == last else [0, *[1] * (last - first - 1), 2]
        wanted = tuple(1 + 4 * field + role for role in roles)
        having = sum(it for tags, it in taggings.items() if tags[first : last + 1] == wanted)
        assert probability == pytest.approx(having / sum(taggings.values()), rel=1e-3)
