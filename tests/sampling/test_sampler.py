import math
from collections import Counter

import pytest
import torch

from formcast import generate
from formcast.sampling import SamplingParams
from formcast.sampling.host import weigh
from tests.scripted import constant, watched

SHARES = {"a": 0.5, "b": 0.25, "~": 0.15, "!": 0.1}


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, SHARES),
        ({"temperature": 0.5}, {token: share**2 for token, share in SHARES.items()}),
        ({"top_k": 2}, {"a": 2, "b": 1}),
        ({"top_p": 0.8}, {"a": 0.5, "b": 0.25, "~": 0.15}),
        ({"min_p": 0.4}, {"a": 2, "b": 1}),
        ({"top_k": 2, "top_p": 0.6}, {"a": 1}),
        ({"temperature": 1e-60}, {"a": 1}),
    ],
)
def test_tokens_come_as_often_as_they_should(bytewise, options, weights):
    model = constant(bytewise, {token: math.log(share) for token, share in SHARES.items()})
    counts = Counter("".join(model("x", max_tokens=50, samples=40, seed=0, **options)))
    assert set(counts) == set(weights)
    for token, weight in weights.items():
        assert counts[token] / 2000 == pytest.approx(weight / sum(weights.values()), abs=0.04)


@pytest.mark.parametrize("p", [1e-9, 0.1, 0.5, 0.9, 0.999])
@pytest.mark.parametrize("spread", [0.01, 1, 8])
def test_top_p_keeps_what_a_full_sort_would(p, spread):
    scores = spread * torch.randn(6, 5000, generator=torch.Generator().manual_seed(0))
    ordered = scores.double().softmax(1).sort(descending=True).values
    counts = (ordered.cumsum(1) < p).sum(1) + 1
    params = SamplingParams(temperature=1, top_p=p)
    weights = torch.stack([torch.from_numpy(weigh(row.numpy(), params)) for row in scores])
    assert ((weights > 0).sum(1) - counts).abs().max() <= 1
    lightest_kept = scores.masked_fill(weights == 0, math.inf).amin(1)
    assert (scores.masked_fill(weights > 0, -math.inf).amax(1) <= lightest_kept).all()


def test_repetition_penalty_is_that_of_transformers(gpt2, gpt2_hf, gpt2_tokenizer):
    inputs = gpt2_tokenizer("one two one two one", return_tensors="pt")
    theirs = gpt2_hf.generate(**inputs, max_new_tokens=8, do_sample=False, repetition_penalty=1.5)
    ours = generate.text(gpt2, 8).run("one two one two one", temperature=0, repetition_penalty=1.5)
    assert ours.token_ids == theirs[0, 5:].tolist()


def test_draws_hang_on_the_rows_seed_alone(toy):
    generator = generate.regex(toy, "[a-z]{12}")
    together = generator(["a", "b", "c"], seed=[7, -8, 2**70], samples=2)
    assert generator("b", seed=-8, samples=3, batch_size=1)[:2] == together[1]
    assert len(set(generator(["a"] * 3, seed=1) + generator(["a"] * 3, seed=2))) == 6


def test_a_real_model_draws_the_same_in_any_batch(gpt2):
    generator = generate.text(gpt2, 10, samples=3, seed=4)
    assert generator("This is a prompt") == generator("This is a prompt", batch_size=1)


def test_torch_governs_where_there_is_no_seed(toy):
    generator = generate.regex(toy, "[a-z]{12}")
    with torch.random.fork_rng():
        torch.manual_seed(1)
        first, second = generator("a"), generator("a")
        torch.manual_seed(1)
        generator("a", temperature=0)
        generator("a", seed=3)
        rng = torch.Generator().manual_seed(1)
        assert [generator("a", rng=rng), generator("a", rng=rng)] == [first, second]
        assert generator("a") == first != second


@pytest.mark.parametrize("token_cost", [0.01, 1])
@pytest.mark.parametrize(("presence", "frequency"), [(0.9, 0), (0, 0.35), (-0.4, 0.7)])
def test_presence_and_frequency_penalties_count_the_output(
    bytewise, presence, frequency, token_cost
):
    logits = {"a": 3.0, "b": 2.45, "c": 1.87}
    expected = ""
    for _ in range(30):
        cost = {t: presence * (t in expected) + frequency * expected.count(t) for t in logits}
        expected += max(logits, key=lambda token: logits[token] - cost[token])
    model = watched(constant(bytewise, logits), token_cost=token_cost)
    options = {"presence_penalty": presence, "frequency_penalty": frequency}
    assert model("aaab", max_tokens=30, temperature=0, **options) == expected


def test_a_bias_favours_or_bans_a_token_and_the_grammar_wins_over_a_ban(bytewise):
    model = constant(bytewise, {"a": 2, "b": 1})
    a, b = bytewise.encode("ab")
    assert model("x", max_tokens=2, temperature=0, logit_bias={str(b): 1.5}) == "bb"
    for ban in (-100, -math.inf):
        assert generate.regex(model, "[ab]{9}")("x", logit_bias={a: ban}) == "b" * 9
        assert generate.regex(model, "ba")("x", logit_bias={a: ban}, shortcuts=()) == "ba"
