"""Reads the vocabulary, the end tokens and the chat template out of a loaded GGUF file."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import llama_cpp

from formcast.backends.file_tokenizer import FileTokenizer
from formcast.backends.llamacpp.context import check_open
from formcast.chat.jinja import Render, jinja_template
from formcast.chat.messages import Message, Tools
from formcast.errors import ModelError
from formcast.masks import Vocabulary
from formcast.masks.turn_ends import turn_ends

_NOT_TEXT = (
    llama_cpp.LLAMA_TOKEN_ATTR_CONTROL
    | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
    | llama_cpp.LLAMA_TOKEN_ATTR_UNUSED
)


def read_tokenizer(llama: Any) -> FileTokenizer:
    check_open(llama)
    vocab = llama_cpp.llama_model_get_vocab(llama.model)
    if llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
        raise ModelError(f"{llama.model_path} holds no tokenizer: convert the model with its own")
    ids = range(llama_cpp.llama_vocab_n_tokens(vocab))
    buffer = ctypes.create_string_buffer(64)
    tokens = [_piece(vocab, token, buffer) for token in ids]
    attributes = [llama_cpp.llama_vocab_get_attr(vocab, token) for token in ids]

    def having(attribute: int) -> list[int]:
        return [token for token in ids if attributes[token] & attribute]

    def name(token: int) -> str:
        return tokens[token].decode(errors="replace") if token in ids else ""

    bos, eos = llama_cpp.llama_vocab_bos(vocab), llama_cpp.llama_vocab_eos(vocab)
    ends = [token for token in ids if llama_cpp.llama_vocab_is_eog(vocab, token)]
    ends.sort(key=lambda token: token != eos)
    source, tool_source = (_template_source(llama, name) for name in (None, b"tool_use"))
    template = None
    if source:
        render = _renderer(source, tool_source, bos_token=name(bos), eos_token=name(eos))
        template = render, source + tool_source
        controls = {name(token): token for token in having(llama_cpp.LLAMA_TOKEN_ATTR_CONTROL)}
        history = partial(render, add_generation_prompt=False)
        ends += [controls[end] for end in turn_ends(history, controls, [*map(name, ends)])]
    return FileTokenizer(
        Vocabulary(tokens, ends, having(_NOT_TEXT)),
        partial(_tokenize, llama, vocab),
        start_id=next((token for token in (bos, eos) if token in ids), None),
        adds_start=bos in ids and llama_cpp.llama_vocab_get_add_bos(vocab),
        template=template,
        markup_ids=[
            token
            for token in having(llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED)
            if name(token).strip() and name(token) in source + tool_source
        ],
        trimming_ids=set(having(llama_cpp.LLAMA_TOKEN_ATTR_RSTRIP)),
    )


def _piece(vocab: Any, token: int, buffer: ctypes.Array[ctypes.c_char]) -> bytes:
    # `Llama.detokenize` gives nothing for a token of more than 32 bytes.
    length = llama_cpp.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, True)
    if length < 0:
        return _piece(vocab, token, ctypes.create_string_buffer(-length))
    return buffer.raw[:length]


def _tokenize(llama: Any, vocab: Any, text: str) -> list[int]:
    check_open(llama)
    data = text.encode()
    size = len(data) + 1
    while True:
        tokens = (llama_cpp.llama_token * size)()
        length = llama_cpp.llama_tokenize(vocab, data, len(data), tokens, size, False, False)
        if length >= 0:
            return list(tokens[:length])
        size = -length


def _template_source(llama: Any, name: bytes | None) -> str:
    source: bytes | None = llama_cpp.llama_model_chat_template(llama.model, name)
    return (source or b"").decode(errors="replace")


def _renderer(source: str, tool_source: str, **tokens: str) -> Render:
    # Compiled when first used, so that a model with a broken template still takes raw prompts.
    compiled = cache(partial(jinja_template, **tokens))

    def render(messages: Sequence[Message], tools: Tools = None, **variables: Any) -> str:
        return compiled(tool_source if tools and tool_source else source)(
            messages, tools, **variables
        )

    return render
