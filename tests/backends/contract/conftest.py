"""The models of the back ends' tests. A missing extra fails a test here, and skips none."""

import pytest

from formcast import models
from tests.backends.contract import files


@pytest.fixture(scope="session")
def llamacpp():
    return models.llamacpp(files.smol_gguf(), n_ctx=2048, n_threads=1)


@pytest.fixture(scope="session")
def ctransformers():
    return models.ctransformers(files.gpt2_ggml(), model_type="gpt2", threads=1)


@pytest.fixture(scope="session")
def pieces():
    """The SentencePiece tokenizer of the tiny models."""
    return files.train_sentencepiece()


@pytest.fixture
def tiny_gguf(tmp_path, pieces):
    return files.write_tiny_gguf(tmp_path / "tiny.gguf", pieces)
