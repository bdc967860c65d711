"""The native kernel. Its source is in `kernel/`."""

from collections.abc import Sequence
from typing import SupportsIndex, overload

from _typeshed import WriteableBuffer

from formcast.ir.nodes import Node

class Program:
    """A grammar's nodes, copied out of Python. Compares by structure."""

    def __init__(self, root: object, max_nodes: int) -> None: ...
    @property
    def plainly_matches(self) -> bool:
        """True only if some text matches. Unlike `Recognizer.is_empty`, it takes no work."""

class GrammarCache:
    """A vocabulary's token trie, and its tables."""

    def __init__(
        self,
        tokens: Sequence[bytes],
        eos_ids: Sequence[int],
        special_ids: Sequence[int],
        cache_bytes: int,
        fuel: int,
    ) -> None: ...
    @property
    def cached_bytes(self) -> int: ...

class Recognizer:
    """Answers questions on plain bytes, with no vocabulary."""

    def __init__(self, cache_bytes: int, fuel: int) -> None: ...
    def is_empty(self, program: Program) -> bool: ...
    def matches(self, program: Program, text: bytes) -> bool: ...
    def probe(self, program: Program, text: bytes) -> tuple[int, bool, bytes, bytes] | None: ...

class PlainLowering:
    """Lowers the plain subschemas of a JSON Schema: see `formcast.schema.plain`."""

    def __init__(self, parts: object) -> None: ...
    def lower(
        self, lowering: object, value: object, place: object, scope: object, depth: int
    ) -> Node | None: ...

class Matcher:
    @overload
    def __init__(self, program: Program, cache: GrammarCache, max_tokens: int | None) -> None: ...
    @overload
    def __init__(self, other: Matcher) -> None: ...
    def fill_mask(self, words: WriteableBuffer) -> None:
        """Writes the allowed tokens: token t is bit t % 32 of int32 word t // 32.

        Words past the vocabulary are cleared. Once finished, only end tokens are allowed.
        """

    def fill_grammar_mask(self, words: WriteableBuffer) -> None:
        """As `fill_mask`, as if there were no `max_tokens`."""

    def fill_draft_masks(self, drafts: Sequence[int], words: WriteableBuffer) -> int:
        """Fills row i with the mask after `drafts[:i]`, and stays where it is.

        Returns how many drafts are allowed in turn. `words` has `len(drafts) + 1` rows; those
        after a rejected draft repeat the last mask.
        """

    def accept(self, token: SupportsIndex) -> None:
        """Moves past `token`, or raises `TokenRejected` and stays as it was."""

    def allows(self, token: SupportsIndex) -> bool:
        """Whether `accept` would take `token`."""

    def rollback(self, n: int = 1) -> None:
        """Takes back the last `n` tokens."""

    def forced_bytes(self) -> bytes:
        """The bytes that every valid continuation starts with, up to 4,096 of them."""

    @property
    def can_end(self) -> bool:
        """Whether the text so far is valid."""

    @property
    def must_end(self) -> bool:
        """Whether the text so far is valid and the grammar allows nothing more."""

    @property
    def finished(self) -> bool:
        """Whether an end token has been accepted."""

    @property
    def closing(self) -> bool:
        """Whether `max_tokens` now forbids a token that the grammar allows."""

    def _spans(self) -> list[tuple[str, bytes]]: ...

def fill_masks(
    matchers: Sequence[Matcher | None], words: WriteableBuffer, threads: int
) -> None: ...
