"""The intermediate representation that every output type compiles to, and `Grammar`."""

from formcast.ir.grammar import Grammar, Note, Probe
from formcast.ir.reader import CallDelta, Delta, Reader, Span, StreamReader

__all__ = ["CallDelta", "Delta", "Grammar", "Note", "Probe", "Reader", "Span", "StreamReader"]
