"""Loading by name: which class, which dtype, and what is said when it fails."""

import errno
import json
import types

import pytest
import torch
import transformers
from huggingface_hub import errors as hub

from formcast import ModelError, models
from formcast.backends.transformers import loading
from tests.backends.helpers import byte_tokenizer, check_against_full_passes, tiny_model
from tests.backends.vision_models import tiny_vision_model


@pytest.fixture
def folder(tmp_path):
    tiny_model("llama").save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    return tmp_path


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize("kind", ["mistral3", "qwen3_vl", "idefics3", "qwen3_5"])
def test_a_vision_language_model_loads_whole_and_reads_text(tmp_path, kind):
    model, processor = tiny_vision_model(kind)
    model.save_pretrained(tmp_path)
    processor.tokenizer.save_pretrained(tmp_path)
    assert type(loading.load_model(str(tmp_path), "cpu", {})) is type(model)
    check_against_full_passes(models.transformers(tmp_path, "cpu").backend, model, steps=3)


def test_an_adapter_of_the_text_model_gets_the_text_model(tmp_path):
    import peft

    tiny_vision_model("qwen3_5")[0].save_pretrained(tmp_path / "base")
    text_model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    settings = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(text_model, settings)
    adapted.save_pretrained(tmp_path / "adapter")
    loaded = loading.load_model(str(tmp_path / "adapter"), "cpu", {})
    tokens = torch.arange(8)[None]
    torch.testing.assert_close(loaded(tokens).logits, adapted(tokens).logits)


@pytest.mark.parametrize(
    ("major", "parameters", "dtype"),
    [(8, 10**9, torch.bfloat16), (7, 10**9, torch.float32), (7, 4 * 10**9, torch.bfloat16)],
)
def test_bfloat16_never_becomes_float16_on_an_old_card(monkeypatch, major, parameters, dtype):
    card = types.SimpleNamespace(major=major, total_memory=16 << 30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    assert loading.dtype_for(torch.device("cuda"), torch.bfloat16, parameters) == dtype


def test_a_quantized_checkpoint_asks_for_accelerate(folder, monkeypatch):
    configure(folder, quantization_config={"quant_method": "fp8"})
    monkeypatch.setattr("transformers.integrations.accelerate.is_accelerate_available", bool)
    with pytest.raises(ModelError, match=r"quantized weights.*\n.*pip install accelerate"):
        models.transformers(folder, "cpu")


def test_a_model_too_large_for_any_memory_says_so(folder):
    configure(folder, vocab_size=2**52)
    with pytest.raises(ModelError, match="not enough memory"):
        models.transformers(folder, "cpu", ignore_mismatched_sizes=True)


def test_a_models_own_code_is_neither_run_nor_asked_about(folder, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda question: pytest.fail(question))
    configure(folder, model_type="homemade", auto_map={"AutoConfig": "homemade.Config"})
    with pytest.raises(ModelError, match=r"code of its own.*\n.*trust_remote_code=True"):
        models.transformers(folder, "cpu")


@pytest.mark.parametrize(
    ("kind", "said"), [("homemade", r"`homemade`.*\n.*--upgrade"), ("vit", "not generate text")]
)
def test_an_architecture_that_cannot_be_run_is_named(folder, kind, said):
    (folder / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(ModelError, match=said):
        models.transformers(folder, "cpu")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_file_that_is_cut_short_is_called_damaged(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(ModelError, match="damaged or cut short"):
        models.transformers(folder, "cpu")


def from_the_hub(kind):
    error = kind.__new__(kind)
    error.response = None
    return error


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (from_the_hub(hub.GatedRepoError), "it is gated"),
        (from_the_hub(hub.RepositoryNotFoundError), "no such model on the hub"),
        (from_the_hub(hub.RevisionNotFoundError), "no such revision"),
        (hub.LocalEntryNotFoundError("offline"), "the hub is out of reach"),
        (OSError(errno.ENOSPC, "No space left on device"), "the disk is full"),
    ],
)
def test_what_the_hub_refuses_is_told_apart(monkeypatch, error, said):
    def download(*arguments, **options):
        raise error

    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", download)
    # A whole commit hash leaves transformers nothing else to ask the hub.
    with pytest.raises(ModelError, match=said):
        models.transformers("nobody/nothing", "cpu", revision="0" * 40, local_files_only=True)


def test_an_unknown_failure_gets_its_own_words_and_no_advice(folder):
    configure(folder, hidden_size=30)
    with pytest.raises(ModelError, match="attention heads") as refusal:
        models.transformers(folder, "cpu")
    assert "Give the name" not in str(refusal.value)
