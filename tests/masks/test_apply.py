import subprocess
import sys

import numpy as np
import pytest
import torch

from formcast import OptionError, apply_masks

LOGITS = {
    "numpy float32": lambda rows: rows.astype(np.float32),
    "numpy float16": lambda rows: rows.astype(np.float16),
    "numpy float64": lambda rows: rows.astype(np.float64),
    "torch float32": lambda rows: torch.tensor(rows, dtype=torch.float32),
    "torch float16": lambda rows: torch.tensor(rows, dtype=torch.float16),
    "torch bfloat16": lambda rows: torch.tensor(rows, dtype=torch.bfloat16),
}


def random_words(*shape):
    return np.random.default_rng(0).integers(-(2**31), 2**31, shape, dtype=np.int32)


def masked(row, words):
    def allowed(token):
        return token // 32 < len(words) and int(words[token // 32]) >> (token % 32) & 1

    return [logit if allowed(token) else -np.inf for token, logit in enumerate(row)]


@pytest.mark.parametrize("make", LOGITS.values(), ids=LOGITS)
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("width", [5, 90, 96, 130])
def test_each_row_gets_its_own_mask_whatever_the_width(make, wrap, width):
    logits = make(np.random.default_rng(1).normal(size=(4, width)))
    words = random_words(4, 3)
    expected = [masked(row, mask) for row, mask in zip(logits.tolist(), words, strict=True)]
    apply_masks(logits, wrap(words))
    assert logits.tolist() == expected


@pytest.mark.parametrize("make", LOGITS.values(), ids=LOGITS)
@pytest.mark.parametrize("logits_shape", [(70,), (1, 70), (3, 70)])
@pytest.mark.parametrize("words_shape", [(3,), (1, 3)])
def test_one_mask_serves_every_row(make, logits_shape, words_shape):
    logits, words = make(np.ones(logits_shape)), random_words(*words_shape)
    apply_masks(logits, words)
    for row in logits.reshape(-1, 70).tolist():
        assert row == masked([1.0] * 70, words.reshape(-1))


@pytest.mark.parametrize("make", LOGITS.values(), ids=LOGITS)
def test_views_are_changed_in_place(make):
    logits, words = make(np.ones((2, 3, 40))), random_words(2, 4)[:, ::2]
    apply_masks(logits[:, -1], words)
    assert logits[:, -1].tolist() == [masked([1.0] * 40, mask) for mask in words]
    assert (logits[:, :-1] == 1).all()


@pytest.mark.parametrize("make", LOGITS.values(), ids=LOGITS)
def test_values_that_are_not_finite_stay_only_where_allowed(make):
    logits = make(np.array([np.nan, np.inf, -np.inf] * 2))
    apply_masks(logits, np.array([0b000111], dtype=np.int32))
    np.testing.assert_equal(logits.tolist(), [np.nan, np.inf] + [-np.inf] * 4)


def test_logits_on_another_device_are_never_read_back():
    # A tensor on the meta device has no data, so any copy to the host would raise.
    logits = torch.empty(4, 100, device="meta")
    apply_masks(logits, random_words(4, 3))
    assert logits.is_meta


@pytest.mark.parametrize(
    ("logits", "words", "message"),
    [
        ([0.0, 1.0], random_words(1), "logits is a list"),
        (np.zeros(8, dtype=np.int64), random_words(1), "floating-point"),
        (np.broadcast_to(np.float32(0), 8), random_words(1), "writable"),
        (torch.zeros(1, 1, 8), random_words(1), r"shape \(1, 1, 8\)"),
        (np.zeros(8), np.zeros(1, dtype=np.int64), "give int32 masks"),
        (np.zeros((3, 8)), random_words(2, 1), "2 masks for 3 rows"),
        (np.zeros(8), random_words(2, 1), "2 masks for 1 rows"),
    ],
)
def test_bad_arguments_are_named(logits, words, message):
    with pytest.raises(OptionError, match=message):
        apply_masks(logits, words)


def test_numpy_arrays_need_no_torch():
    script = (
        "import sys, numpy, formcast\n"
        "formcast.apply_masks(numpy.zeros(8), numpy.ones(1, 'int32'))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
