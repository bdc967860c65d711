"""A model's style of tool call, read off its chat template.

The template is given calls with telltale names, keys and values. Where the arguments come out as
JSON, the text around them is the whole style. Otherwise prober with no, one and two arguments, and
with a value of each kind, show the text around keys and values (see `KeyedArguments`).

A style counts only if it then accepts a richer call as the template writes it, and reads the same
arguments back. A named style that passes this check is preferred.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from formcast.chat.encoder import FOLLOWING
from formcast.chat.messages import Message, call_entry, short_id
from formcast.chat.probing.prober import KEYS, TOOL_NAMES, TOOLS, Prober
from formcast.chat.probing.reasoning_format import ReasoningMarkers, after_prompt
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

_VALUE, _OTHER_VALUE, _INNER_KEY = "xvaluea", "xvalueb", "xinner"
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
"""A value of each kind, and a regex for it as a template may write it."""

_CHECK = {"xa": "São 1", "xb": -2.5, "xc": False, "xd": ["x y", 3], "xe": {"xf": "z"}, "xg": "12"}
_CHECKS: list[list[dict[str, Any]]] = [[_CHECK], [_CHECK, {}, {"xa": "a"}]]
"""The arguments of one call, and of three."""


@dataclass(frozen=True, slots=True)
class CallHistory:
    """How a template takes earlier calls."""

    as_text: bool = False
    """Whether arguments are JSON text, and not a dict."""
    no_content: str | None = ""
    """The content of a message that has only calls."""
    ids: Literal["any", "short", "named"] = "short"
    """Any id will do, or only nine letters and digits, or only one that names the tool."""

    def id(self, given: str, name: str, number: int) -> str:
        if self.ids == "named":
            return f"functions.{name}:{number}"
        is_short = re.fullmatch("[A-Za-z0-9]{9}", given)
        return given if self.ids == "any" or is_short else short_id(given)

    def entry(self, id: str, name: str, arguments: Any) -> dict[str, Any]:
        written = json.dumps(arguments, ensure_ascii=False) if self.as_text else arguments
        return call_entry(id, name, written)


@dataclass(frozen=True, slots=True)
class CallFormat:
    history: CallHistory
    parallel: bool
    """Whether a message may hold more than one call."""
    style: Style | None
    """`None` if the template writes calls in a way that could not be read."""
    example: str


def detect_calls(prober: Prober, reasoning: ReasoningMarkers | None) -> CallFormat | None:
    """`None` if the template writes no calls."""
    ways = [CallHistory(), CallHistory(no_content=None), CallHistory(ids="named")]
    ways += [replace(way, as_text=True) for way in ways]
    unread = None
    for reader in (_CallProber(prober, reasoning, way) for way in ways):
        if TOOL_NAMES[0] in reader.turn({KEYS[0]: _VALUE}):
            if (found := reader.format()).style is not None:
                return found
            unread = unread or found
            if not reader.prints_dict():
                break
    return unread


class _Unreadable(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _CallProber:
    prober: Prober
    reasoning: ReasoningMarkers | None
    history: CallHistory

    def turn(self, *calls: Mapping[str, Any], id: str | None = None) -> str:
        """A reply that calls each trial tool in turn, with these arguments."""
        entries = [
            self.history.entry(id or self._id(number), TOOL_NAMES[number], arguments)
            for number, arguments in enumerate(calls)
        ]
        reply: Message = {"role": "assistant", "content": self.history.no_content}
        return self.prober.turn({**reply, "tool_calls": entries}, tools=TOOLS)

    def prints_dict(self) -> bool:
        """Whether the template, which was given a dict, expected text."""
        return repr({KEYS[0]: _VALUE}) in self.turn({KEYS[0]: _VALUE})

    def format(self) -> CallFormat:
        history, parallel = self.history, TOOL_NAMES[1] in self.turn({}, {})
        if history.ids == "short" and self.turn({}, id="call_1"):
            history = replace(history, ids="any")
        try:
            texts = [(self._written(*calls), calls) for calls in _CHECKS[: 1 + parallel]]
            styles = self._styles(parallel)
            style = next((s for s in styles if all(_reads(s, *text) for text in texts)), None)
            example = self._written({"parameter": "value"}).replace(TOOL_NAMES[0], "tool_name")
        except _Unreadable:
            style, example = None, ""
        return CallFormat(history, parallel, style, example.strip())

    def _id(self, number: int) -> str:
        return self.history.id(f"xcallid0{number}", TOOL_NAMES[number], number)

    def _written(self, *calls: Mapping[str, Any]) -> str:
        """What the model would write for the calls, up to the token that ends its turn."""
        text = after_prompt(self.prober, self.turn(*calls), self.reasoning, TOOLS) or ""
        start = text.rfind(TOOL_NAMES[len(calls) - 1])
        text = text[:start] + self.prober.before_end(text[start:])
        if start < 0 or FOLLOWING in text:
            raise _Unreadable
        return text.rstrip()

    def _styles(self, parallel: bool) -> Iterator[Style]:
        yield from dict.fromkeys([*STYLES.values(), HARMONY])
        if self.prints_dict():
            return
        arguments = {KEYS[0]: _VALUE}
        pattern = rf'\{{\s*"{KEYS[0]}": ?"{_VALUE}"\s*\}}'
        keyed = None
        if not re.search(pattern, self._written(arguments)):
            keyed = self._keyed()
            form = keyed.forms[0]
            quote = "" if form.is_raw else "['\"]"
            lead, after = re.escape(keyed.opening + KEYS[0] + form.before), re.escape(form.after)
            pattern = f"{lead}{quote}{_VALUE}{quote}{after}"
        first, last = self._around(pattern, [arguments])
        later = None
        if parallel:
            _, later, again, _ = self._around(pattern, [arguments] * 3)
            if later != again:
                first, later, last = (
                    re.sub(r"\b\d\b", NUMBER, text) for text in (first, later, last)
                )
        # An output would end at a token that ends a turn, before any call had begun.
        if NAME in first and self.prober.before_end(first) == first:
            yield TemplateStyle(first, later, last, keyed)

    def _around(self, arguments: str, calls: list[dict[str, str]]) -> list[str]:
        """The texts around the calls' arguments, with slots for their names and ids."""
        text = re.sub("|".join(TOOL_NAMES), NAME, self._written(*calls))
        pieces = re.split(arguments, re.sub("xcallid0[0-9]", ID, text))
        if len(pieces) != len(calls) + 1:
            raise _Unreadable
        return pieces

    def _keyed(self) -> KeyedArguments:
        shared = self.prober.common_prefix
        head, between, tail = _parts(
            f"(.*){KEYS[0]}.*{_VALUE}(.*){KEYS[1]}.*{_OTHER_VALUE}(.*)",
            self._written({KEYS[0]: _VALUE, KEYS[1]: _OTHER_VALUE}),
        )
        closing = shared(between, tail)
        separator, tail = between.removeprefix(closing), re.escape(tail.removeprefix(closing))
        forms, quotes = [], {}
        for kind, value, pattern in _SAMPLES:
            text = self._written({KEYS[0]: value})
            whole = f"(?s).*{KEYS[0]}(?P<before>.*)(?:{pattern})(?P<after>.*){tail}"
            if found := re.fullmatch(whole, text):
                forms.append(Delimiters(kind, found["before"], found["after"]))
                quotes[kind] = found.groupdict().get("quote", "")
            elif kind == "null":
                forms.append(forms[-1]._replace(kind=kind))
            elif kind != "string" or not forms:
                raise _Unreadable
        string, number = forms[:2]
        if string.after in ("'", '"') and string.before == number.before + string.after:
            # Python's call: a string is a literal like any other value.
            forms = [number._replace(kind="string"), *(f for f in forms if f.kind != "string")]
            quotes["array"] = "'"
        elif not string.after:
            raise _Unreadable
        opening = head.removeprefix(shared(head, self._written({})))
        notation = Notation(quotes["array"], quotes["object"])
        return KeyedArguments(opening, separator, tuple(dict.fromkeys(forms)), notation)


def _parts(pattern: str, text: str) -> tuple[str, ...]:
    if (found := re.fullmatch(pattern, text, re.DOTALL)) is None:
        raise _Unreadable
    return found.groups()


def _reads(style: Style, text: str, calls: list[dict[str, Any]]) -> bool:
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
