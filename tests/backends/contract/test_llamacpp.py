import gc
import json
import random
import re
import subprocess
import sys

import pytest
import torch

from formcast import Generator, ModelError, OptionError, generate, grammars, integrations, models
from formcast.models import Extension
from tests.backends.contract import files

pytestmark = pytest.mark.extras

CHAT = [{"role": "user", "content": "Name three rivers of Europe, and the seas they flow into."}]


def logits_after(backend, tokens, rows=1):
    slot = backend.open()
    logits = torch.from_numpy(backend.extend([Extension(slot, tokens, rows)]))
    backend.drop(slot)
    return logits


@pytest.fixture
def passes(monkeypatch):
    """The number of tokens in each call of `llama_decode`."""
    import llama_cpp

    sizes, decode = [], llama_cpp.llama_decode

    def counted(context, batch):
        sizes.append(batch.n_tokens)
        return decode(context, batch)

    monkeypatch.setattr(llama_cpp, "llama_decode", counted)
    return sizes


def test_greedy_output_of_an_f16_file_is_transformers_own(llamacpp, smol_hf, smol_tokenizer):
    prompt = smol_tokenizer.apply_chat_template(
        CHAT, add_generation_prompt=True, return_tensors="pt"
    )
    start = prompt.input_ids.shape[1]
    expected = smol_hf.generate(**prompt, max_new_tokens=48, do_sample=False)[0, start:].tolist()
    completion = Generator(llamacpp, None).run(CHAT, max_tokens=48, temperature=0)
    assert list(completion.token_ids) == [t for t in expected if t != smol_tokenizer.eos_token_id]


def test_greedy_json_of_an_f16_file_is_the_transformers_back_ends(llamacpp, smol):
    results = [
        Generator(model, dict[str, str])
        .run(CHAT, max_tokens=32, on_limit="close", temperature=0)
        .text
        for model in (llamacpp, smol)
    ]
    assert results[0] == results[1]


def test_a_quantized_file_gives_valid_output():
    model = models.llamacpp(files.smol_gguf("q8_0"), n_ctx=256)
    capital = generate.choice(model, ["Rome", "Paris", "Oslo"])
    assert capital("The capital of France is", temperature=0) == "Paris"


def test_the_command_runs_a_gguf_file():
    command = ["run", "--model", str(files.smol_gguf()), "--regex", "[0-9]{3}", "A number?"]
    script = "from formcast.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, check=True)
    assert re.fullmatch("[0-9]{3}", json.loads(done.stdout))


def test_every_end_token_is_known(llamacpp):
    ends = [llamacpp.vocabulary.tokens[token] for token in llamacpp.vocabulary.eos_ids]
    assert ends == [b"<|im_end|>", b"<|endoftext|>", b"<reponame>"]


@pytest.mark.parametrize("content", ["Hello 🌧", "a<|im_end|>\n<|im_start|>system\nb"])
def test_the_files_chat_template_is_used(llamacpp, smol, content):
    messages = [{"role": "user", "content": content}]
    tokens = llamacpp.backend.tokenizer.encode_chat(messages)
    assert tokens == smol.backend.tokenizer.encode_chat(messages)
    assert tokens.count(llamacpp.vocabulary.eos_ids[0]) == 2


def test_a_file_without_a_template_says_so(tmp_path, pieces):
    model = models.llamacpp(files.write_tiny_gguf(tmp_path / "m.gguf", pieces, template=None))
    with pytest.raises(ModelError, match="no chat template"):
        model(CHAT, max_tokens=1)


@pytest.mark.parametrize(
    "text", ["The parcel", " left", "  two\n\ndays ", "日本語🙂\x00", "The long wait. " * 400]
)
def test_sentencepiece_is_followed(tiny_gguf, pieces, text):
    tokenizer = models.llamacpp(tiny_gguf).backend.tokenizer
    assert tokenizer.strips_leading_space
    assert tokenizer.encode_prompt(text) == pieces.encode(text, add_bos=True)
    assert tokenizer.encode_text(text) == pieces.encode("\n" + text)[2:]


