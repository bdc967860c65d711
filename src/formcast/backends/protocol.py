"""What the engine needs from a model: a tokenizer, and slots of key-value cache to extend."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import NDArray

    from formcast.masks import Vocabulary

Message: TypeAlias = Mapping[str, Any]
Slot: TypeAlias = int
"""Names one sequence of tokens whose keys and values the back end holds."""


@dataclass(frozen=True, slots=True, eq=False)
class Media:
    """An image in a prompt, which stands for the `length` tokens from place `start` on."""

    start: int
    length: int
    digest: bytes
    """Tells it from other images, whose placeholder tokens are the same."""
    data: Any
    """Whatever the back end made of the image."""


@dataclass(frozen=True, slots=True)
class Extension:
    """Append `tokens` to `slot`, and give the logits after each of the last `logits` of them."""

    slot: Slot
    tokens: Sequence[int]
    logits: int = 1
    media: Sequence[Media] = ()
    """The images among `tokens`, each whole. Their places count from the slot's first token."""


class Tokenizer(Protocol):
    # At run time, a property here would keep a subclass from setting the attribute.
    if TYPE_CHECKING:

        @property
        def vocabulary(self) -> Vocabulary:
            """One entry for each of the model's logits. Those that are no token are empty."""

        @property
        def has_chat_template(self) -> bool: ...

        @property
        def strips_leading_space(self) -> bool:
            """Whether a text's first token carries a space that is no part of the text."""

    def encode_prompt(self, text: str) -> list[int]:
        """A raw prompt, with the start token if the model has one. Never empty."""

    def encode_chat(
        self, messages: Sequence[Message], tools: list[dict[str, Any]] | None = None
    ) -> list[int]:
        """Messages through the chat template. Control tokens spelled in them stay text."""

    def encode_text(self, text: str) -> list[int]:
        """Text that continues other text: no control token, and no space put in front."""


class Backend(Protocol):
    """A model as slots of tokens. The engine makes one call at a time, from any thread.

    `Capabilities` lists the further members that a back end may have.
    """

    if TYPE_CHECKING:

        @property
        def tokenizer(self) -> Tokenizer: ...

        @property
        def device(self) -> str | torch.device:
            """Where `extend` leaves its logits."""

        @property
        def context_length(self) -> int:
            """The most tokens that one slot can hold."""

        @property
        def max_slots(self) -> int | None:
            """The most slots that may be open at once, if there is a limit."""

        @property
        def max_cached_tokens(self) -> int | None:
            """The most tokens that all slots together can hold, if there is a limit."""

        @property
        def cheap_rewind(self) -> bool:
            """Whether `truncate` and a partial `fork` cost no forward pass. Drafts need that."""

        @property
        def decoder_start(self) -> Sequence[int] | None:
            """For an encoder-decoder model, the tokens that its output starts with, else `None`."""

    def open(self, source: Sequence[int] | None = None) -> Slot:
        """An empty slot. `source` is the prompt of an encoder-decoder model."""

    def fork(self, slot: Slot, length: int) -> Slot:
        """A new slot that holds the first `length` tokens of `slot`."""

    def truncate(self, slot: Slot, length: int) -> None:
        """Forgets all but the first `length` tokens of `slot`."""

    def drop(self, slot: Slot) -> None:
        """Frees `slot`. Its forks are not affected."""

    def extend(
        self, extensions: Sequence[Extension], ids: NDArray[np.intp] | None = None
    ) -> torch.Tensor | NDArray[np.float32]:
        """Runs the model once, each slot by its own number of tokens.

        Returns float32 logits, a row for each position asked for, in order. There is a column
        for each token of the vocabulary, or for each of `ids` if they are given.
        No slot comes twice. An extension may be of any length, and may ask for no logits.
        """


class HiddenStatesBackend(Backend, Protocol):
    def hidden_states(
        self, extensions: Sequence[Extension], depths: Sequence[float]
    ) -> NDArray[np.float32]:
        """As `extend`, but gives each position's hidden states, as (position, layer, width).

        A depth names the output of layer `max(1, round(depth * layers))`, counted from 1. Each
        layer comes once, in the order of `depths`. A back end that has only its last gives that.

        The new tokens need only go as deep as was asked. Until they are truncated away, their
        slot is extended only by this method, with the same depths, and no fork includes them.
        """


@dataclass(frozen=True, slots=True)
class Capabilities:
    """A back end's optional members. One that is absent or `None` has its default here."""

    max_rows: int | None = None
    """The most rows that are worth running together."""
    step_tokens: int = 512
    """The most tokens of prompts that are worth running in one pass."""
    cache_tokens: int = 131_072
    """How many tokens the memory present can cache."""
    token_cost: float = 0.1
    """What one more token adds to a pass, as a share of a one-token pass."""
    weights_version: Callable[[], int] | None = None
    """Changes when the model has. If it has changed as a request starts, every slot is dropped."""
    hidden_states: Callable[..., NDArray[np.float32]] | None = None
    """The method of `HiddenStatesBackend`."""
    place_images: Callable[..., tuple[list[int], Sequence[Media]]] | None = None
    """Given a prompt's tokens and images, expands each placeholder, and says where each lies."""
    why_blind: str = (
        "it reads only text\n"
        "Load a vision-language model with models.transformers, or leave the image out"
    )
    """The reason to give for refusing images, if there is no `place_images`."""

    @classmethod
    def of(cls, backend: Backend) -> Self:
        found = {it.name: getattr(backend, it.name, None) for it in fields(cls)}
        return cls(**{name: value for name, value in found.items() if value is not None})
