r"""A style of tool call inferred from a chat template: the text around each call's arguments.

    <calls><call>weather<sep>{"city": "Oslo"}</call><call>time<sep>{}</call></calls>
    first                                    later                   last

`first` and `later` have a slot where the tool's name goes, and any of the three may have slots for
an id or a running number, which the model fills as it likes.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from formcast.ir.nodes import Capture, Choice, Concat, Node, Repeat
from formcast.replies.markers import PADDING, TAG, Marker
from formcast.tools.keyed_arguments import KeyedArguments
from formcast.tools.notations import regex_node
from formcast.tools.styles import NAME_CHARACTER, Arguments

NAME, ID, NUMBER = "\ue000", "\ue001", "\ue002"
"""The slots are private-use characters, which no template writes."""

_SLOT = re.compile(f"([{NAME}{ID}{NUMBER}])")
_FILLINGS = {ID: "[A-Za-z0-9_-]{1,40}", NUMBER: "[0-9]{1,4}"}


@dataclass(frozen=True, slots=True)
class TemplateStyle:
    first: str
    later: str | None
    """`None` if the template writes one call at most."""
    last: str
    keyed: KeyedArguments | None = None

    @property
    def trigger(self) -> str:
        opening = _SLOT.split(self.first)[0].strip()
        if tag := TAG.match(opening):
            return tag[0]
        return "" if opening[:1] in "[{" else opening

    @property
    def head(self) -> str:
        return "|".join(_regex(piece) for piece in (self.first, self.later) if piece)

    def bare_openings(self, names: Iterable[str]) -> tuple[str, ...]:
        opening = re.split(f"[{ID}{NUMBER}]", self.first.lstrip())[0]
        if self.trigger:
            return ()
        return ("{",) if opening[:1] == "{" else tuple(opening.replace(NAME, n) for n in names)

    def calls(self, tools: Arguments, most: int | None, marker: Marker) -> Node:
        parts = [_call(self.first, tools, marker)]
        if self.later is not None and most != 1:
            parts.append(Repeat(_call(self.later, tools, marker)))
        return Concat((*parts, _piece(self.last.rstrip(), marker), PADDING))


def _call(piece: str, tools: Arguments, marker: Marker) -> Node:
    before, _, after = piece.partition(NAME)
    options = (
        Concat(
            (
                Capture("name", name.encode()),
                _filled(after.replace(NAME, name), marker),
                Capture("arguments", arguments),
            )
        )
        for name, arguments in tools.items()
    )
    return Concat((_piece(before, marker), Choice(tuple(options))))


def _piece(text: str, marker: Marker) -> Node:
    """Text that follows arguments or starts the calls, where models vary the white space."""
    return Concat((PADDING, _filled(text.lstrip(), marker)))


def _filled(text: str, marker: Marker) -> Node:
    slots = {ID: Capture("id", regex_node(_FILLINGS[ID])), NUMBER: regex_node(_FILLINGS[NUMBER])}
    return Concat(tuple(slots.get(part) or marker(part) for part in _SLOT.split(text)))


def _regex(piece: str) -> str:
    slots = {NAME: f"({NAME_CHARACTER}+)", **_FILLINGS}
    pattern = "".join(slots.get(part) or re.escape(part) for part in _SLOT.split(piece.lstrip()))
    # In a stream, a name is complete only once another character has followed it.
    return f"{pattern}(?!{NAME_CHARACTER}|\\Z)" if piece.endswith(NAME) else pattern
