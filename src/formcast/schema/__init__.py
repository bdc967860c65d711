"""Compiles JSON Schema, drafts 4 to 2020-12, to grammar nodes.

There are three steps. `keywords` parses a schema into *terms*, which are Boolean formulas.
`algebra` brings a term to its *normal form*, a union of `shapes`. `lower` turns each shape into
nodes:

    schema   {"type": "integer", "not": {"minimum": 5}}
    term     Atom(integer) and Not(Atom(number >= 5, or any other type))
    shapes   Number(integer=True, high=5, not included)

Anything that narrows a schema happens in the last step, since narrowing under a negation would
widen the whole. Subschemas with nothing to combine skip the algebra (see `plain`).
"""

from formcast.schema.compiler import compile_schema

__all__ = ["compile_schema"]
