import copy
import gc
import weakref

import accelerate
import peft
import pytest
import torch
import transformers

from formcast import Generator, ModelError, OptionError, models
from formcast.backends.transformers import layers
from formcast.backends.transformers.loading import dtype_for
from formcast.backends.transformers.packed import PackedBackend
from formcast.models import Extension
from tests.backends.helpers import (
    WIDE,
    WIDTH,
    byte_tokenizer,
    check_against_full_passes,
    full_pass,
    tiny_model,
)


def backend_of(model, **options):
    return models.transformers(model, tokenizer=byte_tokenizer(), **options).backend


def last_logits(backend, tokens):
    return backend.extend([Extension(backend.open(), tokens)])[0]


def assert_agrees(backend, model, tokens=(5, 6, 7)):
    expected = full_pass(model, list(tokens))[-1]
    torch.testing.assert_close(last_logits(backend, tokens), expected, rtol=0, atol=1e-3)


def greedy(backend, prompts, steps):
    """Decodes all the prompts together, straight on the back end."""
    start = backend.decoder_start
    slots = [backend.open(prompt if start else None) for prompt in prompts]
    pending, outputs = [start or prompt for prompt in prompts], []
    for _ in range(steps):
        outputs.append(backend.extend(list(map(Extension, slots, pending))).argmax(dim=1))
        pending = outputs[-1][:, None].tolist()
    for slot in slots:
        backend.drop(slot)
    return torch.stack(outputs, dim=1).tolist()


@pytest.fixture
def folder(tmp_path):
    tiny_model("llama").bfloat16().save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["gpt2", "smol"])
def test_greedy_tokens_are_those_of_generate(name, request):
    backend, model = request.getfixturevalue(name).backend, request.getfixturevalue(f"{name}_hf")
    texts = ["The three longest rivers of Europe are", "def fibonacci(n):", "Once"]
    prompts = list(map(backend.tokenizer.encode_prompt, texts))
    for prompt, tokens in zip(prompts, greedy(backend, prompts, 12), strict=True):
        expected = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=12)
        assert prompt + tokens == expected[0].tolist()


@pytest.mark.parametrize("kind", ["llama", "mistral", "bloom", "mamba", "t5"])
def test_a_batch_through_the_loop_equals_generate_on_each_prompt(kind):
    model, tokenizer = tiny_model(kind, vocab_size=258), byte_tokenizer()
    shared = "A start that is long enough for every row to read it in place. " * 2
    prompts = [shared + "One", shared + "And another", "Short"]
    generator = Generator(models.transformers(model, tokenizer=tokenizer), None)
    completions = generator.run(prompts, temperature=0, min_tokens=20, max_tokens=20)
    for prompt, completion in zip(prompts, completions, strict=True):
        expected = model.generate(
            torch.tensor([tokenizer.encode(prompt)]),
            max_new_tokens=20,
            suppress_tokens=[tokenizer.eos_token_id],
        )
        assert list(completion.token_ids) == expected[0, -20:].tolist()


def test_an_encoder_decoder_model_by_name():
    backend = models.transformers("google/flan-t5-small", "cpu").backend
    prompt = backend.tokenizer.encode_prompt("Translate to German: The house is small.")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")
    [[_, *expected]] = model.generate(torch.tensor([prompt]), max_new_tokens=12).tolist()
    assert greedy(backend, [prompt], len(expected)) == [expected]
    assert prompt[-1] == expected[-1] == 1
    assert len(backend.tokenizer.vocabulary) == 32128


def test_the_dtype_suits_the_hardware():
    assert dtype_for(torch.device("cpu"), torch.bfloat16, 10**13) == torch.bfloat16
    assert dtype_for(torch.device("mps"), torch.float16, 10**6) == torch.float16


def test_a_loaded_model_finds_its_tokenizer_by_name(gpt2_hf):
    assert models.transformers(gpt2_hf, prepack=False).vocabulary.eos_ids == (50256,)


def test_end_tokens_come_from_the_model_too_and_extra_logits_are_empty_tokens():
    model = tiny_model("llama")
    model.generation_config.eos_token_id = [257, 256]
    vocabulary = backend_of(model).tokenizer.vocabulary
    assert vocabulary.eos_ids == (257, 256)
    assert vocabulary.tokens[258:] == (b"",) * (WIDTH - 258)


