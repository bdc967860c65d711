"""The transformers back end on the accelerator in $FORMCAST_TEST_DEVICE. Nothing is downloaded.

`test_devices.py` runs these in a process of their own, by default on the pretend device.
"""

import copy
import os
from dataclasses import replace

import accelerate
import pytest
import torch

from formcast import Generator, grammars, models
from formcast.backends.transformers.packed import PackedBackend
from formcast.models import Extension
from formcast.sampling import Query, sample
from tests.backends import pretend_device
from tests.backends.architectures import HYBRID, PACKED
from tests.backends.helpers import byte_tokenizer, check_against_full_passes, full_pass, tiny_model
from tests.backends.operators import one_step

DEVICE = os.environ["FORMCAST_TEST_DEVICE"]
if DEVICE == pretend_device.NAME:
    pretend_device.install()

MAIN = {
    "GPT-2": PACKED["learned positions"],
    "Llama": PACKED["grouped heads"],
    "Qwen 3": PACKED["normed keys"],
    "Gemma 2": PACKED["capped scores and logits"],
    "Gemma 3": PACKED["some sliding layers"],
    # With a choice of experts, rounding would now and then send a token to another one.
    "gpt-oss": ("gpt_oss", {"num_experts_per_tok": 4, "experts_implementation": "batched_mm"}),
    "LFM2": HYBRID["LFM2"],
    "Qwen3.5": HYBRID["Qwen3.5"],
    "Nemotron-H": HYBRID["Nemotron-H"],
}
TOLERANCES = {torch.bfloat16: 0.08, torch.float16: 0.015}


def model_of(network):
    return models.transformers(network, tokenizer=byte_tokenizer())


