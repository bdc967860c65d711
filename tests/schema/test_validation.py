"""The checker of finished values, judged by `jsonschema`."""

import random
from contextlib import suppress

import pytest

from formcast import GrammarError
from formcast.schema.validation import Validator
from tests.schema import random_schemas
from tests.schema.oracle import dump, exact, judge


def test_it_agrees_with_jsonschema_on_random_schemas_and_values():
    verdicts = []
    for seed in range(500):
        rng = random.Random(seed)
        schema = random_schemas.schema(rng, rng.randint(1, 3))
        with suppress(GrammarError):
            exact(schema)
            validator, is_valid = Validator(schema), judge(schema)
            for value in (random_schemas.value(rng) for _ in range(30)):
                verdicts.append(is_valid(dump(value)))
                assert (not validator.faults(value)) == verdicts[-1], (schema, value)
    assert min(verdicts.count(True), verdicts.count(False)) > 2000


@pytest.mark.parametrize(
    ("schema", "value", "fault"),
    [
        ({"multipleOf": 0.01}, 0.005, "the value must be a multiple of 0.01, not 0.005"),
        ({"exclusiveMaximum": 3}, 3, "the value must be below 3, not 3"),
        ({"items": {"enum": ["a", None]}}, [1], '/0 must be "a" or null, not 1'),
        ({"uniqueItems": True}, [1, True, 1.0], "/2 repeats 1.0, and no two items may be equal"),
        ({"pattern": "^a"}, "b", 'the value is "b", which does not fit its pattern ^a'),
        ({"format": "date"}, "2025-02-29", "does not fit its format 'date'"),
        ({"properties": {"a/b": {"maxLength": 1}}}, {"a/b": "🙂🙂"}, "/a~1b must have at most 1"),
        ({"not": {"const": 1}}, 1, 'the value is ruled out by "not" {"const": 1}'),
        ({"contains": {"const": 1}}, [], 'at least 1 items that fit "contains" {"const": 1}'),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, 'the value lacks the key "b"'),
        ({"anyOf": [{"type": "null"}, {"minItems": 1}]}, [], "must have at least 1 items, not 0"),
    ],
)
def test_a_fault_says_where_and_why(schema, value, fault):
    [found] = Validator(schema).faults(value)
    assert fault in str(found)


@pytest.mark.parametrize(
    ("schema", "value"),
    [({"format": "date-time"}, "2025-01-01t10:00:00z"), ({"type": "integer"}, 3.0)],
)
def test_a_value_that_validators_disagree_on_passes_neither_way(schema, value):
    for either in schema, {"not": schema}, {"oneOf": [schema, {}]}:
        assert Validator(either).faults(value)


def test_nested_alternatives_take_no_exponential_time():
    level = {"oneOf": [{"items": {"$ref": "#"}, "minItems": 1}, {"maxItems": 0}]}
    value = []
    for _ in range(40):
        value = [value]
    assert not Validator(level).faults(value)
