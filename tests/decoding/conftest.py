import pytest

from tests.decoding.helpers import noisy
from tests.models.helpers import byte_tokenizer


@pytest.fixture(scope="session")
def bytewise():
    return byte_tokenizer()


@pytest.fixture(scope="session")
def toy(bytewise):
    """A quick model with a token for each byte, whose output hangs on all that it has read."""
    return noisy(bytewise, memory=1000, sharpness=2.0, context_length=400)


@pytest.fixture(scope="session")
def wordy(gpt2_tokenizer):
    """A quick model with GPT-2's tokens."""
    return noisy(gpt2_tokenizer)
