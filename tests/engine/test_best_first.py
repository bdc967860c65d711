"""A greedy choice is the likeliest of its `probabilities`."""

import math
import random

import numpy as np
import pytest

from formcast import generate, models
from tests.scripted import chat, watched


@pytest.fixture
def misleading(bytewise):
    """Starts with "a" more often than with "b", but seldom goes on to "ax"."""
    shares = {"\n": {"a": 0.6, "b": 0.4}, "a": {"x": 0.1, "q": 0.9}, "b": {"y": 1.0}}

    def next_logits(tokens):
        logits = np.full(len(bytewise), -30, np.float32)
        for text, share in shares.get(bytewise.decode(tokens[-1:]), {}).items():
            logits[bytewise.encode(text)] = math.log(share)
        return logits

    return models.from_function(next_logits, bytewise)


def test_the_likeliest_whole_option_beats_the_likeliest_first_token(misleading):
    choose = generate.choice(misleading, ["ax", "by"], temperature=0)
    assert (
        choose("Q\n") == misleading.session("Q\n").generate(choose.grammar, temperature=0) == "by"
    )
    assert "".join(map(str, choose.stream("Q\n"))) == "by"
    completion = choose.run("Q\n", top_logprobs=1)
    assert math.exp(completion.logprob) == pytest.approx(0.4)
    assert completion.tokens[0].top[0].bytes == b"a"


@pytest.mark.parametrize("limits", [{}, {"cheap_rewind": False}, {"max_slots": 1}])
@pytest.mark.parametrize("seed", range(8))
def test_it_agrees_with_the_probabilities(toy, seed, limits):
    dice = random.Random(seed)
    options = ["".join(dice.choices("abc", k=dice.randint(1, 4))) for _ in range(12)]
    model = watched(toy, prefix_tokens=0, **limits)
    choose = generate.choice(model, options)
    prompts = [f"Case {n}" + dice.choice([":", ": ", "\n"]) for n in range(4)]
    expected = [max(shares, key=shares.get) for shares in choose.probabilities(prompts)]
    assert choose(prompts, temperature=0) == expected
    assert not model.backend.lengths


def test_a_real_model_agrees_too_and_reads_fewer_tokens(smol):
    choose = generate.choice(smol, ["billing", "shipping", "technical support", "account"])
    prompt = chat("Which team handles this ticket? App crashes when I open the camera")
    shares = choose.probabilities(prompt)
    completion = choose.run(prompt, temperature=0)
    assert completion.value == max(shares, key=shares.get)
    assert completion.usage.forward_passes <= 3


def test_an_option_that_the_budget_cannot_hold_gives_way(misleading):
    completion = generate.choice(misleading, ["z", "by"]).run(
        "Q\n", temperature=0, max_tokens=1, on_limit="close"
    )
    assert (completion.value, completion.finish_reason) == ("z", "closed")


def test_a_bias_steers_a_greedy_choice(misleading, bytewise):
    ban = {bytewise.encode("b")[0]: -100}
    assert generate.choice(misleading, ["ax", "by"])("Q\n", temperature=0, logit_bias=ban) == "ax"
