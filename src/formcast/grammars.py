"""Every way to build a `Grammar`. Combine them with `+`, `|`, `optional` and `repeat`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from formcast.outputs import json_schema
from formcast.replies.markers import token
from formcast.replies.reasoning import reasoning
from formcast.syntax.choice import choice
from formcast.syntax.regex import regex
from formcast.syntax.text import text
from formcast.tools import tools

if TYPE_CHECKING:
    from formcast.outputs.lark import lark
    from formcast.syntax.gbnf import gbnf
    from formcast.syntax.ready import any_json, arithmetic, sql_select

__all__ = [
    "any_json",
    "arithmetic",
    "choice",
    "gbnf",
    "json_schema",
    "lark",
    "reasoning",
    "regex",
    "sql_select",
    "text",
    "token",
    "tools",
]

# Loaded on first use, so that a schema or a regex does not wait for the grammar readers.
_HOMES = {
    "any_json": "syntax.ready",
    "arithmetic": "syntax.ready",
    "gbnf": "syntax.gbnf",
    "lark": "outputs.lark",
    "sql_select": "syntax.ready",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'formcast.grammars' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"formcast.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
