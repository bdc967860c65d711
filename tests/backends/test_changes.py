"""A model that is changed after it was wrapped answers as its own forward pass now does."""

import peft
import pytest
import torch

from formcast import Generator, ModelError, grammars, models
from formcast.backends.transformers.fused_layer import FusedLayer
from tests.backends.architectures import HYBRID
from tests.backends.helpers import WIDE, byte_tokenizer, full_pass, tiny_model

PROMPT = "A prompt that is long enough to be worth keeping:"
SCORED = {"max_tokens": 2, "min_tokens": 2, "temperature": 0, "logprobs": True}
NETWORKS = {"fused": ("llama", WIDE), "hybrid": HYBRID["LFM2"], "rowwise": ("bloom", {})}


def wrap(network):
    return models.transformers(network, tokenizer=byte_tokenizer())


def network_of(name):
    kind, settings = NETWORKS[name]
    return tiny_model(kind, vocab_size=258, **settings)


def assert_current(completion, network, text=PROMPT, tolerance=1e-3):
    tokens = byte_tokenizer().encode(text) + completion.token_ids
    expected = full_pass(network.eval(), tokens[:-1])[-2:].log_softmax(-1)[[0, 1], tokens[-2:]]
    found = [token.logprob for token in completion.tokens]
    assert found == pytest.approx(expected.tolist(), abs=tolerance)


def first_linear(network):
    return next(module for module in network.modules() if type(module) is torch.nn.Linear)


def train(network, **settings):
    ids = torch.tensor([byte_tokenizer().encode(PROMPT)])
    network.train()(ids, labels=ids).loss.backward()
    torch.optim.AdamW(network.parameters(), lr=0.05, **settings).step()


def load(network, **settings):
    weights = {name: -weight for name, weight in network.state_dict().items()}
    network.load_state_dict(weights, **settings)


CHANGES = {
    "training": train,
    "a fused optimizer": lambda network: train(network, fused=True),
    "load_state_dict": load,
    "new parameters": lambda network: load(network, assign=True),
    "an edit through data": lambda network: first_linear(network).weight.data.mul_(-3),
    "a hook": lambda network: first_linear(network).register_forward_hook(lambda *it: -3 * it[2]),
    "a pre-hook": lambda network: first_linear(network).register_forward_pre_hook(
        lambda _, inputs: -3 * inputs[0]
    ),
    "another dtype": lambda network: network.double(),
    "an injected adapter": lambda network: peft.get_peft_model(
        network, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", NETWORKS)
def test_neither_packed_weights_nor_prefixes_nor_sessions_go_stale(name, change):
    network = network_of(name)
    model = wrap(network)
    text, session = Generator(model, **SCORED), model.session(PROMPT)
    text.run(PROMPT)
    session.generate(grammars.regex("[a-z]{3}"))
    version, so_far = model.weights_version, session.text
    CHANGES[change](network)
    completions = text.run(PROMPT), session.run(**SCORED)
    assert_current(completions[0], network)
    assert_current(completions[1], network, so_far)
    assert model.weights_version != version


@pytest.mark.filterwarnings("ignore:All adapters are already merged")
def test_adapters_are_switched_disabled_and_merged():
    config = {"lora_alpha": 64, "target_modules": ["v_proj"], "init_lora_weights": False}
    network = peft.get_peft_model(network_of("fused"), peft.LoraConfig(**config))
    network.add_adapter("other", peft.LoraConfig(**config))
    model, versions = wrap(network.eval()), []

    def check():
        assert_current(Generator(model, **SCORED).run(PROMPT), network)
        versions.append(model.weights_version)

    check()
    with network.disable_adapter():
        check()
    check()
    for change in (lambda: network.set_adapter("other"), network.merge_adapter):
        change()
        check()
    network.merge_and_unload()
    check()
    assert len(set(versions)) == len(versions)


def test_only_the_hooked_layer_is_unfused_and_only_while_it_is_hooked():
    network = network_of("fused")
    model = wrap(network)

    def layers():
        assert_current(Generator(model, **SCORED).run(PROMPT), network)
        return list(model.backend._model.model.layers)

    before = layers()
    with network.model.layers[0].register_forward_hook(lambda *it: 3 * it[2]):
        hooked, other = layers()
    assert not isinstance(hooked, FusedLayer)
    assert other is before[1]
    assert isinstance(layers()[0], FusedLayer)


def test_an_encoder_is_run_again_for_a_stream_under_way():
    network = tiny_model("t5", vocab_size=258)
    stream = wrap(network).stream(PROMPT, grammars.regex("[a-z]{4}"), logprobs=True, seed=0)
    next(stream)
    load(network)
    completion = list(stream)[-1].completion
    source, tokens = byte_tokenizer().encode(PROMPT), completion.token_ids
    expected = full_pass(network, [257, *tokens[:-1]], source)[-1].log_softmax(-1)[tokens[-1]]
    assert completion.tokens[-1].logprob == pytest.approx(expected.item(), abs=1e-3)


def test_what_changes_no_weight_keeps_the_version():
    network = tiny_model("gpt2", vocab_size=258, resid_pdrop=0.5)
    model = wrap(network)
    text, version = Generator(model, **SCORED), model.weights_version
    text.run(PROMPT)
    network(torch.tensor([[5, 6]]), output_hidden_states=True)
    assert text.run(PROMPT).usage.cached_tokens
    network.train()
    assert_current(text.run(PROMPT), network)
    assert model.weights_version == version


def test_a_resized_vocabulary_is_refused():
    network = network_of("fused")
    model = wrap(network)
    network.resize_token_embeddings(300, mean_resizing=False)
    with pytest.raises(ModelError, match="Wrap it again"):
        model(PROMPT, max_tokens=1)
