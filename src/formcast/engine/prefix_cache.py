"""Prefix caching: which finished texts are kept, and which cached text serves a new one best."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from formcast.engine.tokens import TokenPrompt

MOST_PREFIXES = 1024

PASS_COST = 16
"""A pass of its own costs about as much as this many more tokens in another pass."""

_Key = TypeVar("_Key", bound=Hashable)


class _Kept(NamedTuple):
    text: TokenPrompt
    size: int
    prompt_tokens: int
    caller: object


class PrefixCache(Generic[_Key]):
    """The texts kept between requests, up to `capacity` tokens, the least recently used first."""

    def __init__(self, capacity: int, max_rows: int | None) -> None:
        self.capacity = capacity
        # A model that cannot rewind has a state for each slot, however short its text. Its
        # `max_rows` is how many of those the memory holds, and half are left for running rows.
        self._most_states = min(max((max_rows or MOST_PREFIXES) // 2, 1), MOST_PREFIXES // 4)
        self._kept: dict[_Key, _Kept] = {}
        self._tokens = 0

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)

    def add(
        self, key: _Key, text: TokenPrompt, prompt_tokens: int, caller: object, rewinds: bool
    ) -> list[_Key]:
        """Keeps `text`, and gives the keys of those that it pushes out."""
        new = _Kept(text, len(text), prompt_tokens, caller)
        dropped = [old for old, kept in self._kept.items() if _supersedes(new, kept, rewinds)]
        for old in dropped:
            self.remove(old)
        self._kept[key] = new
        self._tokens += new.size
        most = MOST_PREFIXES if rewinds else self._most_states
        while self._tokens > self.capacity or len(self._kept) > most:
            dropped.append(oldest := next(iter(self._kept)))
            self.remove(oldest)
        return dropped

    def touch(self, key: _Key) -> None:
        if key in self._kept:
            self._kept[key] = self._kept.pop(key)

    def remove(self, key: _Key) -> None:
        if key in self._kept:
            self._tokens -= self._kept.pop(key).size


def _supersedes(new: _Kept, old: _Kept, rewinds: bool) -> bool:
    """Whether `new` covers so much of `old` that `old` can be dropped.

    As a rule, `new` must start with the whole prompt of `old`. If both come from one call, three
    quarters of it are enough, or a batch with one long instruction would fill the cache with it.
    """
    if not rewinds:
        needed = len(old.text.tokens)
        if needed != len(new.text.tokens):
            return False
    else:
        needed = min(old.prompt_tokens, len(old.text.tokens))
        if new.caller == old.caller:
            needed -= needed // 4
    return (
        _may_share(new.text, old.text, needed) and new.text.shared_with(old.text, needed) == needed
    )


def longest_prefix(
    text: TokenPrompt, cached: Iterable[tuple[_Key, TokenPrompt]], rewinds: bool
) -> tuple[_Key | None, int, int]:
    """The best cached text to fork from, the tokens that it gives, and the longest match of all.

    The last token of `text` is never among them, since its logits are wanted. Unless the model
    `rewinds`, a cached text serves only whole. One look at a token rules out nearly every text
    that is no better than the best so far, so a thousand of them need no index.
    """
    best, best_length, longest = None, 0, 0
    for key, other in cached:
        needed = (
            best_length + (best is not None) if rewinds else min(longest + 1, len(other.tokens))
        )
        if _may_share(text, other, needed):
            length = text.shared_with(other, len(text.tokens) - 1)
            longest = max(longest, length)
            if (rewinds or length == len(other.tokens)) and (best is None or length > best_length):
                best, best_length = key, length
    return best, best_length, longest


def _may_share(one: TokenPrompt, other: TokenPrompt, length: int) -> bool:
    """False where the two plainly have less than `length` tokens in common."""
    last = slice(max(length - 1, 0), length)
    enough = length <= len(other.tokens)
    return enough and one.tokens[last] == other.tokens[last] and one.source == other.source


def best_cut(held: int, shared: Sequence[int], whole: int) -> int:
    """How many tokens a leader should compute before the others fork from it; 0 for no gain.

    The leader has `held` tokens cached, and `shared` has each other's common prefix with it. If
    one shares the `whole` prompt, as another sample does, a fork always pays.
    """
    lengths = sorted((length for length in shared if length > held), reverse=True)
    savings = (((length - held) * count, length) for count, length in enumerate(lengths, 1))
    saved, cut = max(savings, default=(0, 0))
    if saved >= PASS_COST:
        return cut
    return whole if whole in lengths else 0
