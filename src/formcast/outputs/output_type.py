"""`grammar_for`: picks the compiler for whatever the user gave as an output type."""

import re
from typing import Any

from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.outputs.json_schemas import json_schema
from formcast.syntax.regex import regex


def grammar_for(output_type: Any) -> Grammar | None:
    """The grammar of a `Grammar`, JSON Schema or Python type; `None` stands for free text."""
    if output_type is None or output_type is str:
        return None
    match output_type:
        case Grammar():
            return output_type
        case dict() | bool():
            return json_schema(output_type)
        case re.Pattern():
            return regex(output_type)
        case str() | bytes():
            raise GrammarError(
                f"the text {output_type[:40]!r} is not an output type: say what it is, with "
                "grammars.json_schema(...), grammars.regex(...) or grammars.lark(...)"
            )
        case list() | tuple() | set():
            raise GrammarError(
                f"a {type(output_type).__name__} of values is not an output type: for one of "
                "them write grammars.choice(...), and for many a type such as list[int]"
            )

    from formcast.outputs.python.literals import bare_grammar

    return bare_grammar(output_type) or json_schema(output_type)
