"""`Matcher`: tracks one sequence's state in a grammar, and says which tokens may come next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from formcast import _kernel
from formcast.errors import OptionError
from formcast.ir import Grammar, Span
from formcast.masks.vocabulary import Vocabulary

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Matcher(_kernel.Matcher):
    """Follows one sequence of tokens through a grammar.

    With `max_tokens`, only tokens that leave room to finish are allowed; the end token is not
    counted. Raises `BudgetError` if there is no room from the start, and `GrammarError` if the
    vocabulary can spell no valid text.

    The per-token methods are inherited from the kernel, so they run no Python code; `_kernel.pyi`
    describes them. Use a matcher from one thread at a time.
    """

    __slots__ = ()

    def __init__(
        self, grammar: Grammar, vocabulary: Vocabulary, max_tokens: int | None = None
    ) -> None:
        if not isinstance(grammar, Grammar) or not isinstance(vocabulary, Vocabulary):
            raise OptionError(
                "Matcher takes a Grammar (see formcast.grammars) and a Vocabulary, not "
                f"{type(grammar).__name__} and {type(vocabulary).__name__}"
            )
        super().__init__(grammar._program, vocabulary._cache, max_tokens)

    def copy(self) -> Matcher:
        """An independent matcher in the same state. Copying takes constant time."""
        twin = Matcher.__new__(Matcher)
        _kernel.Matcher.__init__(twin, self)
        return twin

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Matcher:
        return self.copy()

    def spans(self) -> list[Span]:
        """What the grammar's captures have matched so far. Only new tokens are scanned."""
        return [Span(name, data.decode(errors="ignore")) for name, data in self._spans()]


def fill_masks(
    matchers: Sequence[Matcher | None], words: WriteableBuffer, *, threads: int | None = None
) -> None:
    """Fills row i of a two-dimensional int32 buffer for `matchers[i]`, without the GIL.

    A row whose matcher is `None` allows every token. By default the number of threads follows
    the size of the batch.
    """
    _kernel.fill_masks(matchers, words, threads or 0)
