"""Fixtures for the whole suite. Each model is loaded once, when a test first asks for it."""

import os

import pytest

# On a busy machine, torch's threads wait for each other and run many times slower than one.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MKL_NUM_THREADS"] = "1"

pytest.register_assert_rewrite("tests.server.protocol", "tests.server.serving")

GPT2 = "gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load_tokenizer(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def load_weights(name):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@pytest.fixture(scope="session")
def gpt2_tokenizer():
    return load_tokenizer(GPT2)


@pytest.fixture(scope="session")
def smol_tokenizer():
    return load_tokenizer(SMOL)


@pytest.fixture(scope="session")
def gpt2_hf():
    """The transformers model under `gpt2`, to compare with."""
    return load_weights(GPT2)


@pytest.fixture(scope="session")
def smol_hf():
    """The transformers model under `smol`, to compare with."""
    return load_weights(SMOL)


@pytest.fixture(scope="session")
def gpt2(gpt2_hf, gpt2_tokenizer):
    from formcast import models

    return models.transformers(gpt2_hf, tokenizer=gpt2_tokenizer)


@pytest.fixture(scope="session")
def smol(smol_hf, smol_tokenizer):
    from formcast import models

    return models.transformers(smol_hf, tokenizer=smol_tokenizer)


@pytest.fixture(scope="session")
def bytewise():
    from tests.backends.helpers import byte_tokenizer

    return byte_tokenizer()


@pytest.fixture(scope="session")
def toy(bytewise):
    """A quick model with a token for each byte, whose output hangs on all that it has read."""
    from tests.scripted import noisy

    return noisy(bytewise, memory=1000, sharpness=2.0, context_length=400)


@pytest.fixture(scope="session")
def wordy(gpt2_tokenizer):
    """A quick model with GPT-2's tokens."""
    from tests.scripted import noisy

    return noisy(gpt2_tokenizer)


@pytest.fixture
def fake(monkeypatch):
    """A scripted server for a remote model. Its failures are retried with hardly a wait."""
    from formcast.remote import connection
    from tests.remote.fake import fake_server

    monkeypatch.setattr(connection, "FIRST_WAIT", 0.001)
    monkeypatch.delenv("FORMCAST_REMOTE_KEY", raising=False)
    with fake_server() as server:
        yield server
