import re
from typing import Literal, Union

import pytest
from pydantic import Field, create_model

from formcast import grammars
from formcast.cli.type_identity import definition, fingerprint
from formcast.outputs import grammar_for

KINDS = {
    "literal": lambda options: Literal[*options],
    "field": lambda options: create_model("M", default=(Literal[*options], ...)),
    "union": lambda options: create_model("M", x=(Union[*(Literal[o] for o in options)], ...)),
    "fields": lambda options: create_model("M", **dict.fromkeys(options, (int, ...))),
    "schema": lambda options: {"properties": {"title": {"enum": options}}},
    "pattern": lambda options: re.compile("|".join(options)),
    "grammar": lambda options: grammars.choice(options) + "!",
    "grammar field": lambda options: create_model("M", x=(grammars.choice(options), ...)),
    "subschema": lambda options: {"items": grammars.choice(options)},
    "reasoning": lambda options: grammars.reasoning({"enum": options}),
}


def defined(output_type):
    grammar = grammar_for(output_type)
    return definition(output_type, grammar) or fingerprint(grammar.root)


@pytest.mark.parametrize("kind", KINDS)
def test_the_options_count_but_their_order_does_not(kind):
    first, reordered, other = (
        defined(KINDS[kind](options.split()))
        for options in ("bill ship other", "other ship bill", "bill ship refund")
    )
    assert first == reordered != other


def test_defaults_and_descriptions_do_not_count():
    def model(now):
        return create_model("M", seen=(str, Field(now, description=now, examples=[now])))

    assert defined(model("10:00")) == defined(model("10:01"))


@pytest.mark.parametrize(
    ("output_type", "released"),
    [
        (int, '{"type": "integer"}'),
        (str, '{"type": "string"}'),
        (bool, ["false", "true"]),
        (Literal["a"] | None, ["a", "null"]),
        (set[float], '{"items": {"type": "number"}, "type": "array", "uniqueItems": true}'),
    ],
)
def test_a_type_counts_as_it_did_in_the_first_release(output_type, released):
    assert definition(output_type, grammar_for(output_type) or grammars.text()) == released
