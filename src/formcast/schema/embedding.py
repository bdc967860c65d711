"""A `Grammar` as a subschema: the strings that match it.

The grammar is over the string's characters, and the output holds their JSON spelling. So its nodes
are copied with each character respelled: the regex `a"b?` becomes `a\\"b?`. Each character has one
spelling, so intersections and differences keep their meaning.
"""

import re
from dataclasses import is_dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, cast

from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.ir.flat import arguments, children
from formcast.ir.nodes import NOTHING, Capture, Chars, Members, Node, Terminal, Token
from formcast.ir.placeholders import Placeholder
from formcast.schema.patterns import ANY_CONTENT, Language
from formcast.schema.spelling import quoted, spell
from formcast.schema.terms import Place, pointer

_ESCAPED = re.compile(rb'[\x00-\x1f"\\]')


def language_of(grammar: Grammar, place: Place) -> Language:
    try:
        return _language(grammar)
    except GrammarError as error:
        raise GrammarError(
            f"{pointer(place)}: a grammar with {error} cannot stand within a JSON string. Give the "
            "field a type or a schema of its own."
        ) from None


@lru_cache(maxsize=128)
def _language(grammar: Grammar) -> Language:
    root, nodes = _respelled(grammar.root)
    caveat = "; ".join(map(str, grammar.notes))
    if not _is_regular(nodes):
        return Language("grammar", Grammar(root), ANY_CONTENT, caveat, regular=False)
    strict = Grammar(Terminal(root))
    return Language("grammar", strict, ANY_CONTENT if caveat else strict, caveat)


def _respelled(root: Node) -> tuple[Node, list[Any]]:
    """The root of the JSON-escaped copy, and all the nodes that were copied."""
    copies: dict[object, Any] = {}
    originals: list[object] = []

    def converted(value: Any) -> Any:
        match value:
            case bytes():
                return _ESCAPED.sub(lambda found: quoted(found[0].decode())[1:-1], value)
            case tuple():
                return tuple(map(converted, value))
            case Chars(ranges):
                return spell(ranges)
            case Capture(_, body):
                return converted(body)
            case Token(required=False):
                return NOTHING
            case Token():
                raise GrammarError("a special token")
            case Placeholder():
                raise GrammarError("a quote")
            case Members(json_keys=True):
                raise GrammarError("uniqueItems")
        if is_dataclass(value) and value not in copies:
            copies[value] = cast(Any, type(value))(**arguments(value))
            originals.append(value)
        return copies.get(value, value)

    new_root = converted(root)
    for node in originals:
        for name, value in arguments(node).items():
            setattr(copies[node], name, converted(value))
    return new_root, list(copies.values())


def _is_regular(nodes: list[Any]) -> bool:
    try:
        TopologicalSorter({node: children(node) for node in nodes}).prepare()
    except CycleError:
        return False
    return not any(isinstance(node, Members) for node in nodes)
