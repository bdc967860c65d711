"""Reads the vocabulary out of a ctransformers model, and tokenizes without its `tokenize`."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tokenizers

from formcast.backends.file_tokenizer import FileTokenizer
from formcast.backends.hf_tokenizer import HuggingFaceTokenizer
from formcast.backends.protocol import Tokenizer
from formcast.errors import ModelError
from formcast.masks import Vocabulary
from formcast.masks.tokenizers import _BYTE_OF

# The types whose tokenizer in ctransformers takes the longest match and not the model's own BPE.
_GREEDY_TYPES = {"dollyv2", "gpt2", "gptbigcode", "gptj", "gptneox", "mpt", "starcoder"}
# The old files do not mark control tokens, or give them no text.
_CONTROL = re.compile(rb"<\|\w+\|>|<fim[-_][a-z]+>")
_LLAMA_CONTROL = (b"<unk>", b"<s>", b"</s>")


def read_tokenizer(llm: Any, given: Any = None) -> Tokenizer:
    """The model's own tokenizer, or the Hugging Face one that was `given` for it."""
    tokens = [llm.ctransformers_llm_detokenize(token) for token in range(llm.vocab_size)]
    ends = [token for token in range(len(tokens)) if llm.is_eos_token(token)]
    if given is not None:
        return _matching(HuggingFaceTokenizer(given, width=len(tokens), eos_ids=ends), tokens)

    kind = re.sub(r"[\W_]", "", llm.model_type)
    special = {*ends, llm.bos_token_id}
    special.update(token for token, data in enumerate(tokens) if _CONTROL.fullmatch(data))
    if kind == "llama":
        tokens[: len(_LLAMA_CONTROL)] = _LLAMA_CONTROL
        special.update(range(len(_LLAMA_CONTROL)))
    # A token comes as a C string, so the one for the byte 0 comes empty. It is listed before 1.
    nul = tokens.index(b"\x01") - 1 if b"\x01" in tokens[1:] else None
    if nul is not None and not tokens[nul]:
        tokens[nul] = b"\x00"

    tokenize: Callable[[str], list[int]]
    if kind in _GREEDY_TYPES:
        tokenize = _byte_pair_encoder(tokens, special)
    else:
        # Llama expects a space before a text. For a GGUF file the library adds it, else not.
        lacks_space = kind == "llama" and not tokens[_native(llm, "a")[0]].startswith(b" ")
        tokenize = partial(_around_nul, llm, " " if lacks_space else "", nul)
    vocabulary = Vocabulary(tokens, ends, sorted(special))
    return FileTokenizer(vocabulary, tokenize, llm.bos_token_id, adds_start=kind == "llama")


def _matching(tokenizer: Tokenizer, own: Sequence[bytes]) -> Tokenizer:
    """Some files spell odd tokens wrongly, but a tokenizer of another model spells few alike."""
    alike = sum(a == b for a, b in zip(tokenizer.vocabulary.tokens, own, strict=True))
    if alike < len(own) / 2:
        raise ModelError(
            f"the tokenizer is not this model's: only {alike:,} of {len(own):,} tokens agree\n"
            "Leave the tokenizer out, or give the one of the model that the file was made from"
        )
    return tokenizer


def _byte_pair_encoder(tokens: Sequence[bytes], special: set[int]) -> Callable[[str], list[int]]:
    """GPT-2's BPE, from its tokens alone: they are numbered in the order they were merged in."""
    alphabet = {byte: character for character, byte in _BYTE_OF.items()}
    ids: dict[str, int] = {}
    for token, data in enumerate(tokens):
        if data and token not in special:
            ids.setdefault(data.decode("latin-1").translate(alphabet), token)
    merges = [
        (name[:cut], name[cut:])
        for name in ids
        for cut in range(1, len(name))
        if name[:cut] in ids and name[cut:] in ids
    ]
    encoder = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    encoder.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return lambda text: list(encoder.encode(text).ids)


def _around_nul(llm: Any, prefix: str, nul: int | None, text: str) -> list[int]:
    """The library stops reading at a NUL, so the stretches between them go to it one by one."""
    first, *rest = (prefix + text).split("\x00")
    tokens = _native(llm, first)
    for stretch in rest:
        # A GGUF model puts a space before each stretch; a line break takes it, and is dropped.
        skipped = len(_native(llm, "\n"))
        tokens += [] if nul is None else [nul]
        tokens += _native(llm, "\n" + stretch)[skipped:]
    return tokens


def _native(llm: Any, text: str) -> list[int]:
    # `llm.tokenize` makes room for a token a character, and the library writes past the end.
    # Each byte can be a token, and a space three, where it is spelled as "▁".
    data = text.encode()
    tokens = (ctypes.c_int * (3 * len(data) + 8))()
    return list(tokens[: llm.ctransformers_llm_tokenize(data, False, tokens)])
