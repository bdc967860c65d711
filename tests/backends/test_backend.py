import torch

from formcast import grammars, models
from tests.backends.helpers import byte_tokenizer


def flat_backend():
    tokenizer = byte_tokenizer()
    return models.from_function(lambda ids: torch.zeros(len(tokenizer)), tokenizer).backend


def test_subclasses_of_the_protocols_may_set_their_attributes():
    class Mine(models.Backend):
        def __init__(self):
            self.tokenizer = self.device = self.context_length = self.cheap_rewind = 1
            self.max_slots = self.max_cached_tokens = self.decoder_start = 1

    class MyTokenizer(models.Tokenizer):
        def __init__(self):
            self.vocabulary = self.has_chat_template = self.strips_leading_space = 1

    assert Mine().context_length == MyTokenizer().vocabulary == 1


def test_optional_members_may_be_none():
    backend = flat_backend()
    backend.max_rows = backend.token_cost = None
    backend.cheap_rewind = True
    assert models.Model(backend)("12 12 12", grammars.regex("[12]{8}")).isdigit()
