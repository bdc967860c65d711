"""Follows a reply as it arrives. Unlike text from under the masks, it may be anything."""

import re

from formcast.ir import Delta, StreamReader
from formcast.outputs.partial_json import PartialJson
from formcast.remote.constraints import WRAPPER_KEY

_FENCE = r"\s*(?:```\w*\s+)?"
_VALUE_START = r'(?=[\[{"\w-])'
_OPENINGS = {
    False: re.compile(_FENCE + _VALUE_START),
    True: re.compile(rf'{_FENCE}\{{\s*"{WRAPPER_KEY}"\s*:\s*{_VALUE_START}'),
}


class SilentFollower(StreamReader):
    """Shows nothing, for a reply whose text is known only once it is whole."""

    def feed(self, text: str, *, last: bool = False) -> Delta:
        return Delta()


class JsonFollower(StreamReader):
    """Shows the JSON value, without a code fence or a wrapper around it."""

    def __init__(self, is_wrapped: bool) -> None:
        self._opening = _OPENINGS[is_wrapped]
        self._head: str | None = ""
        """What has come before the value; `None` once that has begun."""
        self._json = PartialJson()
        self._is_broken = False

    def feed(self, text: str, *, last: bool = False) -> Delta:
        if self._head is not None:
            self._head += text
            if (opening := self._opening.match(self._head)) is None:
                return Delta()
            text, self._head = self._head[opening.end() :], None
        if self._is_broken or self._json.done:
            return Delta()
        try:
            text = text.removesuffix(self._json.feed(text))
        except ValueError:
            # The check at the end says what is wrong.
            self._is_broken = True
            return Delta()
        return Delta(text, text, snapshot=self._json.snapshot())
