"""`TokenIndex`: finds tokens by their bytes, for forced tokens, drafts and token healing."""

import codecs
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from formcast.backends.protocol import Tokenizer
from formcast.chat.text import control_splitter, known
from formcast.sampling import Mask

LEFT_CONTEXT = 4
"""How many tokens before a text can sway the way it is split."""

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def has_token(mask: Mask, token: int) -> bool:
    return bool(mask[token >> 5] >> (token & 31) & 1)


class TokenIndex:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.vocabulary = tokenizer.vocabulary
        self.pieces = self.vocabulary.tokens
        self.ends = frozenset(self.vocabulary.eos_ids)
        self.specials = self.ends.union(self.vocabulary.special_ids)
        self._encode_text = tokenizer.encode_text
        self._encode_short = lru_cache(maxsize=1024)(tokenizer.encode_text)
        self._split_at_controls = control_splitter(self.vocabulary)
        self._starting: dict[bytes, Mask] = {}

    def spell(self, tokens: Iterable[int]) -> bytes:
        """The bytes of `tokens`, with special tokens spelled out."""
        return b"".join(self.pieces[token] for token in tokens)

    def find(self, piece: bytes) -> int | None:
        """The ordinary token with exactly these bytes."""
        return self._ids.get(piece)

    def longer_than(self, start: bytes) -> NDArray[np.int64]:
        """The ordinary tokens that begin with `start` and go on."""
        pieces, ids = self._sorted
        return ids[bisect_left(pieces, start + b"\0") : bisect_left(pieces, start + b"\xff" * 4)]

    def mask_of(self, tokens: Sequence[int] | NDArray[np.intp]) -> Mask:
        ids = np.asarray(tokens, np.intp)
        mask = np.zeros(self.vocabulary.mask_words, np.uint32)
        np.bitwise_or.at(mask, ids >> 5, np.uint32(1) << (ids & 31).astype(np.uint32))
        return mask.view(np.int32)

    def starting_with(self, first_bytes: bytes) -> Mask:
        """The tokens that start with one of these bytes."""
        if first_bytes not in self._starting:
            tokens = [t for t, piece in enumerate(self.pieces) if piece and piece[0] in first_bytes]
            self._starting[first_bytes] = self.mask_of(tokens)
        return self._starting[first_bytes]

    @cached_property
    def digit_mask(self) -> Mask:
        """The tokens that start with a digit of any script, or with the first bytes of one."""
        digits = {char.encode() for char in filter(str.isdecimal, map(chr, range(0x20000)))}
        starts = {digit[:size] for digit in digits for size in range(1, 4)}
        leads = {digit[0] for digit in digits}
        tokens = [
            token
            for token, piece in enumerate(self.pieces)
            if piece and piece[0] in leads
            if piece in starts or any(piece[:size] in digits for size in range(1, 5))
        ]
        return self.mask_of(tokens)

    @cached_property
    def end_mask(self) -> Mask:
        return self.mask_of(self.vocabulary.eos_ids)

    @cached_property
    def longest(self) -> int:
        """The most bytes in any token."""
        return max(map(len, self.pieces))

    def split_after(self, before: Sequence[int], data: bytes) -> list[int]:
        """The tokenizer's split of `data` after `before`, for as much of it as it can spell."""
        left = self.spell(self._last_ordinary(before)).lstrip(_CONTINUATION_BYTES)
        for lead in (left, b""):
            text = (lead + data).decode(errors="ignore")
            tokens = list(self._faithful(self._encode_short(text), lead + data))
            starts = [0, *accumulate(len(self.pieces[token]) for token in tokens)]
            if len(lead) in starts:
                return tokens[starts.index(len(lead)) :]
        return []

    def split_anyhow(self, data: bytes) -> list[int] | None:
        """Some tokens that spell `data`, longest first, if that finds any."""
        tokens = []
        while data:
            size = next((n for n in range(len(data), 0, -1) if data[:n] in self._ids), 0)
            if not size:
                return None
            tokens.append(self._ids[data[:size]])
            data = data[size:]
        return tokens

    def split_exactly(self, text: str) -> list[int] | None:
        """Tokens that spell `text`: the tokenizer's own, unless those lose or change some of it."""
        data = text.encode()
        tokens = list(self._faithful(self._encode_text(text), data))
        return tokens if self.spell(tokens) == data else self.split_anyhow(data)

    def encode_raw(self, text: str) -> list[int]:
        """Text that continues other text, and in which control tokens may be spelled."""
        tokens = []
        for control, part in self._split_at_controls(text):
            if control is not None:
                tokens.append(control)
            tokens += self._encode_known(part)
        return tokens

    def rewritten(
        self, tokens: Sequence[int], *, cut: int = 0, add: str = "", hidden: Container[int] = ()
    ) -> list[int]:
        """`tokens` less `cut` characters and any unfinished one, and then `add`.

        The last word is encoded afresh, since what is cut or added may change its split.
        `hidden` tokens stand for no characters, and go with the text around them.
        """
        start = len(tokens)
        tail: list[int] = []
        while start and len(self._whole_characters(tail)) < cut:
            start -= 1
            if tokens[start] not in hidden:
                tail.insert(0, tokens[start])
        tokens = [*tokens[:start], *tail]
        for token in reversed(self._last_ordinary(tokens[:start])):
            start -= 1
            if self.pieces[token][:1].isspace():
                break
        while 0 < start < len(tokens) and self._starts_mid_character(tokens[start]):
            start -= 1
        text = self._whole_characters(tokens[start:])
        return [*tokens[:start], *self.encode_raw(text[: len(text) - cut] + add)]

    def _encode_known(self, text: str) -> list[int]:
        tokens = self._encode_text(text)
        # The tokenizer may know a token that the model lacks. Spell the text in others, if we can.
        if max(tokens, default=0) >= len(self.pieces):
            return self.split_anyhow(text.encode()) or known(tokens, self.vocabulary)
        return tokens

    def _whole_characters(self, tokens: Sequence[int]) -> str:
        return codecs.utf_8_decode(self.spell(tokens), "replace", False)[0]

    def _starts_mid_character(self, token: int) -> bool:
        return b"\x80" <= self.pieces[token] < b"\xc0"

    def _last_ordinary(self, tokens: Sequence[int]) -> Sequence[int]:
        last = tokens[-LEFT_CONTEXT:]
        specials = [place for place, token in enumerate(last) if token in self.specials]
        return last[specials[-1] + 1 :] if specials else last

    def _faithful(self, tokens: Iterable[int], data: bytes) -> Iterator[int]:
        """`tokens` for as long as they spell `data`: a tokenizer may normalize or drop text."""
        offset = 0
        for token in tokens:
            if token in self.specials or token >= len(self.pieces):
                return
            if not self.pieces[token] or not data.startswith(self.pieces[token], offset):
                return
            offset += len(self.pieces[token])
            yield token

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        # Of two tokens with the same bytes the later wins: the earlier is a byte fallback.
        pieces = enumerate(self.pieces)
        return {piece: token for token, piece in pieces if piece and token not in self.specials}

    @cached_property
    def _sorted(self) -> tuple[list[bytes], NDArray[np.int64]]:
        pieces = sorted(self._ids)
        return pieces, np.array([self._ids[piece] for piece in pieces], dtype=np.int64)
