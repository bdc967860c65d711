"""JSON Schema, drafts 4 to 2020-12, to the intermediate form.

A schema is read into terms (`keywords`, `references`), the terms are brought to a normal form
(`algebra`), and only that is lowered (`lower`). Whatever narrows a schema happens in the last step,
since narrowing under a negation would widen the whole. Subschemas with nothing to combine take a
shorter way to the same nodes (`plain`).
"""

from formcast.schema.compiler import compile_schema

__all__ = ["compile_schema"]
