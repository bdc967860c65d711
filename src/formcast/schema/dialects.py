"""The drafts of JSON Schema, and which keywords each one has."""

from functools import lru_cache
from typing import NamedTuple

QUOTE = "x-quote"
"""Our own keyword, in every draft: strings are quotes of the text that the model reads."""

NUMBER_KEYWORDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
STRING_KEYWORDS = frozenset({"minLength", "maxLength", "pattern", "format"})
ARRAY_KEYWORDS = frozenset(
    {"items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"}
    | {"contains", "minContains", "maxContains"}
)
OBJECT_KEYWORDS = frozenset(
    {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
    | {"minProperties", "maxProperties"}
)
TYPED_KEYWORDS = (
    NUMBER_KEYWORDS | STRING_KEYWORDS | ARRAY_KEYWORDS | OBJECT_KEYWORDS | {"type", "nullable"}
)
REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
DEPENDENCIES = frozenset({"dependencies", "dependentRequired", "dependentSchemas"})
UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})
KEYWORDS = (
    TYPED_KEYWORDS
    | REFERENCES
    | DEPENDENCIES
    | UNEVALUATED
    | {"enum", "const", "allOf", "anyOf", "oneOf", "not", "if", QUOTE}
)
"""The keywords that constrain a value. Others are annotations, or serve one of these."""

BESIDE_REF = (KEYWORDS - {"$ref"}) | {"$id", "id"}
"""An object with a `$ref` and none of these keywords is just an alias of its target."""


class Dialect(NamedTuple):
    draft: int
    """4, 6, 7, 2019 or 2020."""
    keywords: frozenset[str]
    id_keyword: str = "$id"


UNDECLARED = Dialect(2020, KEYWORDS)
"""Without `$schema`: 2020-12, with the older spellings and OpenAPI's `nullable` as well."""

_2020 = KEYWORDS - {"nullable", "$recursiveRef"}
_2019 = KEYWORDS - {"nullable", "$dynamicRef", "prefixItems"}
_7 = _2019 - UNEVALUATED
_7 -= {"$recursiveRef", "dependentRequired", "dependentSchemas", "minContains", "maxContains"}
_6 = _7 - {"if"}
_4 = _6 - {"const", "contains", "propertyNames"}

_DECLARED = {
    "json-schema.org/draft-04/schema": Dialect(4, _4, "id"),
    "json-schema.org/draft-06/schema": Dialect(6, _6),
    "json-schema.org/draft-07/schema": Dialect(7, _7),
    "json-schema.org/draft/2019-09/schema": Dialect(2019, _2019),
    "json-schema.org/draft/2020-12/schema": Dialect(2020, _2020),
}


def dialect_of(schema: object, default: Dialect) -> Dialect:
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    return (_named(uri) or default) if isinstance(uri, str) else default


@lru_cache(maxsize=32)
def _named(uri: str) -> Dialect | None:
    return _DECLARED.get(uri.partition("://")[2].rstrip("#"))


def is_too_old(schema: object) -> bool:
    """Whether the schema declares a draft before 4, whose keywords would pass for annotations."""
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    return isinstance(uri, str) and uri.partition("json-schema.org/draft-0")[2][:1] in tuple("0123")
