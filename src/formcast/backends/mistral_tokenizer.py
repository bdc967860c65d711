"""The back ends' `Tokenizer`, over one from the package mistral-common.

Where that package is installed, transformers loads Mistral's tokenizers with it. They have no chat
template: code turns messages straight into tokens, and never reads a control token out of text.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from formcast.backends.file_tokenizer import FileTokenizer
from formcast.chat.messages import Message, Tools
from formcast.errors import ModelError
from formcast.masks import Vocabulary
from formcast.masks.tokenizers import mistral_core


class MistralTokenizer(FileTokenizer):
    def __init__(self, tokenizer: Any, vocabulary: Vocabulary) -> None:
        self._tokenizer = tokenizer
        tokenize = partial(mistral_core(tokenizer).encode, bos=False, eos=False)
        super().__init__(vocabulary, tokenize, tokenizer.bos_token_id, adds_start=True)

    @property
    def has_chat_template(self) -> bool:
        return True

    def encode_chat(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        try:
            return list(self._tokenizer.apply_chat_template(messages, tools, return_dict=False))
        except Exception as error:  # Its checks raise pydantic's errors, and many of their own.
            raise ModelError(f"the model's tokenizer refused the messages: {error}") from error
