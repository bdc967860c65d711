import gc

import pytest
import torch

from formcast import Generator, ModelError, OptionError, generate, grammars, models
from tests.backends.helpers import full_pass, tiny_model
from tests.scripted import Watched, watched

TEMPLATE = "Here is a long instruction that every one of the rows starts with: "
WORD = grammars.regex("[a-z]{2,9}")


def test_a_prefix_is_computed_once_across_rows_samples_and_calls(toy):
    model = watched(toy)
    generator = generate.regex(model, "[a-z]")
    first, *others = generator.run([TEMPLATE + letter for letter in "abcd"])
    assert model.backend.tokens == len(TEMPLATE) + 4
    assert [c.usage.cached_tokens for c in (first, *others)] == [0, *[len(TEMPLATE)] * 3]
    generator.run(TEMPLATE + "xyz", samples=5)
    assert model.backend.tokens == len(TEMPLATE) + 4 + 2 + 5
    model.clear_cache()
    assert not model.backend.lengths
    assert generator.run(TEMPLATE + "a").usage.cached_tokens == 0


@pytest.mark.parametrize("prefix_tokens", [0, 100, 4096])
def test_memory_is_bounded_however_long_the_batch(toy, prefix_tokens):
    model = watched(toy, prefix_tokens)
    model([f"{n} " * 9 + "." for n in range(100)], WORD, batch_size=4)
    assert model.backend.most_rows == 4
    assert model.backend.most_slots <= 4 + prefix_tokens // 19
    assert sum(model.backend.lengths.values()) <= prefix_tokens


def test_a_long_batch_goes_to_the_engine_a_few_prompts_at_a_time(toy):
    model = watched(toy)
    stats = [model.stats() for _ in model.stream(["."] * 20, WORD, batch_size=4)]
    assert max(it.running + it.waiting for it in stats) in range(1, 5)


@pytest.mark.parametrize(
    "limits",
    [
        {"max_slots": 1},
        {"max_slots": 3},
        {"max_cached_tokens": 160},
        {"max_rows": 1, "cheap_rewind": False},
        {"max_slots": 2, "cheap_rewind": False},
    ],
)
def test_a_back_ends_limits_are_kept_and_change_no_result(toy, limits):
    def work(model):
        generator = Generator(model, WORD, seed=3)
        prompts = [TEMPLATE + letter for letter in "abcde"]
        session = model.session(TEMPLATE)
        streams = [generator.stream(prompt) for prompt in prompts]
        return [
            session.generate(WORD, seed=1),
            generator(prompts, samples=2),
            generator(prompts[:2], beams=3),
            [[chunk.text for chunk in chunks] for chunks in zip(*streams, strict=False)][:2],
            session.fork().generate(WORD, seed=1),
            generate.choice(model, ["ab", "cd", "efg"]).probabilities(TEMPLATE),
        ]

    assert work(watched(toy, **limits)) == work(toy)


def test_a_model_that_cannot_rewind_cheaply_shares_prefixes_without_rewinding(toy):
    model = watched(toy, cheap_rewind=False)
    completions = Generator(model, WORD).run([TEMPLATE + c for c in "abcdef"], batch_size=2)
    assert [c.usage.cached_tokens for c in completions[1:]] == [len(TEMPLATE)] * 5
    assert model.backend.rewinds == 0


def test_an_interrupted_call_leaks_no_slot_and_spoils_no_later_call(bytewise):
    fuse = iter(range(1000))

    def next_logits(tokens):
        if next(fuse) == 7:
            raise KeyboardInterrupt
        return torch.arange(len(bytewise)).roll(sum(tokens)).float()

    model = watched(models.from_function(next_logits, bytewise))
    generator = generate.regex(model, "[a-z]{9}", temperature=0)
    with pytest.raises(KeyboardInterrupt):
        generator(["a", "b", "c"])
    assert not model.backend.lengths
    assert generator(["a", "b"]) == generator(["a", "b"], shortcuts=())


