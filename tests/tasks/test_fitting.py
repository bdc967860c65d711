import threading

import numpy as np
import pytest

from formcast.tasks.fitting import Case, Once, Ridge, fit_power, fit_weights, softmax


def test_leaving_a_group_out_equals_fitting_without_it():
    rng = np.random.default_rng(0)
    vectors, targets = rng.normal(size=(12, 30)) / 5, rng.normal(size=(12, 3))
    groups = [row // 3 for row in range(12)]
    others = [row for row, group in enumerate(groups) if group != 2]
    kept, mean = vectors[others], targets.mean(0)
    weights = np.linalg.solve(kept.T @ kept + 0.1 * np.eye(30), kept.T @ (targets[others] - mean))

    predicted = Ridge(vectors, targets, groups).predict(vectors[6:9], without=2)
    assert predicted == pytest.approx(vectors[6:9] @ weights + mean)


def test_many_cases_give_the_weights_that_made_them():
    rng = np.random.default_rng(0)
    evidence = rng.normal(size=(600, 4, 2))
    cases = [Case(rows, rng.choice(4, p=softmax(rows @ [2.0, -1.0]))) for rows in evidence]
    assert fit_weights(cases, [10.0, 0.4]) == pytest.approx([2, -1], abs=0.3)


def test_no_cases_leave_the_defaults():
    assert fit_weights([], [10.0, 0.4]).tolist() == [10.0, 0.4]
    assert fit_power([], []) == 1


@pytest.mark.parametrize("confidence", [0.01, 0.5, 0.99])
def test_the_power_brings_confidence_to_the_share_that_is_right(confidence):
    right = [True] * 140 + [False] * 60
    assert confidence ** fit_power([confidence] * 200, right) == pytest.approx(0.7, abs=0.02)


def test_a_value_is_made_once_and_again_after_a_failure():
    calls = []

    def make():
        calls.append(None)
        return 1 / (len(calls) - 1)

    once = Once(make)
    with pytest.raises(ZeroDivisionError):
        once()
    threads = [threading.Thread(target=once) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (once(), len(calls)) == (1, 2)
