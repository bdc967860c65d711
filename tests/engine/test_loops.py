"""A typed output in a loop ends soon, and honest repeats do not."""

import json

import numpy as np
import pytest

from formcast import BudgetError, Generator, grammars, models

ROW = {"item": "blue pen", "count": 2}
PROSE = "The order came in the morning, and the driver left it at the door. " * 5


def reciting(tokenizer, prompt, answer):
    start, script = len(tokenizer.encode(prompt)), tokenizer.encode(answer)

    def next_logits(tokens):
        logits, place = np.zeros(len(tokenizer), np.float32), len(tokens) - start
        logits[script[place] if place < len(script) else tokenizer.eos_token_id] = 50
        return logits

    return models.from_function(next_logits, tokenizer, context_length=20_000)


def run(tokenizer, prompt, answer, output_type, **options):
    generator = Generator(reciting(tokenizer, prompt, answer), output_type, temperature=0)
    return generator.run([prompt], **options)[0]


@pytest.mark.parametrize(
    ("answer", "output_type", "options"),
    [
        (json.dumps([1, 2, 3] + [0] * 3000), list[int], {}),
        (json.dumps([0] * 3000), list[int], {"beams": 2}),
        (json.dumps([ROW] * 300), list[dict], {"max_tokens": 9000}),
        (json.dumps({"a": "and so it was that " * 500}), dict[str, str], {"on_limit": "close"}),
        (json.dumps([0] * 3000), {"type": "array", "minItems": 20}, {}),
        ("<think>" + "Wait. " * 2000, grammars.reasoning(int), {}),
    ],
    ids=["numbers", "beams", "rows", "a string", "past minItems", "reasoning"],
)
def test_a_loop_ends_soon_and_says_so(bytewise, answer, output_type, options):
    completion = run(bytewise, PROSE + "\n", answer, output_type, **options)
    assert isinstance(completion.error, BudgetError)
    assert "loop" in str(completion.error)
    assert completion.error.text == completion.text == answer[: len(completion.text)]
    assert len(completion.token_ids) < 1300


@pytest.mark.parametrize(
    ("prompt", "value", "schema", "options"),
    [
        ("Two hundred zeros:", [0] * 200, {}, {}),
        ("0;" * 700, [0] * 700, {}, {}),
        ("".join(f"{n} is fine\n" for n in range(300)), ["ok"] * 300, {}, {}),
        ("item,count\n" + "Blue pen,2\n" * 60, [ROW] * 60, {}, {}),
        ("".join(f"Bill {n}\n" for n in range(90)), [{"paid": False}] * 90, {}, {}),
        ("x", [0] * 700, {"minItems": 700}, {}),
        ("x", [0] * 700, {}, {"min_tokens": 2000}),
        ("x", [0] * 700, {}, {"max_tokens": 3000, "on_limit": "close"}),
    ],
    ids=["few", "copied", "one an item", "rows", "one a line", "minItems", "min_tokens", "asked"],
)
def test_repeats_that_have_a_reason_are_left_alone(bytewise, prompt, value, schema, options):
    completion = run(bytewise, prompt, json.dumps(value), {"type": "array", **schema}, **options)
    assert (completion.value, completion.finish_reason) == (value, "complete")


@pytest.mark.parametrize(
    ("answer", "output_type"),
    [
        ("ab" * 900, grammars.regex("(ab){900}")),
        ("ab" * 900, None),
        ("<think>" + "Wait. " * 200 + "</think>7", grammars.reasoning(int, max_tokens=1500)),
    ],
    ids=["forced", "free text", "capped reasoning"],
)
def test_what_has_an_end_of_its_own_runs_to_it(bytewise, answer, output_type):
    completion = run(bytewise, "x\n", answer, output_type)
    assert (completion.text, completion.error) == (answer, None)
