import numpy as np
import pytest
import torch

from formcast import Generator, ModelError, OptionError, models
from formcast.models import Extension
from tests.backends.helpers import byte_tokenizer, check_against_full_passes, full_pass, tiny_model

WIDTH = len(byte_tokenizer())


def backend_of(next_logits, **options):
    return models.from_function(next_logits, byte_tokenizer(), **options).backend


def first_logits(backend):
    return backend.extend([Extension(backend.open(), [5])])


def test_slots_give_the_function_the_whole_text():
    model = tiny_model("gpt2", vocab_size=WIDTH)
    check_against_full_passes(backend_of(lambda tokens: full_pass(model, tokens)[-1]), model)


def test_the_function_is_called_only_for_logits_and_may_spoil_its_argument():
    calls = []

    def next_logits(tokens):
        calls.append(list(tokens))
        tokens.clear()
        return [0] * WIDTH

    backend = backend_of(next_logits)
    slot = backend.open()
    backend.extend([Extension(slot, [1, 2], 0)])
    backend.extend([Extension(slot, [3, 4, 5], 2)])
    assert calls == [[1, 2, 3, 4], [1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    "row",
    [
        list(range(WIDTH)),
        np.arange(WIDTH + 30, dtype=np.float64),
        torch.arange(WIDTH, dtype=torch.float16, requires_grad=True)[None],
    ],
)
def test_a_row_may_be_a_list_an_array_or_a_tensor_and_wider_than_the_tokenizer(row):
    assert first_logits(backend_of(lambda _: row)).tolist() == [list(range(WIDTH))]


def test_a_row_may_lack_the_padding_token():
    assert first_logits(backend_of(lambda _: np.zeros(WIDTH - 1)))[0, -1] == -torch.inf


@pytest.mark.parametrize("row", [None, "logits", 1.0, [0.0] * 10, np.zeros((2, WIDTH))])
def test_anything_else_is_refused(row):
    with pytest.raises(ModelError, match="next_logits returned"):
        first_logits(backend_of(lambda _: row))


def test_the_function_is_called_once_a_token_though_drafts_would_come_true():
    calls = []

    def next_logits(tokens):
        calls.append(tokens)
        return np.eye(WIDTH)[64 + len(tokens) ** 2 % 7]

    model = models.from_function(next_logits, byte_tokenizer())
    Generator(model, None).run("a b c d" * 5, max_tokens=60, temperature=0)
    assert len(calls) == 60


def test_the_context_is_the_tokenizers_unless_given(gpt2_tokenizer):
    assert models.from_function(len, gpt2_tokenizer).backend.context_length == 1024
    assert backend_of(len).context_length == 4096
    assert backend_of(len, context_length=50).context_length == 50


def test_bad_arguments_are_named():
    with pytest.raises(OptionError, match="next_logits is a list"):
        backend_of([])
    with pytest.raises(OptionError, match="context_length=0"):
        backend_of(len, context_length=0)
