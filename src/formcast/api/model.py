"""`Model`: what users hold. Every back end gets the same calls from it."""

from __future__ import annotations

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from formcast.api import Session
    from formcast.api.prompts import Prompt, Prompts
    from formcast.backends.protocol import Backend
    from formcast.engine.cache import KVCacheManager
    from formcast.engine.token_index import TokenIndex
    from formcast.masks import Vocabulary


class Model:
    """A language model behind a back end. One may be shared between threads.

    Up to `prefix_tokens` tokens of earlier prompts keep their keys and values, so that a later
    prompt that starts the same way does not compute them again.
    """

    def __init__(self, backend: Backend, *, prefix_tokens: int = 4096) -> None:
        self.backend = backend
        self._prefix_tokens = prefix_tokens
        self._lock = threading.Lock()
        self._made_slots: KVCacheManager | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        return self.backend.tokenizer.vocabulary

    def __call__(self, prompt: Prompts, output_type: Any = None, **options: Any) -> Any:
        """The value of `output_type` that the model gives after `prompt`; a list for a batch."""
        from formcast.api import Generator

        return Generator(self, output_type)(prompt, **options)

    def session(self, prompt: Prompt = "") -> Session:
        """A text that grows call by call, and keeps its key-value cache in between."""
        from formcast.api import Session

        return Session(self, prompt)

    def clear_cache(self) -> None:
        """Forgets the prefixes kept from earlier calls."""
        self._slots.clear()

    def __repr__(self) -> str:
        backend = self.backend
        return (
            f"<Model on {backend.device}: vocabulary of {len(self.vocabulary):,} tokens, "
            f"context of {backend.context_length:,}>"
        )

    # What the loop keeps for each model. It is the layer below this one, loaded on first use.

    @cached_property
    def _lexicon(self) -> TokenIndex:
        from formcast.engine.token_index import TokenIndex

        return TokenIndex(self.backend.tokenizer)

    @property
    def _slots(self) -> KVCacheManager:
        from formcast.engine.cache import KVCacheManager

        with self._lock:
            if self._made_slots is None:
                self._made_slots = KVCacheManager(self.backend, self._prefix_tokens)
            return self._made_slots