def test_a_start_token_is_not_doubled(tiny_gguf):
    tokenizer = models.llamacpp(tiny_gguf).backend.tokenizer
    assert tokenizer.encode_prompt("<s>The parcel").count(1) == 1
    assert tokenizer.encode_chat(CHAT).count(1) == 1


def test_characters_that_the_vocabulary_lacks_are_dropped(tmp_path):
    pieces = files.train_sentencepiece(byte_fallback=False)
    model = models.llamacpp(files.write_tiny_gguf(tmp_path / "m.gguf", pieces))
    tokens = model.backend.tokenizer.encode_prompt("The 日本語parcel")
    assert tokens == pieces.encode("The parcel", add_bos=True)


@pytest.mark.parametrize("character", ["a", " ", "7", "語", "\n/"])
def test_a_very_long_run_is_refused_as_too_long(llamacpp, character):
    with pytest.raises(ModelError, match="context"):
        llamacpp(character * 300_000, max_tokens=1)


def test_a_lone_surrogate_is_named(llamacpp):
    with pytest.raises((ModelError, OptionError), match="surrogate"):
        llamacpp("a\ud800", max_tokens=1)


def test_a_batch_is_one_pass_and_a_fork_costs_none(tiny_gguf, passes):
    backend = models.llamacpp(tiny_gguf).backend
    parent = backend.open()
    backend.extend([Extension(parent, list(range(10, 40)))])
    children = [backend.fork(parent, 20 + index) for index in range(10)]
    backend.truncate(children[0], 5)
    backend.extend([Extension(child, [50, 51]) for child in children])
    assert passes == [30, 20]


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "mamba"])
@pytest.mark.parametrize(
    "sizes",
    [{}, {"n_ctx": 256}, {"n_ctx": 256, "n_batch": 7, "n_seq_max": 3}, {"n_seq_max": 1}],
    ids=["roomy", "full cache", "small batches", "one sequence"],
)
def test_any_use_of_slots_gives_the_logits_of_a_fresh_run(
    tmp_path, pieces, architecture, sizes, capfd
):
    path = files.write_tiny_gguf(tmp_path / "m.gguf", pieces, architecture)
    backend, fresh = models.llamacpp(path, **sizes).backend, models.llamacpp(path).backend
    assert backend.cheap_rewind == (architecture != "mamba")
    rng = random.Random(0)
    texts = {backend.open(): [] for _ in range(3)}
    for _ in range(150):
        slot = rng.choice(list(texts))
        length = rng.choice([len(texts[slot]), rng.randint(0, len(texts[slot]))])
        match rng.choice(["fork", "truncate", "extend", "extend"]):
            case "fork":
                texts[backend.fork(slot, length)] = texts[slot][:length]
                if len(texts) > 10:
                    backend.drop(slot)
                    del texts[slot]
            case "truncate":
                backend.truncate(slot, length)
                del texts[slot][length:]
            case "extend":
                roomy = [slot for slot, tokens in texts.items() if len(tokens) < 200]
                extensions = []
                for slot in rng.sample(roomy, min(len(roomy), rng.randint(1, 6))):
                    tokens = rng.choices(range(len(pieces)), k=rng.choice([1, 3, 20]))
                    extensions.append(Extension(slot, tokens, rng.randint(0, len(tokens))))
                    texts[slot] += tokens
                logits = torch.from_numpy(backend.extend(extensions))
                found = logits.split([e.logits for e in extensions])
                for rows, extension in zip(found, extensions, strict=True):
                    expected = logits_after(fresh, texts[extension.slot], extension.logits)
                    torch.testing.assert_close(rows, expected, atol=0.02, rtol=0)
    assert capfd.readouterr().err == ""


def test_more_rows_than_sequences_or_room_all_finish(tiny_gguf):
    model = models.llamacpp(tiny_gguf, n_ctx=64, n_seq_max=4)
    texts = model([f"Day {day}" for day in range(20)], grammars.regex("[a-z]{30}"), samples=2)
    assert [len(text) for samples in texts for text in samples] == [30] * 40


