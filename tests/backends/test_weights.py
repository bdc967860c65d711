"""Models whose weights are laid out for the native kernels: in 32 bits, in 16 and in int8."""

import copy
import gc

import peft
import pytest
import torch

from formcast import OptionError, models
from formcast.backends.transformers import cpu
from formcast.backends.transformers.matrix_weight import MatrixWeight, is_native
from formcast.backends.transformers.native_layer import NativeLayer
from formcast.backends.transformers.packed import PackedBackend
from formcast.backends.transformers.weights import Weights
from formcast.models import Extension
from tests.backends.architectures import FUSED, HYBRID, PACKED, ROWWISE
from tests.backends.helpers import (
    WIDE,
    byte_tokenizer,
    check_against_full_passes,
    full_pass,
    tiny_model,
)

TEXT = [3 + n * n % 250 for n in range(200)]
PRECISIONS = {
    "float32": ({"dtype": torch.float32}, 1e-5),
    "default": ({}, 0.02),
    "int8": ({"quantize": "int8"}, 0.05),
}


@pytest.fixture(autouse=True)
def _on_any_processor(monkeypatch):
    monkeypatch.setattr(cpu, "is_vectorized", lambda: True)


@pytest.fixture
def load(tmp_path):
    def load(model, **options):
        copy.deepcopy(model).save_pretrained(tmp_path)
        return models.transformers(tmp_path, "cpu", tokenizer=byte_tokenizer(), **options).backend

    return load


def in_16_bits(model, dtype=torch.bfloat16):
    """`model` in `dtype`, and the same weights in float32."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype).float()
    return copy.deepcopy(model).to(dtype), model


def matrices(backend):
    return [it for it in backend._weights.model.parameters() if isinstance(it, MatrixWeight)]


def all_logits(backend, tokens):
    return backend.extend([Extension(backend.open(), tokens, len(tokens))])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("kind", "settings"), FUSED.values(), ids=FUSED)
def test_a_layer_is_one_native_call(load, kind, settings, precision):
    model = tiny_model(kind, **WIDE | settings)
    for name, parameter in model.named_parameters():
        if "norm" in name or "bias" in name:
            parameter.data += 0.3 * torch.randn_like(parameter)
    (narrow, wide), (options, tolerance) = in_16_bits(model), PRECISIONS[precision]
    backend = load(narrow, **options)
    assert all(isinstance(layer, NativeLayer) for layer in backend._model.model.layers)
    assert backend.cuts_head
    check_against_full_passes(backend, wide, steps=6, tolerance=tolerance)


ARCHITECTURES = PACKED | HYBRID | ROWWISE


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_any_architecture_takes_int8_and_runs_in_the_same_way(name):
    kind, settings = ARCHITECTURES[name]
    narrow, wide = in_16_bits(tiny_model(kind, **settings))
    backend = models.transformers(narrow, tokenizer=byte_tokenizer(), quantize="int8").backend
    assert isinstance(backend, PackedBackend) == (name not in ROWWISE)
    assert any(is_native(it, transposed=it.transposed) for it in matrices(backend))
    source = None if backend.decoder_start is None else TEXT[:5]
    found = backend.extend([Extension(backend.open(source), TEXT[:9], 9)])
    expected = full_pass(wide, TEXT[:9], source)
    assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).median() < 0.15


@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "rwkv", "mamba"])
def test_float32_gives_the_models_own_numbers(load, kind):
    """GPT-2's weights are transposed, RWKV divides its own in place, and Mamba reads one."""
    model = tiny_model(kind, attn_implementation="eager")
    check_against_full_passes(load(model), model, steps=4, tolerance=1e-4)


