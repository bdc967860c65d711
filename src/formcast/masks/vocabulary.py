"""`Vocabulary`: a tokenizer's tokens as raw bytes, and the tables that all its matchers share."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from operator import index
from typing import Any

from formcast import _kernel, limits
from formcast.errors import OptionError


class Vocabulary:
    """The bytes of each token, by id. Build one for a model and share it, across threads too.

    Tokens in `eos_ids` end the output. Those in `special_ids` are never allowed as text, only
    where a grammar names them. An empty token is never allowed. The tables are held to about
    `cache_bytes`.
    """

    def __init__(
        self,
        tokens: Iterable[bytes],
        eos_ids: Iterable[int] = (),
        special_ids: Iterable[int] = (),
        *,
        cache_bytes: int = limits.CACHE_BYTES,
    ) -> None:
        if not isinstance(tokens, Iterable):
            raise OptionError(f"tokens is {tokens!r:.60}: give a list of bytes, one for each id")
        self.tokens = tuple(tokens)
        self.eos_ids = self._checked("eos_ids", eos_ids)
        self.special_ids = self._checked("special_ids", special_ids)
        if not isinstance(cache_bytes, int) or not 1 << 20 <= cache_bytes < 1 << 62:
            raise OptionError(f"cache_bytes={cache_bytes!r}: give an int of at least 2**20")
        self.cache_bytes = cache_bytes
        self._cache = _kernel.GrammarCache(
            self.tokens, self.eos_ids, self.special_ids, cache_bytes, limits.FUEL
        )

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, *, eos_ids: Iterable[int] | None = None) -> Vocabulary:
        """The vocabulary of a Hugging Face or tiktoken tokenizer; `eos_ids` replaces its own."""
        from formcast.masks.tokenizers import read_tokenizer

        tokens, own_eos_ids, special_ids = read_tokenizer(tokenizer)
        return cls(tokens, own_eos_ids if eos_ids is None else eos_ids, special_ids)

    @property
    def mask_words(self) -> int:
        """How many int32 words a mask needs."""
        return (len(self.tokens) + 31) // 32

    @property
    def cached_bytes(self) -> int:
        """The size of the tables now, with older ones that live matchers still hold."""
        return self._cache.cached_bytes

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} tokens, eos_ids={list(self.eos_ids)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        build = partial(type(self), cache_bytes=self.cache_bytes)
        return build, (self.tokens, self.eos_ids, self.special_ids)

    def _checked(self, name: str, ids: Iterable[int]) -> tuple[int, ...]:
        try:
            unique = tuple(dict.fromkeys(map(index, ids)))
        except TypeError:
            raise OptionError(f"{name} is {ids!r}: give a list of ids") from None
        for token in unique:
            if not 0 <= token < len(self.tokens):
                raise OptionError(f"{name} holds {token}: give ids below {len(self.tokens)}")
        return unique
