"""The intermediate representation. Every front end builds these nodes for the kernel.

A node stands for a set of byte strings; plain `bytes` stand for themselves. Nodes compare by
identity and may be shared freely: a shared node is loaded once. The kernel drops whatever can
never finish, so a front end may leave empty alternatives in.

A node is *regular* if no `Token`, `Capture`, `Members` or recursive `Rule` lies below it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar, dataclass_transform

Ranges: TypeAlias = tuple[tuple[int, int], ...]
"""Inclusive ranges of code points, ascending and disjoint."""

_T = TypeVar("_T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def _node(cls: type[_T]) -> type[_T]:
    """Frozen for the type checker only: a frozen instance takes three times as long to make."""
    return dataclass(slots=True, eq=False)(cls)


@_node
class Chars:
    """One code point out of `ranges`, in UTF-8. Surrogates never match."""

    ranges: Ranges


@_node
class Concat:
    parts: tuple[Node, ...]


@_node
class Choice:
    options: tuple[Node, ...]


@_node
class Repeat:
    """`body`, from `min` to `max` times. Counts stay numbers; they are never unrolled."""

    body: Node
    min: int = 0
    max: int | None = None


@_node
class Intersection:
    """The texts that all the regular `parts` match."""

    parts: tuple[Node, ...]


@_node
class Difference:
    """The texts of `body` that `excluded` does not match. Both are regular."""

    body: Node
    excluded: Node


@_node
class Multiple:
    """Any bytes whose ASCII digits, read as one decimal number, are a multiple of `modulus`.

    Other bytes are skipped, so intersect this with the number's syntax. `modulus` is below 2**32.
    """

    modulus: int


@_node
class Automaton:
    """A finite automaton, deterministic or not, that starts in state 0.

    `edges[state]` holds (label, next state) pairs. A label is regular and never matches "".
    """

    edges: tuple[tuple[tuple[Node, int], ...], ...]
    accepting: tuple[int, ...]


@_node
class Terminal:
    """A regular `body`, matched by one lazily built automaton and not by the parser.

    The language is that of `body`; only speed changes. The tokens that fit a terminal are worked
    out once for all grammars, so the best terminals are those that many grammars share: a string,
    a number, a run of white space. A `Terminal` object that is kept is also read only once.
    """

    body: Node
    program: object = field(default=None, init=False, repr=False)
    """The kernel's copy of `body`, which the kernel stores here on first use."""
    single_use: bool = field(default=False, init=False, repr=False)
    """Marks a terminal made for one prompt, such as a quote. Its tables are cached separately."""


@dataclass(slots=True, eq=False)
class Rule:
    """A name for `body`, which is set afterwards so that it may contain the rule itself.

    Left recursion, empty rules and ambiguity are all allowed. A rule is never changed once it is
    part of a `Grammar`.
    """

    name: str
    body: Node = field(default=Choice(()), repr=False)


@_node
class Token:
    """A special token, by its text or its id.

    An ordinary token of the vocabulary stands for its bytes. One that the vocabulary lacks is an
    error, or matches nothing if it is not `required`. `Grammar.matches` takes the token's text.
    """

    token: str | int
    required: bool = True


@_node
class Capture:
    """`body`, whose matched text is reported as a `Span` called `name`, unless it is empty.

    At most `max_tokens` tokens may overlap it. The matcher reserves one token for each byte that
    the body still needs, so a cap works best on a body that can end almost anywhere, like free
    text.
    """

    name: str
    body: Node
    max_tokens: int | None = None


@_node
class Members:
    """From `min` to `max` members, none of them twice: an object's keys, or unique items.

    The text is empty, or `opening member (separator member)*`. A member is either

    - one of `listed`, each at most once, with those whose indices are in `required` present; or
    - `key value` for a pair in `free`, where the key's text differs from every earlier key's.

    Keys never match "", hold no `Token` or `Capture`, and are disjoint from one another and from
    the listed members.
    """

    listed: tuple[Node, ...] = ()
    required: tuple[int, ...] = ()
    free: tuple[tuple[Node, Node], ...] = ()
    opening: Node = b""
    separator: Node = b""
    min: int = 0
    max: int | None = None
    ordered: bool | Literal["required"] = True
    """Whether listed members keep their order, and come before all free ones. With "required",
    the required members keep their order, and any other may come before, between or after them."""
    json_keys: bool = False
    """Whether keys are JSON values, which compare as values: `1` is `1.0`, and neither escapes,
    white space nor the order of an object's members matter. Their numbers have no exponent."""
    open_ended: bool = False
    """A hint for speed: any unfinished key can be extended by any run of letters."""


Node: TypeAlias = (
    bytes
    | Chars
    | Concat
    | Choice
    | Repeat
    | Intersection
    | Difference
    | Multiple
    | Automaton
    | Terminal
    | Rule
    | Token
    | Capture
    | Members
)

NOTHING = Choice(())
"""Matches no text at all; `b""` matches the empty text."""

ANY_CHAR = Chars(((0, 0x10FFFF),))
ANY_TEXT = Repeat(ANY_CHAR)
