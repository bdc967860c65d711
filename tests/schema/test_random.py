"""Random schemas, judged by `jsonschema` in both directions."""

import random

import pytest

from formcast import GrammarError
from formcast.schema import compile_schema
from tests.schema import random_schemas
from tests.schema.oracle import dump, exact, judge, walk


def check(seed):
    """Returns whether the schema compiled with nothing left out."""
    rng = random.Random(seed)
    schema = random_schemas.schema(rng, rng.randint(1, 3))
    is_valid = judge(schema)
    texts = [dump(random_schemas.value(rng)) for _ in range(40)]
    refusal = None
    try:
        grammar = exact(schema)
    except GrammarError as error:
        refusal = str(error)
    if refusal is not None:
        assert "unsatisfiable" in refusal, (schema, refusal)
        assert "cannot be generated" in refusal or not any(map(is_valid, texts)), schema
        return False
    for text in texts:
        if grammar.matches(text):
            assert is_valid(text), (schema, text)
        else:
            assert grammar.notes or not is_valid(text), (schema, text)
    for walked in (grammar, compile_schema(schema, whitespace="compact")):
        for _ in range(4):
            text = walk(walked, rng)
            assert text is None or is_valid(text), (schema, text)
    return not grammar.notes


@pytest.mark.parametrize("start", range(0, 1200, 100))
def test_walks_are_valid_and_valid_values_are_accepted(start):
    whole = sum(check(seed) for seed in range(start, start + 100))
    assert whole >= 40