def test_what_cannot_be_loaded_is_named(folder, tmp_path_factory):
    with pytest.raises(ModelError, match="cannot load the model '/no/such/model'"):
        models.transformers("/no/such/model")
    with pytest.raises(ModelError, match="cannot load the model"):
        models.transformers(tmp_path_factory.mktemp("empty"))
    with pytest.raises(ModelError, match=r"models\.llamacpp"):
        models.transformers("model.gguf")
    with pytest.raises(ModelError, match="cannot use a int as a model"):
        models.transformers(3)
    with pytest.raises(ModelError, match="pass tokenizer="):
        models.transformers(tiny_model("gpt2"))
    with pytest.raises(ModelError, match="'cuda:99' is not available"):
        models.transformers(folder, "cuda:99")
    with pytest.raises(OptionError, match="'gpu' is not a device"):
        models.transformers(folder, "gpu")
    with pytest.raises(OptionError, match="colour"):
        models.transformers(folder, colour="red")
    with pytest.raises(OptionError, match="dtype: the model is already loaded"):
        backend_of(tiny_model("gpt2"), dtype=torch.float16)
    with pytest.raises(OptionError, match="never moves your model"):
        backend_of(tiny_model("gpt2"), device="meta")


def test_a_folder_with_no_tokenizer_or_no_language_model_is_refused(tmp_path):
    tiny_model("gpt2").save_pretrained(tmp_path / "weights")
    with pytest.raises(ModelError, match="no tokenizer files"):
        models.transformers(tmp_path / "weights")
    tiny_model("bert", is_decoder=False).bert.save_pretrained(tmp_path / "encoder")
    with pytest.raises(ModelError, match="a BertModel, which does not generate text"):
        models.transformers(tmp_path / "encoder")


def test_the_users_model_is_not_altered_and_dropout_is_off():
    model = tiny_model("gpt2", n_embd=192).train()

    def state():
        modules = [(type(m), m.training, set(vars(m)), dict(m._modules)) for m in model.modules()]
        return modules, model.config.to_dict(), model.config._attn_implementation

    before, weights, seed = state(), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    backend = backend_of(model)
    logits = last_logits(backend, [5, 6, 7])
    assert state() == before
    assert torch.equal(torch.get_rng_state(), seed)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    torch.testing.assert_close(logits, full_pass(model.eval(), [5, 6, 7])[-1], rtol=0, atol=1e-3)


@pytest.mark.parametrize("saved_as", [torch.float32, torch.bfloat16])
def test_packed_weights_give_the_same_logits_and_follow_training(saved_as):
    model = tiny_model("llama", **WIDE).to(saved_as).float()
    backend = backend_of(model)
    check_against_full_passes(backend, model, tolerance=1e-5)
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight.mul_(1.7)
    assert_agrees(backend, model)


@pytest.mark.skipif(torch.backends.quantized.engine not in ("x86", "fbgemm"), reason="no FBGEMM")
def test_only_weights_that_were_saved_in_16_bits_are_kept_in_half_the_bytes():
    weight = 0.01 * torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
    assert layers._in_half_the_bytes(weight.bfloat16().float(), None)
    assert not layers._in_half_the_bytes(weight, None)
    assert not layers._in_half_the_bytes(1e7 * weight.bfloat16().float(), None)


@pytest.mark.parametrize("pack", [lambda *_: torch.ops.mkldnn.gone(), lambda *_: torch.neg])
def test_a_packing_kernel_that_is_missing_or_wrong_is_not_used(monkeypatch, pack):
    monkeypatch.setattr(layers, "_for_onednn", pack)
    model = tiny_model("llama", **WIDE)
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    assert_agrees(backend, model)


def test_a_lora_model_and_its_adapter_switched_off():
    config = peft.LoraConfig(
        target_modules=["up_proj", "lm_head"], init_lora_weights=False, task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(tiny_model("llama", **WIDE), config).eval()
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    check_against_full_passes(backend, model)
    with model.disable_adapter():
        assert_agrees(backend, model)


def test_a_peft_adapter_by_its_folder(folder, tmp_path_factory):
    base = type(tiny_model("llama")).from_pretrained(folder, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False)).eval()
    adapter = tmp_path_factory.mktemp("adapter")
    model.save_pretrained(adapter)
    assert_agrees(models.transformers(adapter, "cpu", dtype=torch.float32).backend, model)


