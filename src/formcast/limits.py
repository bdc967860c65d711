"""The limits on size, nesting and work. Past any of them comes a `LimitError`."""

from typing import Final

MAX_SOURCE_BYTES: Final = 8 << 20
"""The text of one schema, regex or grammar."""

MAX_NESTING: Final = 200
"""Subschemas within subschemas, or groups within groups."""

MAX_NODES: Final = 1_000_000
"""Nodes in one grammar's intermediate form."""

MAX_COUNT: Final = 2**32 - 2
"""A count of repetitions in a regex or grammar, as in Python's `re`."""

MAX_SQL_TABLES: Final = 500
"""Tables in one `sql_select` grammar."""

SYNTAX_STEPS: Final = 1_200_000
"""Steps, of about a microsecond each, to compile one regex, Lark grammar or GBNF grammar."""

MAX_SUBSCHEMAS: Final = 60_000
"""Subschemas of one JSON Schema that say more than a type."""

MAX_ALTERNATIVES: Final = 256
"""Alternatives that the `anyOf`, `oneOf` and `if` of one subschema multiply out to."""

SCHEMA_WORK: Final = 1_000_000
"""Steps to read, combine and lower one JSON Schema."""

SCHEMA_SECONDS: Final = 1.8
"""About how long those steps take. It is not enforced: no limit depends on the machine."""

FUEL: Final = 8_000_000
"""Units of work for one call into the kernel: loading a grammar, one mask or one token."""

CACHE_BYTES: Final = 256 << 20
"""The default size of a vocabulary's tables."""

MAX_EXAMPLES: Final = 20_000
"""Examples of one task."""

MAX_EXAMPLE_TOKENS: Final = 2_000_000
"""Tokens in the texts of all of them. Learning takes about 4 kB of memory for each."""

MAX_LEARNED_FIELDS: Final = 200
"""Fields whose place in a text one task learns from its examples."""
