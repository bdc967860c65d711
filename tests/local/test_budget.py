import json
import math
import warnings
from typing import Literal

import jsonschema
import pytest
import torch

from formcast import BudgetError, BudgetWarning, Generator, generate, grammars, models
from tests.scripted import PERSON, constant, noisy, scripted

NUMBERS = {"type": "array", "items": {"type": "integer"}, "minItems": 1}


@pytest.mark.parametrize("wish", [" ", "1", ",", "\n", "a"])
@pytest.mark.parametrize("schema", [PERSON, NUMBERS, {"type": "string"}])
def test_a_model_with_one_wish_still_gives_a_valid_value(gpt2_tokenizer, wish, schema):
    generator = Generator(constant(gpt2_tokenizer, {wish: 20}), schema)
    completion = generator.run("x", max_tokens=30, on_limit="close", seed=0)
    jsonschema.validate(json.loads(completion.text), schema)
    assert len(completion.token_ids) <= 30


@pytest.mark.parametrize("logit", [-math.inf, -3e38, 3e38])
@pytest.mark.parametrize(
    "options",
    [{"temperature": 0}, {"top_p": 0.5, "repetition_penalty": 1e20}, {"beams": 2}, {"top_k": 3}],
)
def test_output_is_valid_however_the_model_rules_it_out(bytewise, logit, options):
    logits = torch.full((len(bytewise),), logit)
    logits[bytewise.pad_token_id] = 0
    model = models.from_function(lambda _: logits, bytewise)
    completion = Generator(model, PERSON).run("x", max_tokens=70, on_limit="close", **options)
    jsonschema.validate(completion.value, PERSON)


@pytest.mark.parametrize("seed", range(6))
def test_closed_means_that_the_budget_changed_the_result(toy, seed):
    generator = Generator(toy, grammars.regex(r"([a-c]{1,3},)+[0-9]?"), seed=seed)
    free = generator.run("x")
    assert free.finish_reason == "complete"
    for budget in range(2, len(free.token_ids) + 2):
        bounded = generator.run("x", max_tokens=budget, on_limit="close")
        assert generator.grammar.matches(bounded.text)
        assert len(bounded.token_ids) <= budget
        assert bounded.finish_reason == ("complete" if bounded.text == free.text else "closed")
        assert (bounded.text == free.text) == (budget >= len(free.token_ids))


def test_only_a_bare_value_warns_and_at_the_callers_line(bytewise):
    generator = generate.regex(
        constant(bytewise, {"a": 9}), r"a+\.", max_tokens=4, on_limit="close"
    )
    with pytest.warns(BudgetWarning) as caught:
        assert generator("x") == "aaa."
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert generator.run("x").finish_reason == "closed"


@pytest.mark.parametrize("output_type", [None, grammars.regex(r"a+\."), grammars.regex("a+")])
def test_raise_holds_the_partial_text(bytewise, output_type):
    with pytest.raises(BudgetError) as caught:
        constant(bytewise, {"a": 9})("x", output_type, max_tokens=4, on_limit="raise")
    assert caught.value.text == "aaaa"


def test_the_end_token_is_not_counted(bytewise):
    generator = generate.regex(scripted(bytewise, "xaaaa"), "a+", max_tokens=4)
    for on_limit in ("close", "raise"):
        completion = generator.run("x", on_limit=on_limit)
        assert (completion.text, completion.finish_reason) == ("aaaa", "complete")


def test_the_context_window_bounds_every_budget(bytewise):
    model = noisy(bytewise, context_length=12)
    for max_tokens in (None, 100):
        completion = generate.regex(model, "[a-z]+!").run(
            "ab", max_tokens=max_tokens, min_tokens=50, on_limit="close"
        )
        assert len(completion.text) <= 10
        free = generate.text(model, max_tokens).run("ab", min_tokens=50)
        assert (len(free.token_ids), free.finish_reason) == (10, "length")


LIST = "x[100, 200, 300, 400, 500]"
CALLS = {
    "call": lambda model, **options: model("x", list[int], **options),
    "batch": lambda model, **options: Generator(model, list[int]).run(["x"], **options)[0].value,
    "stream": lambda model, **options: list(model.stream("x", list[int], **options)),
    "session": lambda model, **options: model.session("x").generate(list[int], **options),
    "shorthand": lambda model, **options: generate.json(model, list[int], **options)("x"),
    "beams": lambda model, **options: model("x", list[int], beams=3, retries=2, **options),
}


@pytest.mark.parametrize("call", CALLS)
def test_by_default_a_list_is_never_shortened(bytewise, call):
    with pytest.raises(BudgetError, match=r'Raise max_tokens.*on_limit="close"') as caught:
        CALLS[call](scripted(bytewise, LIST), max_tokens=14)
    assert caught.value.text == LIST[1:15]
    with pytest.raises(BudgetError, match="context ends"):
        CALLS[call](scripted(bytewise, LIST, context_length=15))


def test_a_resumed_output_is_not_closed_at_the_end_of_the_context(bytewise):
    session = scripted(bytewise, LIST, context_length=15).session("x")
    session.run(list[int], max_tokens=4, on_limit="pause")
    with pytest.raises(BudgetError, match="context ends"):
        session.resume()
    assert session.resume(on_limit="close").finish_reason == "closed"


def test_a_shorter_option_does_not_pass_for_the_likeliest(bytewise):
    def next_logits(tokens):
        """Starts with "a" rather than "w", but is then unsure of "ab", and sure of "wwww"."""
        logits = torch.zeros(len(bytewise))
        logits[bytewise.encode("w")] = 20 if len(tokens) == 1 or tokens[1] == w else 0
        logits[bytewise.encode("a")] = 21 if len(tokens) == 1 else 0
        return logits

    [w] = bytewise.encode("w")
    choice = Generator(models.from_function(next_logits, bytewise), Literal["ab", "wwww"])
    assert choice("\n", temperature=0) == "wwww"
    with pytest.raises(BudgetError):
        choice("\n", temperature=0, max_tokens=3)
    closed = choice.run("\n", temperature=0, max_tokens=3, on_limit="close")
    assert (closed.value, closed.finish_reason) == ("ab", "closed")


@pytest.mark.parametrize("output_type", [None, str])
def test_by_default_free_text_just_ends(bytewise, output_type):
    completion = Generator(scripted(bytewise, LIST), output_type).run("x", max_tokens=4)
    assert (completion.value, completion.finish_reason) == ("[100", "length")
