"""What the paged cache holds, shares and frees."""

from dataclasses import replace

import pytest
import torch

from formcast import Generator, grammars, models
from formcast.backends.transformers import memory
from formcast.models import Extension
from tests.backends.architectures import HYBRID
from tests.backends.helpers import byte_tokenizer, full_pass, tiny_model

TEXT = [3 + n * n % 250 for n in range(2000)]


def backend_of(model):
    return models.transformers(model, tokenizer=byte_tokenizer()).backend


def hybrid(name, **more):
    kind, settings = HYBRID[name]
    return tiny_model(kind, **settings | more)


def computed_tokens(model):
    """A list that gets the size of each of the model's passes."""
    sizes = []
    model.get_input_embeddings().register_forward_hook(
        lambda _, __, out: sizes.append(out.shape[1])
    )
    return sizes


def assert_follows(logits, model, tokens):
    torch.testing.assert_close(logits[-1], full_pass(model, tokens)[-1], rtol=0, atol=2e-3)


def test_forks_share_their_start_and_dropping_frees_it():
    model, prompt = tiny_model("llama"), TEXT[:1500]
    backend = backend_of(model)
    slot = backend.open()
    backend.extend([Extension(slot, prompt, 0)])
    held = backend.cache.nbytes
    short = backend.fork(slot, 10)
    forks = [backend.fork(slot, 1500 - n) for n in range(10)]
    assert backend.cache.nbytes == held
    backend.drop(slot)
    logits = backend.extend([Extension(fork, [7]) for fork in forks])
    assert backend.cache.nbytes == held
    for n in (0, 1, 9):
        expected = full_pass(model, [*prompt[: 1500 - n], 7])[-1]
        torch.testing.assert_close(logits[n], expected, rtol=0, atol=1e-3)
    for fork in forks:
        backend.drop(fork)
    assert backend.cache.nbytes < held / 10
    backend.drop(short)
    assert backend.cache.nbytes == 0


@pytest.mark.parametrize("tokens", [20, 100, 500])
def test_a_slot_has_little_more_room_than_it_fills(tokens):
    model = tiny_model("llama")
    backend = backend_of(model)
    slot = backend.open()
    for _ in range(tokens // 20):
        backend.extend([Extension(slot, [7] * 20, 0)])
    plain = model(torch.tensor([[7] * tokens]), use_cache=True).past_key_values
    filled = sum(layer.keys.nbytes + layer.values.nbytes for layer in plain.layers)
    assert filled <= backend.cache.nbytes <= 2.1 * filled


@pytest.mark.parametrize("logits", [0, 1], ids=["in a prompt", "in an output"])
def test_a_sliding_window_frees_what_it_no_longer_sees(logits):
    model = tiny_model("mistral")
    backend, sizes = backend_of(model), []
    slot = backend.open()
    for start in range(0, 1000, 50):
        backend.extend([Extension(slot, TEXT[start : start + 50], logits)])
        sizes.append(backend.cache.nbytes)
    assert sizes[-1] == sizes[7]
    assert_follows(backend.extend([Extension(slot, [7])]), model, [*TEXT[:1000], 7])


def test_a_sliding_window_keeps_the_places_that_later_prompts_go_back_to():
    model = tiny_model("mistral")
    backend = backend_of(model)
    slot = backend.open()
    backend.extend([Extension(slot, TEXT[:200], 0)])
    backend.fork(slot, 200)
    backend.extend([Extension(slot, TEXT[200:600])])
    backend.extend([Extension(slot, TEXT[600:1000])])
    sizes = computed_tokens(model)
    # What the prompt shared, near the prompt's end, near the output's end, and elsewhere.
    for length, work in [(200, 1), (580, 1), (980, 1), (400, 401)]:
        sizes.clear()
        logits = backend.extend([Extension(backend.fork(slot, length), [7])])
        assert sum(sizes) == work
        assert_follows(logits, model, [*TEXT[:length], 7])


@pytest.mark.parametrize(
    "call", [0, 1e9, None], ids=["a shared prefix", "one padded group", "native"]
)
@pytest.mark.parametrize("make", [lambda: tiny_model("llama"), lambda: hybrid("Qwen3.5")])
def test_nan_spoils_neither_other_rows_nor_the_next_holder_of_its_pages(make, call):
    model = make()
    backend = backend_of(model)
    backend.native_attention = call is None
    backend.costs = replace(backend.costs, call=call or 0)
    model.get_input_embeddings().weight.data[1] = torch.nan
    good = backend.open()
    backend.extend([Extension(good, TEXT[:5], 0)])
    bad = backend.fork(good, 5)
    logits = backend.extend([Extension(bad, [1] * 9), Extension(good, TEXT[5:7])])
    assert logits[0].isnan().all()
    assert_follows(logits, model, TEXT[:7])
    backend.drop(bad)
    logits = backend.extend([Extension(good, TEXT[7:10]), Extension(backend.open(), [9])])
    assert_follows(logits[:1], model, TEXT[:10])
    assert_follows(logits, model, [9])


@pytest.mark.parametrize("name", ["LFM2", "Mamba", "Nemotron-H"])
def test_a_hybrid_batches_its_rows_with_forced_tokens_and_keeps_their_prefix(name):
    network = hybrid(name, vocab_size=258)
    model = models.transformers(network, tokenizer=byte_tokenizer())
    record = grammars.regex("[a-c]{1,3} is forced, (x|yes and more)[0-9]")
    generator = Generator(model, record, temperature=0, max_tokens=40)
    prompts = [
        "A start that all of the prompts share, and then: " + end for end in ("a", "bb", "c")
    ]
    alone = [generator(prompt, shortcuts=()) for prompt in prompts]
    model.clear_cache()

    first, second = generator.run(prompts[:2])
    assert first.usage.forced_tokens
    later = generator.run(prompts[2])
    assert later.usage.cached_tokens >= 40
    assert [first.text, second.text, later.text] == alone
    sizes = computed_tokens(network)
    passes = [completion.usage.forward_passes for completion in generator.run(prompts)]
    assert len(sizes) < sum(passes) / 2


def test_the_room_in_the_cache_follows_from_the_memory(monkeypatch):
    monkeypatch.setattr(memory, "memory_bytes", lambda: 1 << 30)
    dense, mixed, recurrent = map(
        backend_of, [tiny_model("llama"), hybrid("LFM2"), hybrid("Mamba")]
    )
    # Two layers of keys and values, in two heads of eight float32 numbers.
    assert dense.cache_tokens == pytest.approx((1 << 29) / (2 * 2 * 2 * 8 * 4), rel=0.01)
    # With four heads, twice as many.
    rowwise = backend_of(tiny_model("bloom"))
    assert rowwise.cache_tokens == pytest.approx(dense.cache_tokens / 2, rel=0.01)
    assert dense.max_rows is None
    assert mixed.cache_tokens
    assert mixed.max_rows > recurrent.max_rows
    assert recurrent.cache_tokens is None
