"""The one intermediate form, and its combinators."""

from formcast.grammar.grammar import Grammar, Note, Probe
from formcast.grammar.reader import Reader, Span

__all__ = ["Grammar", "Note", "Probe", "Reader", "Span"]
