"""How a grammar is taken where it comes with no settings: by a shorthand, a file or a request."""

import re

MAX_IGNORED = 32
"""Lark ignores any amount of white space, and a model may never tire of it."""

_GBNF_RULE = re.compile(r"^[^\S\n]*[\w-]+\s*::=", re.MULTILINE)


def is_gbnf(source: str) -> bool:
    """Whether `source` is GBNF and not Lark."""
    return _GBNF_RULE.search(source) is not None
