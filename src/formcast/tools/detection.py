"""Infers a model's style of tool call from calls that its chat template has written.

The template is given calls with sentinel names, keys and values, such as `xtoola(xkeya="xvaluea")`.
If the arguments come out as JSON, the text around them is the whole style. Otherwise, calls with
zero, one and two arguments, and with a value of each type, show the text around keys and values.

A style is accepted only if its grammar matches a richer call as the template writes it, and its
parser gives the same arguments back. Named styles are tried first.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from formcast.errors import FormcastError
from formcast.ir import Grammar
from formcast.replies.frames import Frame
from formcast.replies.markers import marker
from formcast.tools import tools
from formcast.tools.calls import restyled
from formcast.tools.keyed_arguments import Delimiters, KeyedArguments
from formcast.tools.notations import Kind, Notation
from formcast.tools.styles import HARMONY, STYLES, Style
from formcast.tools.template_style import ID, NAME, NUMBER, TemplateStyle

TOOL_NAMES, KEYS, CALL_ID = ("xtoola", "xtoolb", "xtoolc"), ("xkeya", "xkeyb"), "xcallid0"
_VALUE, _OTHER_VALUE, _INNER_KEY = "xvaluea", "xvalueb", "xinner"
ARGUMENTS = {KEYS[0]: _VALUE}
_SAMPLES: list[tuple[Kind, Any, str]] = [
    ("string", _VALUE, _VALUE),
    ("number", 7391, "7391"),
    ("boolean", True, "[Tt]rue"),
    ("null", None, "null|None"),
    ("array", [_VALUE], rf"\[(?P<quote>\S+){_VALUE}(?P=quote)\]"),
    ("object", {_INNER_KEY: 7391}, rf"""\{{(?P<quote>['"]?){_INNER_KEY}(?P=quote): ?7391\}}"""),
    # A template may wrap a string that holds markup, as in CDATA.
    ("string", "x<&\nvalue", "x<&\nvalue"),
]
"""A value of each JSON type, and a regex for the ways in which a template may write it."""

_CHECK = {"xa": "São 1", "xb": -2.5, "xc": False, "xd": ["x y", 3], "xe": {"xf": "z"}, "xg": "12"}
_CHECKS: list[list[dict[str, Any]]] = [[_CHECK], [_CHECK, {}, {"xa": "a"}]]
"""The arguments of one call, and of three."""


class UnknownStyle(Exception):
    """The template writes calls in a way that fits no pattern known here."""


@dataclass(frozen=True, slots=True)
class StyleDetector:
    written: Callable[..., str]
    """Given each call's arguments, the text that the model would write to call `TOOL_NAMES`."""
    common_prefix: Callable[..., str]
    before_end: Callable[[str], str]
    """A text up to the first token that ends a turn."""

    def detect(self, parallel: bool) -> Style | None:
        texts = [(self.written(*calls), calls) for calls in _CHECKS[: 1 + parallel]]
        styles = self._styles(parallel)
        return next((s for s in styles if all(_round_trips(s, *text) for text in texts)), None)

    def _styles(self, parallel: bool) -> Iterator[Style]:
        yield from dict.fromkeys([*STYLES.values(), HARMONY])
        if repr(ARGUMENTS) in self.written(ARGUMENTS):
            return
        pattern = rf'\{{\s*"{KEYS[0]}": ?"{_VALUE}"\s*\}}'
        keyed = None
        if not re.search(pattern, self.written(ARGUMENTS)):
            keyed = self._keyed()
            form = keyed.forms[0]
            quote = "" if form.is_raw else "['\"]"
            lead, after = re.escape(keyed.opening + KEYS[0] + form.before), re.escape(form.after)
            pattern = f"{lead}{quote}{_VALUE}{quote}{after}"
        first, last = self._around(pattern, [ARGUMENTS])
        later = None
        if parallel:
            _, later, again, _ = self._around(pattern, [ARGUMENTS] * 3)
            if later != again:
                first, later, last = (
                    re.sub(r"\b\d\b", NUMBER, text) for text in (first, later, last)
                )
        # Reject a style whose opening holds an end-of-turn token: generation would stop there.
        if NAME in first and self.before_end(first) == first:
            yield TemplateStyle(first, later, last, keyed)

    def _around(self, arguments: str, calls: list[dict[str, str]]) -> list[str]:
        """The texts around the calls' arguments, with slot characters for their names and ids."""
        text = re.sub("|".join(TOOL_NAMES), NAME, self.written(*calls))
        pieces = re.split(arguments, re.sub(f"{CALL_ID}[0-9]", ID, text))
        if len(pieces) != len(calls) + 1:
            raise UnknownStyle
        return pieces

    def _keyed(self) -> KeyedArguments:
        head, between, tail = _groups(
            f"(.*){KEYS[0]}.*{_VALUE}(.*){KEYS[1]}.*{_OTHER_VALUE}(.*)",
            self.written({KEYS[0]: _VALUE, KEYS[1]: _OTHER_VALUE}),
        )
        closing = self.common_prefix(between, tail)
        separator, tail = between.removeprefix(closing), re.escape(tail.removeprefix(closing))
        forms, quotes = [], {}
        for kind, value, pattern in _SAMPLES:
            text = self.written({KEYS[0]: value})
            whole = f"(?s).*{KEYS[0]}(?P<before>.*)(?:{pattern})(?P<after>.*){tail}"
            if found := re.fullmatch(whole, text):
                forms.append(Delimiters(kind, found["before"], found["after"]))
                quotes[kind] = found.groupdict().get("quote", "")
            elif kind == "null":
                forms.append(forms[-1]._replace(kind=kind))
            elif kind != "string" or not forms:
                raise UnknownStyle
        string, number = forms[:2]
        if string.after in ("'", '"') and string.before == number.before + string.after:
            # Python's call: a string is a literal like any other value.
            forms = [number._replace(kind="string"), *(f for f in forms if f.kind != "string")]
            quotes["array"] = "'"
        elif not string.after:
            raise UnknownStyle
        opening = head.removeprefix(self.common_prefix(head, self.written({})))
        notation = Notation(quotes["array"], quotes["object"])
        return KeyedArguments(opening, separator, tuple(dict.fromkeys(forms)), notation)


def _groups(pattern: str, text: str) -> tuple[str, ...]:
    if (found := re.fullmatch(pattern, text, re.DOTALL)) is None:
        raise UnknownStyle
    return found.groups()


def _round_trips(style: Style, text: str, calls: list[dict[str, Any]]) -> bool:
    """Whether `text` is valid in `style`, and gives these arguments."""
    try:
        grammar = restyled(_check_grammar(), style, Frame(), marker, "")
        if not (grammar.matches(text) or grammar.matches(text.lstrip())):
            return False
    except FormcastError:
        return False
    made = [
        {"name": name, "arguments": given} for name, given in zip(TOOL_NAMES, calls, strict=False)
    ]
    return bool(grammar.reader.stream().feed(text, last=True).partial == made)


@cache
def _check_grammar() -> Grammar:
    kinds = {str: "string", float: "number", bool: "boolean", list: "array", dict: "object"}
    properties = {key: {"type": kinds[type(value)]} for key, value in _CHECK.items()}
    specs = [{"name": name, "parameters": {"properties": properties}} for name in TOOL_NAMES]
    return tools(specs, choice="required")
