"""`LoadedModel`: a back end and its engine. `Model` adds the calls that users make on it."""

import weakref
from collections.abc import Mapping
from typing import Any

from formcast.api.origin import Origin
from formcast.arguments import whole
from formcast.backends.protocol import Backend, Capabilities
from formcast.chat.conversation import FormatCache
from formcast.chat.formats import ChatFormat
from formcast.chat.images import no_vision_error
from formcast.engine.engine import Engine, EngineStats
from formcast.engine.runner import EngineRunner
from formcast.engine.token_index import TokenIndex
from formcast.masks import Vocabulary

_PREFIX_TOKENS = 4096, 32_768
"""By default a quarter of the cache keeps prefixes, within these bounds."""


class LoadedModel:
    def __init__(
        self,
        backend: Backend,
        *,
        cache_tokens: int | None = None,
        prefix_tokens: int | None = None,
        origin: Origin | None = None,
    ) -> None:
        whole(2).check(cache_tokens=cache_tokens)
        whole(0).check(prefix_tokens=prefix_tokens)
        capacity = cache_tokens or Capabilities.of(backend).cache_tokens
        capacity = min(capacity, backend.max_cached_tokens or capacity)
        if prefix_tokens is None:
            prefix_tokens = min(max(capacity // 4, _PREFIX_TOKENS[0]), _PREFIX_TOKENS[1])
        self.backend = backend
        self.origin = origin
        self._cache_tokens = cache_tokens
        self._formats = FormatCache(backend.tokenizer)
        self.token_index = TokenIndex(backend.tokenizer)
        self.runner = EngineRunner(Engine(backend, capacity, min(prefix_tokens, capacity)))
        # The cached slots are freed with this model, since another may share its back end.
        weakref.finalize(self, self.runner.submit, self.runner.engine.cache.clear).atexit = False

    @property
    def vocabulary(self) -> Vocabulary:
        return self.backend.tokenizer.vocabulary

    @property
    def context_length(self) -> int:
        """The most tokens in one prompt and its output. A `cache_tokens` that was given caps it."""
        return min(self.backend.context_length, self._cache_tokens or self.backend.context_length)

    @property
    def weights_version(self) -> int:
        """A number that changes whenever the model's weights, adapters, hooks or device do."""
        self.runner.submit(self.runner.engine.check_weights, wait=True)
        return self.runner.engine.weights_version

    def chat_format(self, variables: Mapping[str, Any] | None = None) -> ChatFormat:
        """How the chat template writes turns, tools and reasoning, given its `variables`."""
        return self._formats.get(variables)

    @property
    def has_hidden_states(self) -> bool:
        return Capabilities.of(self.backend).hidden_states is not None

    def check_vision(self) -> None:
        """Raises unless the model can be given images."""
        if (capabilities := Capabilities.of(self.backend)).place_images is None:
            raise no_vision_error(capabilities.why_blind)

    def clear_cache(self) -> None:
        """Forgets the prefixes kept from earlier calls."""
        self.runner.submit(self.runner.engine.cache.clear, wait=True)

    def stats(self) -> EngineStats:
        """What the engine is doing and has done. This does not wait for a pass."""
        return self.runner.engine.stats()

    def share_memory(self, share: float) -> None:
        """Shrinks a cache of the default size to `share` of it, where processes share memory."""
        if self._cache_tokens is None and self.backend.max_cached_tokens is None:
            cache = self.runner.engine.cache
            cache.capacity = max(int(cache.capacity * share), 2)

    def __repr__(self) -> str:
        return (
            f"<Model on {self.backend.device}: vocabulary of {len(self.vocabulary):,} tokens, "
            f"context of {self.context_length:,}>"
        )
