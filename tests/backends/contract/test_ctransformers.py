import numpy as np
import pytest

from formcast import ModelError, OptionError, generate, grammars, models
from formcast.models import Extension
from tests.backends.contract import files

pytestmark = pytest.mark.extras


def load_llm(path, model_type):
    import ctransformers

    return ctransformers.AutoModelForCausalLM.from_pretrained(
        str(path), model_type=model_type, threads=1
    )


@pytest.fixture(scope="module")
def gpt2_llm():
    return load_llm(files.gpt2_ggml(), "gpt2")


@pytest.fixture(params=["ggjt", "gguf"])
def llama_llm(request, tmp_path, pieces):
    write = files.write_tiny_ggjt if request.param == "ggjt" else files.write_tiny_gguf
    return load_llm(write(tmp_path / "llama.bin", pieces), "llama")


@pytest.fixture
def evaluated(gpt2_llm, monkeypatch):
    """The number of tokens in each call of the LLM's `eval`."""
    sizes, evaluate = [], gpt2_llm.eval

    def counted(tokens, **options):
        sizes.append(len(tokens))
        evaluate(tokens, **options)

    monkeypatch.setattr(gpt2_llm, "eval", counted)
    return sizes


def test_a_loaded_llama_needs_nothing_else(llama_llm):
    label = generate.choice(models.ctransformers(llama_llm), ["Positive", "Negative"])
    assert label("The soup was 日本語🙂.\nLabel:") in ("Positive", "Negative")


@pytest.mark.parametrize(
    "text", ["The parcel", " left", "  two\n\ndays ", "日本語🙂" * 200, "a\x00 soup\x00", " " * 99]
)
def test_sentencepiece_is_followed(llama_llm, pieces, text):
    tokenizer = models.ctransformers(llama_llm).backend.tokenizer
    tokens = tokenizer.vocabulary.tokens

    def spelled(ids):
        # The older format has two tokens for some bytes, and cannot tell them apart.
        return [tokens[token] for token in ids]

    assert spelled(tokenizer.encode_prompt(text)) == spelled(pieces.encode(text, add_bos=True))
    assert spelled(tokenizer.encode_text(text)) == spelled(pieces.encode("\n" + text)[2:])


def test_llamas_control_tokens_are_never_text(llama_llm):
    vocabulary = models.ctransformers(llama_llm).vocabulary
    assert (vocabulary.special_ids, vocabulary.eos_ids) == ((0, 1, 2), (2,))


def test_a_shared_prefix_is_computed_once(gpt2_llm, evaluated):
    label = generate.choice(models.ctransformers(gpt2_llm), ["yes", "no"])
    start = "Answer with yes or no, and with nothing else at all. " * 3
    label(start + "Is ice cold?")
    assert sum(evaluated) > 39
    evaluated.clear()
    label([start + "Is fire cold?", start + "Is snow white?"])
    assert sum(evaluated) < 16


def test_a_batch_costs_no_more_than_its_rows(gpt2_llm, evaluated):
    prompts = ["Once upon a time", "The weather today is", "In the first chapter"]
    models.ctransformers(gpt2_llm)(prompts, max_tokens=8, min_tokens=8, samples=2)
    assert sum(evaluated) <= 3 * (4 + 2 * 8)


def test_the_llm_can_be_used_directly_in_between(gpt2_llm):
    model = models.ctransformers(gpt2_llm)
    expected = model("Once upon a time", max_tokens=6, temperature=0)
    session = model.session("Once upon a time")
    first = session.generate(max_tokens=3, temperature=0)
    gpt2_llm("Something else entirely", max_new_tokens=3)
    assert first + session.generate(max_tokens=3, temperature=0) == expected


def test_the_context_is_never_overrun(tiny_gguf):
    model = models.ctransformers(tiny_gguf, context_length=32, threads=1)
    backend = model.backend
    slot = backend.open()
    assert np.isfinite(backend.extend([Extension(slot, [7] * 32)])).all()
    with pytest.raises(ModelError, match="33 tokens do not fit the model's context of 32"):
        backend.extend([Extension(slot, [7])])
    completion = generate.regex(model, r"[a-z]+\.").run("The parcel", seed=0)
    assert completion.usage.prompt_tokens + completion.usage.output_tokens <= 32
    assert completion.text.endswith(".")


def test_a_large_batch_size_does_not_overflow_the_library():
    model = models.ctransformers(files.gpt2_ggml(), model_type="gpt2", threads=1, batch_size=1024)
    assert model(" word" * 400, grammars.regex("[0-9]")).isdigit()


def test_a_given_tokenizer_brings_its_chat_template(gpt2_llm):
    from tests.conftest import GPT2, load_tokenizer

    messages = [{"role": "user", "content": "A digit?"}]
    with pytest.raises(ModelError, match="no chat template"):
        models.ctransformers(gpt2_llm)(messages, int)
    tokenizer = load_tokenizer(GPT2)
    tokenizer.chat_template = "{% for m in messages %}Q: {{ m.content }}\n{% endfor %}A:"
    assert models.ctransformers(gpt2_llm, tokenizer)(messages, grammars.regex("[0-9]")).isdigit()


def test_another_models_tokenizer_is_refused(gpt2_llm, smol_tokenizer):
    with pytest.raises(ModelError, match="not this model's"):
        models.ctransformers(gpt2_llm, smol_tokenizer)


@pytest.mark.parametrize("model_type", [None, "llama", "mpt", "no such type"])
def test_a_wrong_model_type_is_an_error(model_type):
    with pytest.raises(ModelError, match="model_type is right"):
        models.ctransformers(files.gpt2_ggml(), model_type=model_type)


def test_a_file_too_new_points_to_llama_cpp():
    with pytest.raises(ModelError, match=r"models\.llamacpp"):
        models.ctransformers(files.smol_gguf())


def test_bad_arguments_are_named(gpt2_llm, tmp_path):
    with pytest.raises(ModelError, match="there is no file"):
        models.ctransformers(tmp_path / "absent.bin")
    with pytest.raises(ModelError, match="cannot load a dict"):
        models.ctransformers({})
    with pytest.raises(OptionError, match="unknown option 'n_ctx'"):
        models.ctransformers(files.gpt2_ggml(), n_ctx=64)
    with pytest.raises(OptionError, match="loaded already"):
        models.ctransformers(gpt2_llm, threads=2)


@pytest.mark.parametrize(
    ("name", "value"), [("batch_size", None), ("threads", "1"), ("threads", 10**6)]
)
def test_a_setting_that_is_read_only_when_running_is_checked_at_once(tmp_path, pieces, name, value):
    path = files.write_tiny_ggjt(tmp_path / "llama.bin", pieces)
    with pytest.raises(OptionError, match=f"{name}={value!r}"):
        models.ctransformers(path, model_type="llama", **{name: value})
