import copy
import subprocess
import sys

import pytest
import tiktoken
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from formcast import Matcher, ModelError, Vocabulary
from formcast.masks.tokenizers import read_tokenizer
from formcast.syntax.choice import choice
from tests.backends.trained import llama_style, sentencepiece_style
from tests.conftest import load_tokenizer

TEXTS = ["The quick fox", "🌧 over 東京", 'naïve {"a": [1, 2]}\n\ttwo  spaces', "ĠĊ ÿ \x7f"]


def spelled(tokenizer, text):
    tokens = read_tokenizer(tokenizer).tokens
    return b"".join(tokens[token] for token in tokenizer.encode(text, add_special_tokens=False))


@pytest.mark.parametrize("text", TEXTS)
def test_byte_level_tokens_spell_the_text(gpt2_tokenizer, smol_tokenizer, text):
    assert spelled(gpt2_tokenizer, text) == text.encode()
    assert spelled(smol_tokenizer, text) == text.encode()


def test_every_gpt2_token_decodes_as_the_tokenizer_does(gpt2_tokenizer):
    tokens, eos_ids, special_ids = read_tokenizer(gpt2_tokenizer)
    singles = [[token] for token in range(len(gpt2_tokenizer))]
    decoded = gpt2_tokenizer.backend_tokenizer.decode_batch(singles, skip_special_tokens=False)
    assert [token.decode(errors="replace") for token in tokens] == decoded
    assert eos_ids == special_ids == [50256]


def test_a_vocabulary_may_lack_some_single_bytes(smol_tokenizer):
    tokens, eos_ids, special_ids = read_tokenizer(smol_tokenizer)
    assert b"\x04" not in tokens
    assert eos_ids == [2]
    assert tokens[1] == b"<|im_start|>"
    assert special_ids == list(range(17))


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("legacy", [False, True])
def test_sentencepiece_marks_are_spaces_and_fallback_pieces_are_bytes(text, legacy):
    assert spelled(llama_style(legacy=legacy), text) == b" " + text.encode()


def test_a_tokenizer_on_the_sentencepiece_library(tmp_path):
    tokenizer = sentencepiece_style(tmp_path)
    assert spelled(tokenizer, "The fox in 東京") == " The fox in 東京".encode()
    assert read_tokenizer(tokenizer)[1:] == ([2], [0, 1, 2])


def test_unigram():
    tokenizer = load_tokenizer("google/flan-t5-small")
    _, eos_ids, special_ids = read_tokenizer(tokenizer)
    assert spelled(tokenizer, "Das Wetter ist schön") == " Das Wetter ist schön".encode()
    assert eos_ids == [1]
    assert set(special_ids) == {0, 1, 2, *range(32000, 32100)}


def test_a_tokenizer_of_single_bytes():
    assert spelled(transformers.ByT5Tokenizer(), "é東") == "é東".encode()


def test_added_tokens_are_their_own_text_and_special_only_if_marked(gpt2_tokenizer):
    tokenizer = copy.deepcopy(gpt2_tokenizer)
    tokenizer.add_tokens(["Ġcafé au lait", "<think>"])
    tokenizer.add_special_tokens({"pad_token": "<é>"})
    tokens, _, special_ids = read_tokenizer(tokenizer)
    assert tokens[50257:] == ["Ġcafé au lait".encode(), b"<think>", "<é>".encode()]
    assert special_ids == [50256, 50259]


def test_the_end_of_a_turn_is_an_end_token_too(smol_tokenizer):
    tokenizer = copy.deepcopy(smol_tokenizer)
    tokenizer.eos_token = "<|endoftext|>"
    assert read_tokenizer(tokenizer).eos_ids == [0, 2]


def test_a_bare_tokenizers_tokenizer(gpt2_tokenizer):
    assert read_tokenizer(gpt2_tokenizer.backend_tokenizer) == read_tokenizer(gpt2_tokenizer)


def test_a_tokenizer_of_characters():
    tokenizer = Tokenizer(models.WordLevel({"a": 0, " ": 1, "é": 2, "?": 4}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    tokenizer.decoder = decoders.Fuse()
    assert read_tokenizer(tokenizer) == ([b"a", b" ", "é".encode(), b"", b"?"], [], [4])


def test_tiktoken_with_gaps_in_its_ids():
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"ab": 257}
    special = {"<|endoftext|>": 260, "<|fim|>": 261, "<|eot_id|>": 263}
    encoding = tiktoken.Encoding("t", pat_str=".+", mergeable_ranks=ranks, special_tokens=special)
    tokens, eos_ids, special_ids = read_tokenizer(encoding)
    assert tokens[255:261] == [b"\xff", b"", b"ab", b"", b"", b"<|endoftext|>"]
    assert (len(tokens), eos_ids, special_ids) == (264, [260, 263], [260, 261, 263])


def words():
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


@pytest.mark.parametrize(
    ("tokenizer", "reason"),
    [
        (Tokenizer(models.WordPiece({"[UNK]": 0, "##a": 1})), "WordPiece tokenizer marks words"),
        (Tokenizer(models.BPE({"a</w>": 0}, [], end_of_word_suffix="</w>")), "marks words"),
        (words(), "drops the spaces between words"),
        ("gpt2", "a str is not a tokenizer"),
    ],
)
def test_a_tokenizer_whose_tokens_are_not_bytes_is_refused(tokenizer, reason):
    with pytest.raises(ModelError, match=reason):
        read_tokenizer(tokenizer)


@pytest.mark.parametrize("text", ["🌧", "東京"])
def test_characters_split_over_tokens_can_be_generated(gpt2_tokenizer, text):
    matcher = Matcher(choice([text]), Vocabulary.from_tokenizer(gpt2_tokenizer))
    for token in gpt2_tokenizer.encode(text):
        matcher.accept(token)
    assert matcher.can_end


def test_reading_imports_neither_torch_nor_transformers():
    script = """
import sys, formcast, tokenizers
formcast.Vocabulary.from_tokenizer(tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, [])))
formcast.models.transformers
assert not {"torch", "transformers"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
