"""A `Generator` for each common kind of output. `defaults` are options for all its calls."""

import re
from collections.abc import Iterable
from enum import Enum
from typing import Any

from formcast import grammars
from formcast.api import Generator
from formcast.api.model import AnyModel
from formcast.syntax.grammar_files import MAX_IGNORED

__all__ = ["cfg", "choice", "continuation", "json", "regex", "text"]


def text(model: AnyModel, max_tokens: int | None = None, **defaults: Any) -> Generator:
    """Free text."""
    return Generator(model, None, max_tokens=max_tokens, **defaults)


continuation = text


def choice(model: AnyModel, options: Iterable[str] | type[Enum], **defaults: Any) -> Generator:
    """One of `options`, or a member of an `Enum`. `probabilities` gives the chance of each."""
    if isinstance(options, type):
        return Generator(model, options, **defaults)
    return Generator(model, grammars.choice(options), **defaults)


def regex(model: AnyModel, pattern: str | re.Pattern[str], **defaults: Any) -> Generator:
    """A text that `pattern` matches in full."""
    return Generator(model, grammars.regex(pattern), **defaults)


def json(
    model: AnyModel, schema_or_type: Any, whitespace_pattern: str | None = None, **defaults: Any
) -> Generator:
    """A value of a JSON Schema or a Python type. `whitespace_pattern` is a regex for each gap."""
    grammar = grammars.json_schema(schema_or_type, whitespace_pattern=whitespace_pattern)
    return Generator(model, grammar, **defaults)


def cfg(model: AnyModel, lark_grammar: str, **defaults: Any) -> Generator:
    """A text of a Lark grammar, with at most 32 ignored characters in a row."""
    return Generator(model, grammars.lark(lark_grammar, max_ignored=MAX_IGNORED), **defaults)