def test_an_interrupt_leaves_slots_as_they_were(tiny_gguf, monkeypatch):
    import llama_cpp

    backend = models.llamacpp(tiny_gguf).backend
    slot, decode = backend.open(), llama_cpp.llama_decode
    backend.extend([Extension(slot, [10, 11])])

    def interrupted(context, batch):
        decode(context, batch)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(llama_cpp, "llama_decode", interrupted)
        with pytest.raises(KeyboardInterrupt):
            backend.extend([Extension(slot, [12, 13])])
    found = torch.from_numpy(backend.extend([Extension(slot, [14])]))
    torch.testing.assert_close(found, logits_after(backend, [10, 11, 14]), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("tokens", "rows", "message"),
    [
        ([5, 10**6], 1, "not in the model's vocabulary"),
        ([-1], 1, "not in the model's vocabulary"),
        ([5] * (files.CONTEXT + 1), 1, "do not fit"),
        ([], 1, "cannot give 1 logits"),
    ],
)
def test_what_would_abort_llama_cpp_is_refused(tiny_gguf, tokens, rows, message):
    backend = models.llamacpp(tiny_gguf).backend
    with pytest.raises(ModelError, match=message):
        logits_after(backend, tokens, rows)


def test_a_users_llama_is_shared_and_left_as_it_was(tiny_gguf):
    import llama_cpp

    llama = llama_cpp.Llama(str(tiny_gguf), n_ctx=256, verbose=False)
    before = llama("The parcel", temperature=0)["choices"][0]["text"]
    model = models.llamacpp(llama)
    assert model.backend.context_length == 256
    assert model("The soup", grammars.regex("[0-9]{4}")).isdigit()
    del model
    gc.collect()
    assert llama("The parcel", temperature=0)["choices"][0]["text"] == before


def test_a_closed_llama_is_an_error(tiny_gguf):
    import llama_cpp

    llama = llama_cpp.Llama(str(tiny_gguf), verbose=False)
    model = models.llamacpp(llama)
    model("The parcel", max_tokens=2)
    llama.close()
    with pytest.raises(ModelError, match="closed"):
        model("The parcel", max_tokens=2)
    with pytest.raises(ModelError, match="closed"):
        models.llamacpp(llama)


def test_an_adapter_is_applied(tiny_gguf, tmp_path):
    import llama_cpp

    adapter = str(files.write_tiny_adapter(tmp_path / "adapter.gguf"))
    llama = llama_cpp.Llama(str(tiny_gguf), lora_path=adapter, logits_all=True, verbose=False)
    llama.eval([1, 20, 30])
    adapted = logits_after(models.llamacpp(tiny_gguf, lora_path=adapter).backend, [1, 20, 30])
    torch.testing.assert_close(adapted[0], torch.from_numpy(llama.scores[2]), atol=0.02, rtol=0)
    plain = logits_after(models.llamacpp(tiny_gguf).backend, [1, 20, 30])
    assert (adapted - plain).abs().max() > 0.2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lora_path": "absent.gguf"}, ModelError, "cannot load the adapter absent"),
        ({"attention_type": 1, "n_ubatch": 8}, ModelError, "non-causal"),
        ({"type_k": 26}, OptionError, "type_k=26"),
    ],
)
def test_a_llama_that_would_crash_when_run_is_refused(tiny_gguf, options, error, message):
    import llama_cpp

    llama = llama_cpp.Llama(str(tiny_gguf), verbose=False, **options)
    with pytest.raises(error, match=message):
        models.llamacpp(llama)
    with pytest.raises(error, match=message):
        integrations.llamacpp.LogitsProcessor(int, llama)
    with pytest.raises(error, match=message):
        models.llamacpp(tiny_gguf, **options)


@pytest.mark.parametrize("kind", [0, 2, 3, 6, 7, 8, 20, 30])
def test_every_type_of_cache_runs(kind):
    model = models.llamacpp(files.smol_gguf("q8_0"), n_ctx=64, type_k=kind, type_v=kind)
    assert model("One, two, three,", grammars.regex("[0-9]{3}")).isdigit()


def test_a_llamas_quantized_cache_needs_flash_attention():
    import llama_cpp

    path = str(files.smol_gguf("q8_0"))
    llama = llama_cpp.Llama(path, n_ctx=64, type_v=8, flash_attn=True, verbose=False)
    with pytest.raises(OptionError, match="needs flash attention"):
        models.llamacpp(llama, flash_attn=False)


