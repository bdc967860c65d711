"""Sets of strings that `pattern`, `format` and `x-quote` name."""

from dataclasses import dataclass
from functools import lru_cache

from formcast.errors import GrammarError, LimitError
from formcast.ir import Grammar
from formcast.ir.nodes import Intersection, Repeat, Terminal
from formcast.ir.placeholders import placeholder
from formcast.schema.dialects import QUOTE
from formcast.schema.spelling import CHARACTER, quoted, spell
from formcast.schema.terms import Place, pointer
from formcast.schema.work import KERNEL_CALL, SchemaMeter, emptiness_of
from formcast.syntax.search import DialectPattern, search_language
from formcast.syntax.source import Cost


@dataclass(frozen=True, slots=True, eq=False)
class Language:
    """A set of strings, bounded from below and above. Both grammars omit the quotation marks."""

    name: str
    strict: Grammar
    """Strings that every validator takes to be in the set."""
    loose: Grammar
    """Strings that at least one validator might take to be in the set."""
    caveat: str = ""
    """What `strict` leaves out, if a user should be told."""
    regular: bool = True
    """If not, `strict` can be combined with no other constraint."""

    @property
    def exact(self) -> bool:
        return self.strict is self.loose

    def must_hold(self, text: str) -> bool:
        return self is not QUOTES and self.strict.matches(quoted(text)[1:-1].decode())

    def may_hold(self, text: str) -> bool:
        return self.loose.matches(quoted(text)[1:-1].decode())


JSON_QUOTE = placeholder("quote in JSON", Repeat(CHARACTER, 1))
"""A span of the text that the model reads, with JSON's escapes."""

ANY_CONTENT = Grammar(Terminal(Repeat(CHARACTER)))

QUOTES = Language(QUOTE, Grammar(JSON_QUOTE), ANY_CONTENT)
"""To a validator the keyword is an annotation, so any string may pass for a quote."""


def searching(pattern: str) -> Grammar:
    """The strings in which the pattern finds a match."""
    return Grammar(Terminal(search_language(pattern, spell)[0]))


def pattern_at(pattern: str | DialectPattern, place: Place, work: SchemaMeter) -> Language:
    work.spend(KERNEL_CALL + len(pattern))
    try:
        language, cost = _pattern(pattern)
    except (GrammarError, LimitError) as error:
        raise type(error)(f"{pointer(place)}: {error}") from None
    # Charge for cached patterns too, so that hitting the limit never depends on earlier schemas.
    work.spend_once(pattern, cost.own // 2)
    for table, steps in cost.tables:
        work.spend_once(("table", table), steps // 2)
    return language


def are_disjoint(a: Language, b: Language, work: SchemaMeter) -> bool:
    disjoint, steps = _disjointness(a, b)
    work.spend_once((a, b), steps)
    return disjoint


@lru_cache(maxsize=4096)
def _disjointness(a: Language, b: Language) -> tuple[bool, int]:
    return emptiness_of(Intersection((a.loose.root, b.loose.root)))


@lru_cache(maxsize=512)
def _pattern(pattern: str | DialectPattern) -> tuple[Language, Cost]:
    node, cost = search_language(pattern, spell)
    grammar = Grammar(Terminal(node))
    return Language("pattern", grammar, grammar), cost
