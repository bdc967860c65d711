"""Defaults for a grammar that comes without options: from `generate.cfg`, a file or a request."""

import re

MAX_IGNORED = 32
"""Caps a run of `%ignore`d text, since a model can get stuck writing white space."""

_GBNF_RULE = re.compile(r"^[^\S\n]*[\w-]+\s*::=", re.MULTILINE)


def is_gbnf(source: str) -> bool:
    """Whether `source` is GBNF and not Lark."""
    return _GBNF_RULE.search(source) is not None