@pytest.mark.parametrize("kind", ["llama", "mistral", "lfm2", "mamba", "t5"])
def test_every_kind_of_cache_gives_what_passes_with_no_cache_give(bytewise, kind):
    weights = tiny_model(kind, **({"full_attn_idxs": [1]} if kind == "lfm2" else {}))
    model = models.transformers(weights, tokenizer=bytewise)
    allowed = bytewise.encode("abc")

    def expected(prompt):
        tokens, source = bytewise.encode(prompt), None
        if kind == "t5":
            tokens, source = [weights.config.decoder_start_token_id], tokens
        for _ in range(16):
            tokens.append(allowed[full_pass(weights, tokens, source)[-1, allowed].argmax()])
        return bytewise.decode(tokens[-16:])

    prompts = [TEMPLATE + "abc" * n + "." for n in (0, 3, 1, 1)]
    wanted = [expected(prompt) for prompt in prompts]
    assert model(prompts, grammars.regex("[abc]{16}"), temperature=0, batch_size=3) == wanted
    session = model.session(prompts[1])
    halves = [session.generate(grammars.regex("[abc]{8}"), temperature=0) for _ in range(2)]
    assert "".join(halves) == wanted[1]


def test_rows_wait_or_are_computed_again_within_cache_tokens(toy):
    model = models.Model(Watched(toy.backend), cache_tokens=100)
    prompts = [f"Prompt number {n}" for n in range(8)]
    long = grammars.regex("[a-z]{80}")
    session = model.session("s" * 60)
    session.generate(WORD, seed=0)
    assert model(prompts, long, seed=0) == toy(prompts, long, seed=0)
    assert model("a", long, beams=3) == toy("a", long, beams=3)
    expected = toy(session.text, WORD, temperature=0)
    assert session.generate(WORD, temperature=0) == expected
    assert model.backend.most_tokens <= 100


def test_a_prompt_beyond_cache_tokens_is_refused_by_that_name(toy):
    model = models.Model(toy.backend, cache_tokens=50)
    with pytest.raises(ModelError, match="no room in cache_tokens=50"):
        model("x" * 50)
    assert Generator(model).run("x" * 40, min_tokens=99).usage.output_tokens == 10


@pytest.mark.parametrize("name", ["cache_tokens", "prefix_tokens"])
def test_a_loader_checks_the_sizes(bytewise, name):
    with pytest.raises(OptionError, match=f"{name}=-1"):
        models.from_function(lambda _: None, bytewise, **{name: -1})


def test_a_prefix_is_found_among_hundreds_of_kept_prompts(toy):
    model = models.Model(toy.backend)
    prompts = [f"{n:03} " * 10 for n in range(300)]
    for prompt in prompts:
        model(prompt + "?", max_tokens=1)
    again = Generator(model).run([prompt + "!" for prompt in prompts], max_tokens=1)
    assert {completion.usage.cached_tokens for completion in again} == {40}


def test_a_prefix_of_thousands_of_tokens_is_read_once_for_all_probabilities(bytewise):
    flat = models.from_function(lambda _: torch.zeros(258), bytewise, context_length=9000)
    model = models.Model(Watched(flat.backend))
    choose = generate.choice(model, ["yes", "no"])
    choose.probabilities(["word " * 1200 + f"{n}:" for n in range(16)])
    choose.probabilities("word " * 1200 + "last:")
    assert model.backend.tokens < 6300


def test_the_next_turn_of_a_plain_history_reuses_the_last_output(toy):
    model = watched(toy)
    reply = model(TEMPLATE + ".", WORD, seed=0)
    completion = Generator(model, WORD).run(TEMPLATE + "." + reply + " More:")
    assert completion.usage.cached_tokens >= len(TEMPLATE + reply)


def test_a_model_that_cannot_rewind_keeps_what_separate_calls_share(toy):
    model = watched(toy, cheap_rewind=False)
    cached = [Generator(model, WORD).run(TEMPLATE + c).usage.cached_tokens for c in "abcd"]
    assert cached == [0, 0, len(TEMPLATE), len(TEMPLATE)]
    assert model.backend.rewinds == 0


def test_a_discarded_model_frees_its_slots(toy):
    backend = Watched(toy.backend)
    models.Model(backend)(TEMPLATE, WORD)
    gc.collect()
    assert not backend.lengths