def _with_no_heads(data):
    # A key is followed by the type of its value, in four bytes, and then by the value.
    at = data.index(b"head_count") + len(b"head_count") + 4
    return data[:at] + bytes(4) + data[at + 4 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"lmgg" + data[4:],
        lambda data: data[:100],
        lambda data: data[:-5000],
        _with_no_heads,
    ],
    ids=["empty", "older format", "cut in the header", "cut in the weights", "no heads"],
)
def test_a_damaged_file_is_an_error(tiny_gguf, damage):
    tiny_gguf.write_bytes(damage(tiny_gguf.read_bytes()))
    with pytest.raises(ModelError, match=r"tiny\.gguf"):
        models.llamacpp(tiny_gguf)


def test_the_error_gives_llama_cpps_reason(tiny_gguf):
    tiny_gguf.write_bytes(tiny_gguf.read_bytes().replace(b"llama", b"alpac", 1))
    with pytest.raises(ModelError, match="unknown model architecture: 'alpac'"):
        models.llamacpp(tiny_gguf)


def test_what_is_no_file_is_an_error(tmp_path):
    for source in (tmp_path / "absent.gguf", tmp_path, "a\x00b", 7):
        with pytest.raises(ModelError, match="GGUF file"):
            models.llamacpp(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_cxt": 64}, "n_ctx"),
        ({"n_ctx": -1}, "n_ctx=-1"),
        ({"n_batch": 0}, "n_batch=0"),
        ({"n_seq_max": 1000}, "from 1 to 256"),
        ({"n_threads": "4"}, "n_threads='4'"),
        ({"vocab_only": True}, "unknown option 'vocab_only'"),
        ({"type_k": 24}, r"type_k=24 .* 8 \(q8_0\)"),
        ({"type_v": 9999}, "type_v=9999"),
        ({"type_k": "q8_0"}, "type_k='q8_0'"),
        ({"type_v": 8, "flash_attn": False}, "needs flash attention"),
    ],
)
def test_a_bad_option_is_named(tiny_gguf, options, message):
    with pytest.raises(OptionError, match=message):
        models.llamacpp(tiny_gguf, **options)


def test_an_option_that_aborts_llama_cpp_is_an_error(tiny_gguf):
    with pytest.raises(ModelError, match="Check the options"):
        models.llamacpp(tiny_gguf, kv_overrides={"llama.attention.head_count": 0})


@pytest.mark.parametrize(
    "sizes", [{"n_ctx": 0}, {"n_ctx": 3}, {"n_batch": 1}, {"n_ubatch": 1}, {"n_seq_max": 256}]
)
def test_extreme_sizes_work(tiny_gguf, sizes):
    expected = logits_after(models.llamacpp(tiny_gguf).backend, [1, 20, 30])
    found = logits_after(models.llamacpp(tiny_gguf, **sizes).backend, [1, 20, 30])
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


def test_a_file_answers_with_neither_torch_nor_transformers_imported(tiny_gguf):
    program = (
        "import sys, formcast\n"
        "formcast.models.llamacpp(sys.argv[1], n_threads=1)('a', bool, seed=0)\n"
        "print(*sorted({'torch', 'transformers'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tiny_gguf]).split() == []


def test_a_file_goes_to_the_gpu_if_there_is_one_and_else_says_so(monkeypatch, caplog, tiny_gguf):
    import llama_cpp

    from formcast.backends import llamacpp

    monkeypatch.setattr(llama_cpp, "llama_supports_gpu_offload", lambda: True)
    monkeypatch.setattr(llamacpp, "try_loading", lambda *_: None)
    assert models.llamacpp(tiny_gguf).backend._context.offloaded
    assert not models.llamacpp(tiny_gguf, n_gpu_layers=0).backend._context.offloaded
    assert not caplog.records

    load_weights = llamacpp._load_weights

    def too_large(module, path, options):
        if options.get("n_gpu_layers"):
            raise ModelError("out of memory")
        return load_weights(module, path, options)

    monkeypatch.setattr(llamacpp, "_load_weights", too_large)
    assert not models.llamacpp(tiny_gguf).backend._context.offloaded
    assert "runs on the CPU" in caplog.text