@pytest.mark.parametrize(
    ("stored", "options", "weight_bytes", "cache_bytes"),
    [
        (torch.float32, {}, 4, 4),
        (torch.bfloat16, {}, 2, 2),
        (torch.float16, {}, 2, 2),
        (torch.bfloat16, {"dtype": torch.float32}, 2, 4),
        (torch.bfloat16, {"quantize": "int8"}, 68 / 64, 2),
        (torch.float32, {"quantize": "int8"}, 68 / 64, 4),
    ],
)
def test_weights_are_kept_once_and_no_wider_than_they_were(
    load, stored, options, weight_bytes, cache_bytes
):
    model = tiny_model("llama", **WIDE, head_dim=48, tie_word_embeddings=True).to(stored)
    gc.collect()
    earlier = [it for it in gc.get_objects() if type(it) is torch.nn.Parameter]
    backend = load(model, **options)
    all_logits(backend, TEXT[:9])
    gc.collect()
    new = {it for it in gc.get_objects() if type(it) is torch.nn.Parameter} - set(earlier)
    assert {parameter.ndim for parameter in new} == {1}
    assert all(map(is_native, matrices(backend)))
    assert backend._weights.nbytes == pytest.approx(weight_bytes * model.num_parameters(), rel=0.1)
    assert {it.itemsize for it in backend.cache.attention[None].tensors.values()} == {cache_bytes}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_logits_are_the_same_to_the_bit_whatever_shares_their_pass(load, precision):
    backend = load(tiny_model("llama", **WIDE).bfloat16(), **PRECISIONS[precision][0])
    expected = all_logits(backend, TEXT)
    parent = backend.open()
    backend.extend([Extension(backend.open(), [9] * 37), Extension(parent, TEXT[:150], 0)])
    forks = {length: backend.fork(parent, length) for length in (150, 140, 70, 3)}
    found = backend.extend([Extension(slot, TEXT[n : n + 2], 1) for n, slot in forks.items()])
    assert torch.equal(found, expected[[length + 1 for length in forks]])
    ids = torch.tensor([300, 5, 17, 6]).numpy()
    assert torch.equal(
        backend.extend([Extension(parent, TEXT[150:151])], ids)[0], expected[150, ids]
    )


def test_hidden_states_come_from_the_native_layers(load):
    narrow, wide = in_16_bits(tiny_model("llama", **WIDE, num_hidden_layers=4))
    backend = load(narrow)
    found = backend.hidden_states([Extension(backend.open(), TEXT[:20], 20)], [0.25, 0.5])
    expected = wide(torch.tensor([TEXT[:20]]), output_hidden_states=True).hidden_states[1:3]
    expected = torch.cat(expected).detach().transpose(0, 1)
    assert (torch.from_numpy(found) - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(
    ("dtype", "options"), [(torch.bfloat16, {}), (torch.float32, {"quantize": "int8"})]
)
def test_the_users_model_is_left_alone_and_its_changes_are_followed(dtype, options):
    network = tiny_model("llama", **WIDE).to(dtype)
    before = copy.deepcopy(network.state_dict())
    model = models.transformers(network, tokenizer=byte_tokenizer(), **options)
    assert all(isinstance(layer, NativeLayer) for layer in model.backend._model.model.layers)
    assert {type(parameter) for parameter in network.parameters()} == {torch.nn.Parameter}
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)

    lora = peft.LoraConfig(target_modules=["up_proj"], lora_alpha=64, init_lora_weights=False)
    for change in (
        lambda: network.model.layers[0].mlp.down_proj.weight.data.mul_(-3),
        lambda: network.model.norm.register_forward_hook(lambda *it: -it[2]),
        lambda: peft.get_peft_model(network, lora).eval(),
        network.double,
    ):
        version = model.weights_version
        change()
        assert model.weights_version != version
        check_against_full_passes(model.backend, network, steps=2, tolerance=0.08)


def test_without_prepack_the_weights_stay_with_torch(load):
    backend = load(tiny_model("llama").bfloat16(), prepack=False)
    assert not matrices(backend)
    assert backend._model.dtype == torch.float32


def test_what_cannot_be_quantized_is_refused():
    def wrap(model, quantize="int8"):
        return models.transformers(model, tokenizer=byte_tokenizer(), quantize=quantize)

    with pytest.raises(OptionError, match="'int4' is not a precision: give 'int8'"):
        wrap(tiny_model("llama"), "int4")
    with pytest.raises(OptionError, match="it is for a CPU"):
        wrap(tiny_model("llama").to("meta"))
    with pytest.raises(OptionError, match="float64"):
        wrap(tiny_model("llama").double())


def test_weights_that_share_part_of_their_memory_are_both_converted():
    network = tiny_model("llama", **WIDE)
    network.lm_head.weight = torch.nn.Parameter(network.model.embed_tokens.weight.data[5:])
    expected = network.lm_head.weight.detach().clone()
    converted = Weights(network, owned=True, quantize=False, prepack=True).model
    assert torch.equal(converted.lm_head.weight.as_plain(), expected)
