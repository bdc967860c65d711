"""Load a model. All models offer the calls of `AnyModel`.

Each function except `remote` returns a `Model`, which runs in this process, and takes the
`cache_tokens` and `prefix_tokens` that `Model` describes. To add a back end, implement
`Backend` and `Tokenizer`, and call `Model(backend)`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from formcast.api.model import AnyModel
from formcast.api.origin import origin_of
from formcast.backends.protocol import Backend, Extension, Message, Slot, Tokenizer
from formcast.local import Model

if TYPE_CHECKING:
    import torch

    from formcast.remote import RemoteModel

__all__ = [
    "AnyModel",
    "Backend",
    "Extension",
    "Message",
    "Model",
    "Slot",
    "Tokenizer",
    "ctransformers",
    "from_function",
    "llamacpp",
    "remote",
    "tokenizer_from",
    "transformers",
]


def transformers(
    name_or_path: Any,
    device: str | torch.device | None = None,
    *,
    tokenizer: Any = None,
    quantize: Literal["int8"] | None = None,
    prepack: bool | None = None,
    cache_tokens: int | None = None,
    prefix_tokens: int | None = None,
    **model_kwargs: Any,
) -> Model:
    """A transformers model: a hub name, a folder, or a loaded model with its `tokenizer`.

    `device` defaults to the best present, and `model_kwargs` go to `from_pretrained`. A loaded
    model is neither moved nor changed. On a CPU, `quantize="int8"` runs the linear layers in 8
    bits, and `prepack` lays their weights out for speed. For a loaded model that takes a second
    copy, which by default is made if the weights take at most a quarter of the memory.
    """
    from formcast.backends.transformers import load

    backend = load(name_or_path, device, tokenizer, quantize, prepack, model_kwargs)
    origin = origin_of("transformers", name_or_path)
    return Model(backend, cache_tokens=cache_tokens, prefix_tokens=prefix_tokens, origin=origin)


def llamacpp(
    path_or_llama: Any,
    *,
    cache_tokens: int | None = None,
    prefix_tokens: int | None = None,
    **kwargs: Any,
) -> Model:
    """A llama.cpp model: a GGUF file, or a `llama_cpp.Llama`. Needs `formcast[llamacpp]`."""
    from formcast.backends.llamacpp import load

    backend = load(path_or_llama, **kwargs)
    origin = origin_of("llamacpp", path_or_llama)
    return Model(backend, cache_tokens=cache_tokens, prefix_tokens=prefix_tokens, origin=origin)


def ctransformers(
    path_or_llm: Any,
    tokenizer: Any = None,
    *,
    cache_tokens: int | None = None,
    prefix_tokens: int | None = None,
    **kwargs: Any,
) -> Model:
    """A ctransformers model: a file, or a loaded `LLM`. Needs `formcast[ctransformers]`."""
    from formcast.backends.ctransformers import load

    backend = load(path_or_llm, tokenizer, **kwargs)
    origin = origin_of("ctransformers", path_or_llm)
    return Model(backend, cache_tokens=cache_tokens, prefix_tokens=prefix_tokens, origin=origin)


def remote(
    base_url: str,
    name: str | None = None,
    *,
    api_key: str | None = None,
    concurrency: int = 8,
    timeout: float = 600,
) -> RemoteModel:
    """A model behind Ollama, vLLM, llama.cpp's server, or any other that speaks OpenAI's protocol.

    `name` may be left out if the server has one model. The key is `api_key` or else
    `$FORMCAST_REMOTE_KEY`; `$OPENAI_API_KEY` is used for OpenAI's own address alone. At most
    `concurrency` requests are under way at once, and each may take `timeout` seconds.
    """
    from formcast.remote import RemoteModel

    return RemoteModel(base_url, name, api_key=api_key, concurrency=concurrency, timeout=timeout)


def from_function(
    next_logits: Callable[[list[int]], Any],
    tokenizer: Any,
    *,
    context_length: int | None = None,
    cache_tokens: int | None = None,
    prefix_tokens: int | None = None,
) -> Model:
    """Any model, as a function from all the token ids so far to the next token's logits.

    `tokenizer` is a Hugging Face tokenizer. `context_length` defaults to the limit that the
    tokenizer states, or else to 4,096.
    """
    from formcast.backends.function import FunctionBackend

    backend = FunctionBackend(next_logits, tokenizer, context_length)
    return Model(backend, cache_tokens=cache_tokens, prefix_tokens=prefix_tokens)


def tokenizer_from(tokenizer: Any, *, width: int | None = None) -> Tokenizer:
    """A Hugging Face tokenizer as the `Tokenizer` of a back end that gives `width` logits."""
    from formcast.backends.hf_tokenizer import HuggingFaceTokenizer

    return HuggingFaceTokenizer(tokenizer, width=width)
