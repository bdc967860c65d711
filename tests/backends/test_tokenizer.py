import copy

import pytest
from tokenizers import processors

from formcast import ModelError, models
from tests.backends.trained import llama_style, sentencepiece_style
from tests.conftest import load_tokenizer


@pytest.fixture(scope="module", params=["gpt2", "llama", "legacy llama", "sentencepiece", "t5"])
def tokenizer(request, gpt2_tokenizer, tmp_path_factory):
    make = {
        "gpt2": lambda: gpt2_tokenizer,
        "llama": llama_style,
        "legacy llama": lambda: llama_style(legacy=True),
        "sentencepiece": lambda: sentencepiece_style(tmp_path_factory.mktemp("model")),
        "t5": lambda: load_tokenizer("google/flan-t5-small"),
    }
    tokenizer = models.tokenizer_from(make[request.param]())
    assert tokenizer.strips_leading_space == (request.param != "gpt2")
    return tokenizer


@pytest.mark.parametrize("text", ["fox", " fox", "the lazy dog ", ", and", ""])
def test_continuing_text_gains_and_loses_no_space(tokenizer, text):
    tokens = tokenizer.vocabulary.tokens
    assert b"".join(tokens[token] for token in tokenizer.encode_text(text)) == text.encode()


def test_continuing_text_holds_no_end_token(tokenizer):
    [end] = tokenizer.vocabulary.eos_ids
    assert end not in tokenizer.encode_text(f"a{tokenizer.vocabulary.tokens[end].decode()}b")


def test_a_prompt_is_never_empty(tokenizer):
    assert tokenizer.encode_prompt("")


def test_a_lone_surrogate_is_named(tokenizer):
    with pytest.raises(ModelError, match=r"lone surrogate.*index 1"):
        tokenizer.encode_prompt("a\udc80")


def test_a_raw_prompt_is_taken_as_it_is(gpt2_tokenizer):
    text = "One<|endoftext|>Two"
    assert models.tokenizer_from(gpt2_tokenizer).encode_prompt(text) == gpt2_tokenizer.encode(text)


@pytest.mark.parametrize("text", ["The fox", "<s>The fox"])
def test_a_prompt_has_one_start_token(text):
    tokens = models.tokenizer_from(llama_style()).encode_prompt(text)
    assert tokens[0] == 1
    assert tokens.count(1) == 1


def test_only_the_end_token_that_the_tokenizer_adds_is_left_off():
    closing = copy.deepcopy(llama_style())
    closing.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    for text in ("The fox", "The fox</s>"):
        assert models.tokenizer_from(closing).encode_prompt(text) == llama_style().encode(text)


def test_the_vocabulary_is_as_wide_as_the_logits(gpt2_tokenizer):
    assert (
        models.tokenizer_from(gpt2_tokenizer, width=50304).vocabulary.tokens[50257:] == (b"",) * 47
    )
    assert len(models.tokenizer_from(gpt2_tokenizer, width=1000).vocabulary) == 1000


def test_a_bare_tokenizers_tokenizer(gpt2_tokenizer):
    tokenizer = models.tokenizer_from(gpt2_tokenizer.backend_tokenizer)
    assert tokenizer.vocabulary.eos_ids == (50256,)
    assert tokenizer.encode_prompt("Hello there") == gpt2_tokenizer.encode("Hello there")


def test_something_else_is_refused():
    with pytest.raises(ModelError, match="a dict, not a Hugging Face tokenizer"):
        models.tokenizer_from({})
