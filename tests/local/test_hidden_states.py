"""Hidden states through the engine, against transformers' own `output_hidden_states`."""

import copy
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from formcast import ContextLengthError, ModelError, OptionError, models
from formcast.api.options import Options
from formcast.engine.cancellation import Cancelled, CancelScope, current_scope
from formcast.local.context import Context
from formcast.local.hidden_states import hidden_states
from tests.backends.architectures import HYBRID, PACKED, ROWWISE
from tests.backends.helpers import WIDE, byte_tokenizer, tiny_model

HEADER = list(range(40, 60))
FOUR = {"num_hidden_layers": 4}
NETWORKS = {
    "fused": ("llama", WIDE | FOUR),
    "GPT-2": ("gpt2", {"n_layer": 4}),
    "Granite": ("granite", FOUR),
    "sliding layers": PACKED["some sliding layers"],
    "LFM2": ("lfm2", FOUR | {"layer_types": ["conv", "full_attention"] * 2}),
    "Granite-H": HYBRID["Granite-H"],
    "a row at a time": ("bloom", {"n_layer": 4}),
    "a cache with windows": ROWWISE["local attention of its own"],
    "no cache": ("openai-gpt", {}),
}


def model_of(network, **options):
    return models.transformers(network, tokenizer=byte_tokenizer(), **options)


def llama(**options):
    network = tiny_model("llama", vocab_size=258, **FOUR)
    return network, model_of(network, **options)


def texts_of(*counts, header=HEADER):
    rng = random.Random(0)
    return [(Context(header + rng.choices(range(3, 256), k=n)), n) for n in counts]


def assert_right(network, texts, states, layers):
    network = copy.deepcopy(network)
    for (context, count), found in zip(texts, states, strict=True):
        with torch.no_grad():
            every = network(torch.tensor([context.tokens]), output_hidden_states=True).hidden_states
        expected = torch.stack([every[n][0, len(context) - count :] for n in layers], dim=1)
        torch.testing.assert_close(torch.from_numpy(found), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("kind", "settings"), NETWORKS.values(), ids=NETWORKS)
def test_states_are_transformers_own_and_leave_generation_as_it_was(kind, settings):
    network = tiny_model(kind, vocab_size=258, **settings)
    model, texts = model_of(network), texts_of(30, 1, 0, 300, 7, 290, 30)
    prompt = byte_tokenizer().decode(HEADER) + "abc"
    texts.append((Context(byte_tokenizer().encode(prompt)), 3))
    expected = model(prompt, max_tokens=4, temperature=0)
    model.clear_cache()
    states = hidden_states(model, texts, [0.5, 0.0, 0.1], Options(batch_size=3))
    layers = [2, 1] if network.config.num_hidden_layers == 4 else [1]
    assert_right(network, texts, states, layers)
    assert model(prompt, max_tokens=4, temperature=0) == expected
    model.clear_cache()
    assert model.stats().cached_tokens == 0


def test_a_pass_ends_after_the_deepest_layer_and_depth_1_is_before_the_final_norm():
    network, seen = tiny_model("llama", **FOUR), {}
    for name, module in {"last": network.model.layers[3], "head": network.lm_head}.items():
        module.register_forward_hook(lambda _, __, out, name=name: seen.update({name: out}))
    model, texts = model_of(network), texts_of(9, header=[])
    seen.clear()
    list(hidden_states(model, texts, [0.75], Options()))
    assert not seen
    [states] = hidden_states(model, texts_of(9), [1.0], Options())
    assert list(seen) == ["last"]
    assert np.array_equal(states[:, 0], seen["last"][0].numpy())


@pytest.mark.parametrize("name", ["Granite", "LFM2"])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_header_is_computed_once(name, batch_size):
    kind, settings = NETWORKS[name]
    model, texts = model_of(tiny_model(kind, **settings)), texts_of(5) * 8
    list(hidden_states(model, texts, [0.5], Options(batch_size=batch_size)))
    assert model.stats().computed_tokens == len(HEADER) + 8 * 5
    assert model.stats().cached_tokens == len(HEADER)


def test_texts_are_read_lazily_and_leaving_frees_their_rows():
    _, model = llama(prefix_tokens=0)
    taken = itertools.count()
    endless = (text for text, _ in zip(itertools.cycle(texts_of(200, 3, 3)), taken, strict=False))
    states = hidden_states(model, endless, [0.5], Options(batch_size=4))
    assert [len(it) for it in itertools.islice(states, 4)] == [200, 3, 3, 200]
    states.close()
    assert next(taken) <= 4 + 2 * 4
    assert model.stats().cached_tokens == model.stats().waiting == 0


def test_states_and_generation_share_a_small_cache_between_threads():
    network, model = llama(cache_tokens=700)
    texts, prompt = texts_of(600, 5, 300, 40, 550), byte_tokenizer().decode(HEADER)

    def write():
        return model([prompt + end for end in "abc"], max_tokens=20, temperature=0)

    def read(depth):
        return list(hidden_states(model, texts, [depth], Options()))

    expected = write()
    with ThreadPoolExecutor(4) as pool:
        written, states = pool.map(lambda _: write(), range(2)), pool.map(read, [0.25, 0.75])
        assert list(written) == [expected] * 2
        for layer, found in zip([1, 3], states, strict=True):
            assert_right(network, texts, found, [layer])


def test_a_cancelled_call_ends():
    _, model = llama(prefix_tokens=0)
    outer = current_scope.set(scope := CancelScope())
    try:
        states = hidden_states(model, texts_of(5) * 99, [0.5], Options(batch_size=1))
        next(states)
        scope.cancel()
        with pytest.raises(Cancelled):
            list(states)
    finally:
        current_scope.reset(outer)
    assert model.stats().cached_tokens == 0


def test_what_gives_no_states_says_why(toy):
    assert not toy.has_hidden_states
    assert not model_of(tiny_model("t5")).has_hidden_states
    network, model = llama(cache_tokens=50)
    with pytest.raises(ContextLengthError):
        list(hidden_states(model, texts_of(60), [0.5], Options()))
    with pytest.raises(OptionError, match="depths"):
        list(hidden_states(model, texts_of(5), [12], Options()))
    network.model.embed_tokens.weight.detach().fill_(torch.nan)
    with pytest.raises(ModelError, match="NaN"):
        list(hidden_states(model, texts_of(5), [0.5], Options()))
