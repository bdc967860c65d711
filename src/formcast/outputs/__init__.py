"""Output types: a schema or Python type becomes a grammar, and a finished text becomes a value.

`output_type` decides what kind of type it was given. `python/` handles Python types, and is
imported only when the first one arrives, so that plain schemas never pay for importing pydantic.
"""

from formcast.outputs.json_schemas import json_schema
from formcast.outputs.output_type import grammar_for

__all__ = ["grammar_for", "json_schema"]
