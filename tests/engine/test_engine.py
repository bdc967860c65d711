"""`add`, `abort` and `step`, with no threads around them, and what a broken model does."""

import math
from dataclasses import replace

import numpy as np
import pytest

from formcast import Generator, ModelError, generate, grammars, models
from formcast.api.options import Options
from formcast.backends.protocol import Media
from formcast.engine.engine import Engine
from formcast.local.request_builder import RequestBuilder
from tests.scripted import Watched, watched

LETTERS = grammars.regex("[a-z]{6}")


def request_for(model, prompt, **changes):
    builder, options = RequestBuilder(model, LETTERS), Options(temperature=0)
    request = builder.build(builder.context(prompt, options), options).request
    return replace(request, prompt=replace(request.prompt, **changes))


def finish(engine, *requests):
    outputs = {}
    while len(outputs) < len(requests):
        outputs.update((update.request, update.outputs[0]) for _, update in engine.step())
    return [outputs[request] for request in requests]


def test_requests_join_and_leave_between_any_two_steps(toy):
    engine = Engine(backend := Watched(toy.backend), cache_tokens=100, prefix_tokens=0)
    first, aborted, late = (request_for(toy, prompt) for prompt in "abc")
    engine.add(first)
    engine.add(aborted)
    assert engine.step() == []
    engine.abort(aborted)
    assert len(backend.lengths) == 1
    engine.add(late)
    texts = [output.text for output in finish(engine, first, late)]
    assert texts == toy(["a", "c"], LETTERS, temperature=0)
    assert backend.passes <= 7
    assert (engine.step(), backend.lengths) == ([], {})


def test_an_image_is_read_whole_and_shared_only_with_the_same_image(toy):
    seen = []

    class Seeing(Watched):
        def extend(self, extensions, ids=None):
            for extension in extensions:
                start = self.lengths[extension.slot]
                seen.extend((start, len(extension.tokens), it.digest) for it in extension.media)
            return super().extend(extensions, ids)

    engine = Engine(Seeing(toy.backend, step_tokens=32), cache_tokens=999, prefix_tokens=999)

    def cached_tokens(*digests):
        media = [(Media(20, 50, digest, None),) for digest in digests]
        requests = [request_for(toy, "x" * 100, media=images) for images in media]
        for request in requests:
            engine.add(request)
        return [output.usage.cached_tokens for output in finish(engine, *requests)]

    assert cached_tokens(b"cat", b"dog", b"cat") == [0, 20, 99]
    assert cached_tokens(b"owl") == [20]
    assert sorted(digest for _, _, digest in seen) == [b"cat", b"dog", b"owl"]
    assert all(start <= 20 and start + size >= 70 for start, size, _ in seen)


@pytest.fixture
def overflowing(bytewise):
    """Gives NaN for one token once it has read a "!"."""
    [mark] = bytewise.encode("!")

    def next_logits(tokens):
        logits = np.zeros(len(bytewise), np.float32)
        logits[bytewise.encode("a")] = math.nan if mark in tokens else 1
        logits[mark] = -50
        return logits

    return watched(models.from_function(next_logits, bytewise))


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0}, {"beams": 2}, {"logprobs": True}, {"top_p": 0.5}]
)
@pytest.mark.parametrize("kind", [None, LETTERS, grammars.choice(["approve", "reject"])])
def test_nan_logits_fail_their_row_and_name_the_likely_cause(overflowing, kind, options):
    generator = Generator(overflowing, kind, max_tokens=8, **options)
    broken, sound = generator.run(["Decide!", "Decide."])
    assert (broken.finish_reason, sound.error) == ("error", None)
    with pytest.raises(ModelError, match=r"(?s)NaN.*float16"):
        generator("Decide!")


@pytest.mark.parametrize("row", [[math.inf], [-math.inf], [0.0] * 257 + [math.inf]])
@pytest.mark.parametrize("kind", [None, grammars.regex("[ab]+"), grammars.choice(["a", "b"])])
def test_infinite_logits_fail_as_nan_does(bytewise, row, kind):
    model = models.from_function(lambda _: np.resize(row, len(bytewise)), bytewise)
    with pytest.raises(ModelError, match="infinite"):
        model("x", kind, max_tokens=4, temperature=0)


def test_nan_logits_give_no_probabilities_and_leave_nothing_in_the_cache(overflowing):
    with pytest.raises(ModelError, match="NaN"):
        generate.choice(overflowing, ["approve", "reject"]).probabilities("Decide!")
    with pytest.raises(ModelError, match="NaN"):
        overflowing("Decide!")
    assert not overflowing.backend.lengths


def test_nan_after_a_wrong_draft_fails_nothing(bytewise):
    def next_logits(tokens):
        logits = np.zeros(len(bytewise), np.float32)
        logits[bytewise.encode("z")] = math.nan if tokens[-1] == bytewise.encode("!")[0] else 9
        return logits

    model = watched(models.from_function(next_logits, bytewise), token_cost=0.01)
    assert model("abcdef!abcdef", max_tokens=3, temperature=0) == "zzz"
    assert model.backend.tokens > len("abcdef!abcdefzz")


class Cramped(Watched):
    """Runs out of memory in a pass of over 40 tokens, or with over 200 in one slot."""

    def extend(self, extensions, ids=None):
        longest = max(self.lengths[it.slot] + len(it.tokens) for it in extensions)
        if sum(len(it.tokens) for it in extensions) > 40 or longest > 200:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return super().extend(extensions, ids)


def test_out_of_memory_tries_smaller_passes_and_fails_only_a_row_that_never_fits(toy):
    prompts = [letter * size for letter, size in zip("abcd", (150, 300, 12, 90), strict=True)]
    options = {"max_tokens": 5, "seed": 0}
    expected = toy(prompts, **options)
    found = Generator(models.Model(Cramped(toy.backend))).run(prompts, **options)
    assert "ran out of memory on a text of 300 tokens" in str(found.pop(1).error)
    assert [completion.value for completion in found] == [expected[0], *expected[2:]]
