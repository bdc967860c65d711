"""An independent judge of JSON texts, and random walks through a grammar's masks."""

import json
from array import array
from decimal import Decimal
from fractions import Fraction
from functools import cache

import jsonschema
import referencing
import referencing.jsonschema

from formcast import Matcher, Vocabulary
from formcast.schema import compile_schema

DRAFT4 = "http://json-schema.org/draft-04/schema#"
DRAFT7 = "http://json-schema.org/draft-07/schema#"
DRAFT2019 = "https://json-schema.org/draft/2019-09/schema"

END = 256


class _Written(float):
    """A float that remembers its digits."""

    def __init__(self, text):
        self.text = text


def _decimal_multiple_of(validator, step, value, schema):
    if validator.is_type(value, "number"):
        exact = Fraction(Decimal(getattr(value, "text", value)))
        if exact % Fraction(str(step)):
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def _without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key appears twice: {pairs}"
    return dict(pairs)


def judge(schema, resources=None):
    """A function from a JSON text to whether `jsonschema` finds it valid."""
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    kind = jsonschema.validators.extend(kind, {"multipleOf": _decimal_multiple_of})
    if isinstance(schema, dict):
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    registry = referencing.Registry().with_contents(
        (resources or {}).items(), default_specification=referencing.jsonschema.DRAFT202012
    )
    validator = kind(schema, format_checker=kind.FORMAT_CHECKER, registry=registry)
    return lambda text: validator.is_valid(
        json.loads(text, parse_float=_Written, object_pairs_hook=_without_repeats)
    )


def dump(value):
    return json.dumps(value, ensure_ascii=False)


def exact(schema, **options):
    """The grammar with the specification's own meaning."""
    defaults = {"whitespace": "any", "extra_keys": True, "key_order": "any"}
    return compile_schema(schema, **defaults | options)


def agrees(schema, *values, **options):
    """Asserts that the grammar is exact on `values`, which hold valid and invalid ones."""
    grammar, is_valid = exact(schema, **options), judge(schema, options.get("resources"))
    verdicts = {dump(value): is_valid(dump(value)) for value in values}
    assert set(verdicts.values()) == {True, False}
    assert {text: grammar.matches(text) for text in verdicts} == verdicts
    assert grammar.notes == ()


@cache
def _bytes():
    return Vocabulary(
        [bytes([b]) for b in range(256)] + [b"<end>"], eos_ids=[END], special_ids=[END]
    )


def walk(grammar, rng, *, favoured=b'abc012"', wander=40, limit=600):
    """A random text, or `None` if it did not end. Asserts that no mask is empty on the way."""
    matcher, words, text = Matcher(grammar, _bytes()), array("i", [0] * 9), bytearray()
    for step in range(limit):
        matcher.fill_mask(words)
        bits = int.from_bytes(words, "little")
        assert bits, f"a dead end after {bytes(text)!r}"
        pools = [range(END + 1)]
        if rng.random() < 0.8:
            pools.insert(0, favoured + b"[{,.-ntf")
        if rng.random() < step / wander:
            pools.insert(0, [END, *b'"]}'])
        token = rng.choice(next(filter(None, ([t for t in p if bits >> t & 1] for p in pools))))
        if token == END:
            return text.decode()
        matcher.accept(token)
        text.append(token)
    return None