@pytest.mark.parametrize("config", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
def test_a_model_with_virtual_tokens(config):
    tuning = config(task_type="CAUSAL_LM", num_virtual_tokens=3)
    model = peft.get_peft_model(tiny_model("llama"), tuning).eval()
    check_against_full_passes(backend_of(model), model)


def test_a_model_sharded_between_memory_and_disk(tmp_path):
    model = tiny_model("llama", **WIDE)
    places = dict.fromkeys(("model.layers.0", "model.norm", "model.rotary_emb"), "cpu")
    places |= dict.fromkeys(("model.embed_tokens", "model.layers.1", "lm_head"), "disk")
    sharded = accelerate.dispatch_model(copy.deepcopy(model), places, offload_dir=tmp_path)
    backend = backend_of(sharded)
    assert isinstance(backend, PackedBackend)
    check_against_full_passes(backend, model)


class Int8Linear(torch.nn.Linear):
    """As quantization libraries do it: a subclass whose `weight` is not what it multiplies by."""

    def __init__(self, linear):
        super().__init__(linear.in_features, linear.out_features, bias=False)
        self.scale = linear.weight.detach().abs().amax(dim=1) / 127
        rounded = (linear.weight / self.scale[:, None]).round().to(torch.int8)
        self.weight = torch.nn.Parameter(rounded, requires_grad=False)

    def forward(self, hidden):
        return hidden @ self.weight.T.float() * self.scale


def test_a_quantized_head_is_not_cut():
    model = tiny_model("llama", **WIDE)
    model.lm_head = Int8Linear(model.lm_head)
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    check_against_full_passes(backend, model)


def test_a_head_is_not_cut_where_the_model_mixes_its_logits():
    model = tiny_model("llama")
    model.register_forward_hook(lambda _, __, out: type(out)(logits=out.logits.log_softmax(-1)))
    backend = backend_of(model)
    assert not backend.cuts_head
    check_against_full_passes(backend, model)


def test_bfloat16():
    model = tiny_model("llama", **WIDE).bfloat16()
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    check_against_full_passes(backend, model, tolerance=0.05)


def test_long_input_goes_in_several_passes():
    model = tiny_model("mistral")
    sizes = []
    backend = backend_of(model)
    backend.step_tokens = 7
    check_against_full_passes(backend, model)
    model.model.embed_tokens.register_forward_hook(lambda _, __, out: sizes.append(out.shape[1]))
    backend.extend([Extension(backend.open(), [5] * 12), Extension(backend.open(), [6] * 4)])
    assert sizes == [7, 7, 2]


@pytest.mark.parametrize("kind", ["mistral", "llama", "bloom"])
def test_a_long_text_outgrows_its_room(kind):
    model, tokens = tiny_model(kind), [3 + n * n % 250 for n in range(700)]
    backend = backend_of(model)
    slot = backend.open()
    steps = [tokens[:1], tokens[1:60], tokens[60:690], tokens[690:]]
    logits = torch.cat([backend.extend([Extension(slot, step, len(step))]) for step in steps])
    torch.testing.assert_close(logits, full_pass(model, tokens), rtol=0, atol=2e-3)


def test_nothing_keeps_a_model_alive():
    model = tiny_model("llama", **WIDE)
    weight = weakref.ref(model.lm_head.weight)
    last_logits(backend_of(model), [5])
    del model
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("kind", ["llama", "mamba", "bloom"])
def test_an_interrupted_pass_leaves_the_slot_as_it_was(kind):
    model = tiny_model(kind)
    backend = backend_of(model)
    slot = backend.open()
    backend.extend([Extension(slot, [5, 6])])

    def interrupt(*_):
        raise KeyboardInterrupt

    last_layer = [module for module in model.modules() if type(module) is torch.nn.Linear][-2]
    with last_layer.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        backend.extend([Extension(slot, [9, 9, 9])])
    logits = backend.extend([Extension(slot, [7])])
    torch.testing.assert_close(logits, full_pass(model, [5, 6, 7])[-1:], rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox_japanese"])
def test_tokens_that_the_model_cannot_take_are_refused(kind):
    backend = backend_of(tiny_model(kind, max_position_embeddings=16))
    with pytest.raises(ModelError, match="17 tokens do not fit the model's context of 16"):
        last_logits(backend, [5] * 17)
    with pytest.raises(ModelError, match=f"token {WIDTH} is not in the model"):
        last_logits(backend, [WIDTH])


def test_no_tensor_is_made_on_the_default_device():
    """What stands in for a second device here: any such tensor would hold no data."""
    model = tiny_model("mistral", **WIDE)
    backend, ids = backend_of(model), torch.tensor([3, 4])
    with torch.device("meta"):
        logits = backend.extend([Extension(backend.open(), [5] * 40, 2)], ids)
    torch.testing.assert_close(logits, full_pass(model, [5] * 40)[-2:, ids], rtol=0, atol=1e-4)
