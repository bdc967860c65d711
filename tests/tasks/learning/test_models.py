import numpy as np
import pytest

from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.calibration import Calibration
from formcast.tasks.learning.arrays import softmax
from formcast.tasks.learning.linear import fit_ridge
from formcast.tasks.learning.ranker import Choice, Ranker
from formcast.tasks.schema.view import SchemaView


def test_leaving_a_row_out_equals_fitting_without_it():
    rng = np.random.default_rng(0)
    vectors, targets = rng.normal(size=(12, 30)) / 5, rng.normal(size=(12, 3))
    mean, others = targets.mean(0), vectors[1:]
    weights = np.linalg.solve(others.T @ others + 0.1 * np.eye(30), others.T @ (targets[1:] - mean))
    [fit] = fit_ridge(vectors, targets, [0.1])
    assert fit.left_out[0] == pytest.approx(vectors[0] @ weights + mean)


def test_many_choices_give_the_weights_that_made_them():
    rng = np.random.default_rng(0)
    choices = [
        Choice({"a": a, "b": b}, rng.choice(4, p=softmax(2 * a - b)))
        for a, b in rng.normal(size=(600, 2, 4))
    ]
    prior = Ranker({"a": 10.0, "b": 0.4})
    assert prior.fit_choices(choices).weights == pytest.approx({"a": 2, "b": -1}, abs=0.3)
    assert prior.fit_choices([]) == prior


@pytest.mark.parametrize("stated", [0.3, 0.99])
def test_a_row_becomes_as_sure_as_rows_are_right(stated):
    def rows():
        return Answer([Answer({"a": Answer("x", stated), "b": Answer(1, 0.999)})])

    truths = [[{"a": "x", "b": 1 + (n % 10 >= 7)}] for n in range(200)]
    answer = Calibration.fit([(rows(), it) for it in truths], SchemaView.of({})).apply(rows())
    assert answer.select("/0/a")[0].confidence == pytest.approx(0.7, abs=0.03)
    assert answer.select("/0/b")[0].confidence > 0.9
    assert answer.joint_confidence == pytest.approx(0.7, abs=0.03)
