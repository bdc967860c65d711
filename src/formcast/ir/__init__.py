"""The one intermediate form, and its combinators."""

from formcast.ir.grammar import Grammar, Note, Probe
from formcast.ir.reader import Reader, Span

__all__ = ["Grammar", "Note", "Probe", "Reader", "Span"]
