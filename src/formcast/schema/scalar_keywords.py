"""Parses the keywords of strings and numbers into shapes, or `None` if they contradict."""

from fractions import Fraction
from math import inf

from formcast.schema import fields, scalars
from formcast.schema.formats import format_language
from formcast.schema.patterns import pattern_at
from formcast.schema.shapes import ANY_NUMBER, Number, String
from formcast.schema.terms import Subschema
from formcast.schema.work import SchemaMeter


def string(schema: Subschema, work: SchemaMeter) -> String | None:
    within = []
    if "pattern" in schema.value:
        within.append(pattern_at(fields.pattern(schema), (schema.place, "pattern"), work))
    if "format" in schema.value:
        language = format_language(fields.text(schema, "format"), schema.scope.dialect.draft)
        if language is not None:
            within.append(language)
    shortest, longest = fields.count(schema, "minLength") or 0, fields.count(schema, "maxLength")
    if longest is not None and shortest > longest:
        return None
    return String(shortest, longest, tuple(within))


def number(schema: Subschema, integer: bool) -> Number | None:
    value, low, high = schema.value, ANY_NUMBER.low, ANY_NUMBER.high
    # In draft 4 the exclusive keywords are flags on the inclusive ones.
    above, below = value.get("exclusiveMinimum", False), value.get("exclusiveMaximum", False)
    if "minimum" in value:
        low = fields.number(schema, "minimum"), above is True
    if "maximum" in value:
        high = fields.number(schema, "maximum"), below is not True
    if not isinstance(above, bool):
        low = max(low, (fields.number(schema, "exclusiveMinimum"), True))
    if not isinstance(below, bool):
        high = min(high, (fields.number(schema, "exclusiveMaximum"), False))
    step: Fraction | None = None
    if "multipleOf" in value:
        if not 0 < (size := fields.number(schema, "multipleOf")) < inf:
            raise fields.malformed((schema.place, "multipleOf"), size, "a number above 0")
        step = scalars.decimal(size)
    if low[0] > high[0] or low[0] == inf or high[0] == -inf:
        return None
    return Number(low, high, integer, step)