def tiny(name, **more):
    kind, settings = MAIN[name]
    return tiny_model(kind, **settings | more)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, torch.bfloat16) for name in MAIN), ("Llama", torch.float16), ("LFM2", torch.float16)],
    ids=str,
)
def test_in_16_bits(name, dtype):
    network = tiny(name).to(dtype)
    backend = model_of(copy.deepcopy(network).to(DEVICE)).backend
    assert isinstance(backend, PackedBackend)
    assert backend.device.type == torch.device(DEVICE).type
    check_against_full_passes(backend, network.float(), steps=6, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("kind", ["bloom", "t5"])
def test_a_row_at_a_time(kind):
    network = tiny_model(kind)
    backend = model_of(copy.deepcopy(network).to(DEVICE)).backend
    check_against_full_passes(backend, network, steps=3, tolerance=1e-2)


@pytest.mark.parametrize("name", ["Llama", "Gemma 3", "LFM2", "Qwen3.5"])
def test_sharded(name):
    module = torch.get_device_module(DEVICE)
    if module.device_count() < 2:
        pytest.skip("there is only one device")
    network = tiny(name, tie_word_embeddings=False).bfloat16()
    first, second = (torch.device(torch.device(DEVICE).type, index) for index in range(2))
    places = {f"model.{part}": first for part, _ in network.model.named_children()}
    places |= {"model.layers.0": first, "model.layers.1": second, "lm_head": second}
    del places["model.layers"]
    backend = model_of(accelerate.dispatch_model(copy.deepcopy(network), places)).backend
    assert isinstance(backend, PackedBackend)
    backend.costs = replace(backend.costs, call=0)
    check_against_full_passes(backend, network.float(), steps=6, tolerance=0.08)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_large_scores_give_the_same_logits_forked_as_alone(device, dtype):
    """Qwen 2's biases give scores in the tens of thousands, which differ in their last digits."""
    network = tiny_model("qwen2")
    for layer in network.model.layers:
        layer.self_attn.q_proj.bias.data[3::8] = 69
        layer.self_attn.k_proj.bias.data[3::8] = 170
    backend = model_of(network.to(dtype).to(device)).backend
    assert isinstance(backend, PackedBackend)
    prompt, parent = [3 + n * n % 250 for n in range(120)], backend.open()
    backend.extend([Extension(parent, prompt, 0)])
    alone = [backend.extend([Extension(backend.fork(parent, 120), [n])]) for n in (7, 8)]
    backend.costs = replace(backend.costs, call=0)
    forked = backend.extend([Extension(backend.fork(parent, 120), [n]) for n in (7, 8)]).cpu()
    assert (forked - torch.cat(alone).cpu()).norm() < 0.03 * forked.norm()


@pytest.mark.parametrize(("name", "shared"), [("Llama", 0), ("Llama", 100), ("LFM2", 0)])
def test_a_step_reads_once_and_launches_no_more_for_more_rows(name, shared):
    model = model_of(tiny(name).bfloat16().to(DEVICE))
    letters = Generator(model, grammars.regex("[a-z]+"))

    def step_of(rows):
        prompts = ["x" * shared + chr(48 + row) + "abcd"[: row % 5] for row in range(rows)]

        def generate(tokens):
            model.clear_cache()
            options = {"min_tokens": tokens, "max_tokens": tokens, "shortcuts": ["prefix"]}
            letters.run(prompts, seed=0, batch_size=rows, on_limit="close", **options)

        return one_step(generate)

    few, many = step_of(5), step_of(32)
    assert few["reads"] == many["reads"] == 1
    # The cache may happen to grow in one of the steps, at two operators for each of its tensors.
    assert 0 < many["launches"] <= few["launches"] + 8


@pytest.mark.parametrize("name", ["Llama", "LFM2"])
def test_greedy_text_is_that_of_generate_on_the_cpu(name):
    network, tokenizer = tiny(name, vocab_size=258), byte_tokenizer()
    prompts = ["One", "And another"]
    generator = Generator(model_of(copy.deepcopy(network).to(DEVICE)), None)
    completions = generator.run(prompts, temperature=0, min_tokens=6, max_tokens=6)
    for prompt, completion in zip(prompts, completions, strict=True):
        tokens = torch.tensor([tokenizer.encode(prompt)])
        expected = network.generate(tokens, max_new_tokens=6, suppress_tokens=[256])
        assert list(completion.token_ids) == expected[0, -6:].tolist()


@pytest.mark.parametrize("length", [33, 65, 129])
def test_a_lone_prompt_with_grouped_heads(length):
    """At these lengths, the last tile of CUDA's memory-efficient attention has one query."""
    network, tokens = tiny("Llama"), [3 + n * n % 250 for n in range(length)]
    backend = model_of(copy.deepcopy(network).to(DEVICE)).backend
    logits = backend.extend([Extension(backend.open(), tokens)]).cpu()
    torch.testing.assert_close(logits, full_pass(network, tokens)[-1:], rtol=0, atol=1e-2)


def test_cudnn_attention_is_off_for_a_pass_and_no_longer():
    network, enabled = tiny("Llama").to(DEVICE), torch.backends.cuda.cudnn_sdp_enabled
    backend, before, during = model_of(network).backend, enabled(), []
    network.model.embed_tokens.register_forward_hook(lambda *_: during.append(enabled()))
    backend.extend([Extension(backend.open(), [5, 6])])
    assert (during, enabled()) == ([False], before)


@pytest.mark.skipif(DEVICE != pretend_device.NAME, reason="a real device gives wrong numbers")
def test_the_pretend_device_refuses_a_mask_over_expanded_keys():
    queries, mask = torch.ones(1, 2, 33, 8, device=DEVICE), torch.zeros(33, 33, device=DEVICE)
    keys = queries[:, :1].expand(-1, 2, -1, -1)
    with torch.inference_mode(), pytest.raises(RuntimeError, match="stride of 0"):
        torch.nn.functional.scaled_dot_product_attention(queries, keys, keys, mask)


@pytest.mark.parametrize("logit", [torch.nan, torch.inf, -torch.inf])
def test_the_sampler_tells_broken_rows_from_sound_ones(logit):
    logits = torch.tensor([[logit] * 40, [-torch.inf] * 39 + [0.0]]).to(DEVICE)
    answers = sample(logits, [(0, Query()), (1, Query())], None, 40)
    assert [answer.broken for answer in answers] == [True, False]


def test_a_model_that_is_moved_after_wrapping_runs_where_it_is():
    network = tiny("Llama", vocab_size=258)
    model, options = model_of(network), {"temperature": 0, "min_tokens": 4, "max_tokens": 4}
    expected = model("Some text", grammars.regex("[a-z]{4}"), **options)
    network.to(DEVICE)
    assert model("Some text", grammars.regex("[a-z]{4}"), **options) == expected
    assert model.backend.device.type == torch.device(DEVICE).type


def test_the_device_refuses_what_a_cpu_lets_pass():
    there = torch.ones(2, device=DEVICE)
    with pytest.raises(RuntimeError):
        there + torch.ones(2)
    with pytest.raises((RuntimeError, TypeError)):
        there.numpy()
