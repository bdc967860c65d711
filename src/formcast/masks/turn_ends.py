"""The tokens with which a model ends its turn, which often are not the tokenizer's `eos_token`.

They are found by rendering a short conversation. Phi's template writes an answer as
`ANSWER<|end|></s>` at the end and as `ANSWER<|end|><|user|>` elsewhere, so `<|end|>` ends a turn.
GLM's writes nothing after an answer, so the token that opens the next turn ends this one.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import takewhile
from typing import Any

_QUESTION = {"role": "user", "content": "xquestion"}
_ANSWER = {"role": "assistant", "content": "xanswer"}
_RESULT = {"role": "tool", "tool_call_id": "xcallid01", "name": "xtool", "content": "xresult"}


def turn_ends(
    render: Callable[[list[dict[str, Any]]], str], specials: Collection[str], known: Collection[str]
) -> list[str]:
    """Those of `specials` that end an answer or a call. `render` adds no generation prompt."""
    pattern = "|".join(map(re.escape, sorted(filter(str.strip, specials), key=len, reverse=True)))

    def tokens(replies: list[dict[str, Any]], after: str, before: str = "") -> list[str]:
        """The special tokens between two texts, up to the first that is known to be an end."""
        text = ""
        with suppress(Exception):  # A template can raise whatever its expressions can.
            text = render([_QUESTION, *replies])
        between = re.search(rf"{after}(.*){before}", text, re.DOTALL)
        found = re.findall(pattern, between[1]) if between and pattern else []
        return found[: next((at + 1 for at, token in enumerate(found) if token in known), None)]

    closing = tokens([_ANSWER], "xanswer")
    followed = tokens([_ANSWER, _QUESTION], "xanswer", "xquestion")
    call_closing = tokens([_calls("xfirst")], "xfirst")
    if not closing:
        call_followed = tokens([_calls("xfirst"), _RESULT], "xfirst", "xresult")
        return followed[:1] + call_followed[len(call_closing) :][:1]
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(closing, followed, strict=False))
    between_calls = tokens([_calls("xfirst", "xsecond")], "xfirst", "xsecond")
    call_ends = [token for token in call_closing[-1:] if token not in between_calls]
    return ([token for token, _ in pairs] or closing)[-1:] + call_ends


def _calls(*values: str) -> dict[str, Any]:
    functions = ({"name": "xtool", "arguments": {"xkey": value}} for value in values)
    calls = [{"id": "xcallid01", "type": "function", "function": one} for one in functions]
    return {"role": "assistant", "content": "", "tool_calls": calls}
