"""Each kind of architecture, tiny and random, against its own plain forward pass."""

from dataclasses import replace

import pytest
import torch

from formcast import ModelError, models
from formcast.backends.transformers import attention, cache, cpu
from formcast.backends.transformers.fused_layer import FusedLayer
from formcast.backends.transformers.packed import PackedBackend
from formcast.backends.transformers.rowwise import Feeding
from formcast.models import Extension
from tests.backends.architectures import BOTH_LAYERS, FUSED, HYBRID, LONGROPE, PACKED, ROWWISE
from tests.backends.helpers import (
    WIDE,
    byte_tokenizer,
    check_against_full_passes,
    full_pass,
    tiny_model,
)


def backend_of(model):
    return models.transformers(model, tokenizer=byte_tokenizer()).backend


@pytest.mark.parametrize(("kind", "settings"), PACKED.values(), ids=PACKED)
def test_rows_in_one_pass(kind, settings):
    model = tiny_model(kind, **settings)
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    assert backend.cuts_head
    check_against_full_passes(backend, model)
    backend.native_attention = False
    check_against_full_passes(backend, model, steps=6, seed=1)


@pytest.mark.parametrize(("kind", "settings"), FUSED.values(), ids=FUSED)
def test_fused_layers(kind, settings):
    model = tiny_model(kind, **WIDE | settings)
    for name, parameter in model.named_parameters():
        if "norm" in name or "bias" in name:
            parameter.data += 0.3 * torch.randn_like(parameter)
    backend = backend_of(model)
    assert all(isinstance(layer, FusedLayer) for layer in backend._model.model.layers)
    check_against_full_passes(backend, model, tolerance=1e-5)


@pytest.mark.parametrize("kind", ["gemma2", "olmo2", "gpt_oss"])
def test_short_norms_scale_as_the_models_own(kind):
    model = tiny_model(kind, attn_implementation="eager")
    backend = backend_of(model)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.detach().add_(0.3 * torch.randn_like(parameter))
    check_against_full_passes(backend, model, steps=2, tolerance=1e-5)
    norm = backend._model.model.norm
    assert norm._norm != norm.inner.forward


def test_a_layer_that_was_changed_is_not_fused(monkeypatch):
    model = tiny_model("llama", **WIDE)
    model.model.layers[0].mlp.act_fn.register_forward_hook(lambda _, __, out: 2 * out)
    backend = backend_of(model)
    assert [isinstance(layer, FusedLayer) for layer in backend._model.model.layers] == [False, True]

    mlp = type(model.model.layers[0].mlp)
    monkeypatch.setattr(mlp, "forward", lambda self, hidden: self.down_proj(self.up_proj(hidden)))
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    check_against_full_passes(backend, model, steps=3)


@pytest.mark.parametrize(("kind", "settings"), HYBRID.values(), ids=HYBRID)
def test_hybrid_and_recurrent_rows_in_one_pass(kind, settings):
    model = tiny_model(kind, **settings)
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    backend.step_tokens = 30
    check_against_full_passes(backend, model)
    assert backend.cache.nbytes == 0


@pytest.mark.parametrize("kind", ["gpt2", "mistral", "gpt_oss"])
@pytest.mark.parametrize(
    "costs",
    [{"call": 0}, {"call": 500, "block_tokens": 5}, {"call": 1e9}],
    ids=["shared prefixes", "short blocks", "one group"],
)
def test_rows_may_be_grouped_in_any_way(monkeypatch, kind, costs):
    monkeypatch.setattr(cache, "_REWIND_TOKENS", 3)
    model = tiny_model(kind)
    backend = backend_of(model)
    backend.native_attention, backend.costs = False, replace(backend.costs, **costs)
    backend.step_tokens = 20
    check_against_full_passes(backend, model, steps=30, seed=int(costs["call"]))
    assert backend.cache.nbytes == 0


@pytest.mark.parametrize(("kind", "settings"), ROWWISE.values(), ids=ROWWISE)
def test_a_row_at_a_time_on_the_models_own_cache(kind, settings):
    model = tiny_model(kind, **settings)
    backend = backend_of(model)
    assert backend.feeding is not Feeding.WHOLE
    check_against_full_passes(backend, model)


@pytest.mark.parametrize("name", ["capped scores and logits", "attention sinks"])
def test_scores_are_computed_a_few_queries_at_a_time(monkeypatch, name):
    monkeypatch.setattr(cpu, "is_vectorized", lambda: False)
    monkeypatch.setattr(attention, "_cpu_kernel", None)
    monkeypatch.setattr(attention, "_MOST_SCORES", 1000)
    model, tokens = tiny_model(PACKED[name][0], **PACKED[name][1]), list(range(3, 73))
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    logits = backend.extend([Extension(backend.open(), tokens, len(tokens))])
    torch.testing.assert_close(logits, full_pass(model, tokens), rtol=0, atol=1e-3)


def gemma_with(rope):
    ropes = {"full_attention": rope, "sliding_attention": {"rope_type": "default"}}
    settings = {"rope_parameters": ropes, "max_position_embeddings": 128}
    return tiny_model("gemma3_text", layer_types=BOTH_LAYERS, **settings)


def test_rope_settings_that_are_nested_by_layer_type_are_found():
    model = gemma_with(LONGROPE | {"original_max_position_embeddings": 20, "factor": 4.0})
    check_against_full_passes(backend_of(model), model, steps=6)
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    assert backend_of(gemma_with(yarn)).context_length == 512


def test_a_slow_way_is_said_once_and_the_fast_way_never(caplog):
    backend_of(tiny_model("llama"))
    model = tiny_model("bloom")
    backend_of(model)
    backend_of(model)
    [said] = [record for record in caplog.records if record.name == "formcast"]
    assert said.levelname == "WARNING"
    assert "BloomForCausalLM runs one row at a time" in said.message


def test_the_trial_finds_a_fault_that_only_forks_have(monkeypatch):
    monkeypatch.setattr(cpu, "is_vectorized", lambda: False)
    monkeypatch.setattr(attention, "_cpu_kernel", lambda q, *_, **__: (0 * q, q[..., 0]))
    assert not isinstance(backend_of(tiny_model("llama")), PackedBackend)


def test_a_model_with_no_cache_runs_only_when_logits_are_wanted():
    model, passes = tiny_model("openai-gpt"), []
    backend = backend_of(model)
    model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    slot = backend.open()
    for logits in (0, 0, 1):
        backend.extend([Extension(slot, [5, 6], logits)])
    assert len(passes) == 1


def test_a_model_with_no_cache():
    model = tiny_model("openai-gpt")
    backend = backend_of(model)
    assert not backend.cheap_rewind
    check_against_full_passes(backend, model)


@pytest.mark.parametrize(("kind", "cheap"), [("bloom", True), ("t5", True), ("mamba", False)])
def test_rewinding_is_cheap_only_where_the_cache_can_be_cut(kind, cheap):
    assert backend_of(tiny_model(kind)).cheap_rewind == cheap


def test_a_model_that_reads_both_ways_is_refused():
    with pytest.raises(ModelError, match="does not read from left to right"):
        backend_of(tiny_model("bert", is_decoder=False))


def test_a_model_with_no_head_is_refused():
    with pytest.raises(ModelError, match="AutoModelForCausalLM"):
        backend_of(tiny_model("gpt2").transformer)
