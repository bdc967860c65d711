import json

import pytest

from formcast import Generator, generate, grammars
from tests.scripted import PERSON, chat, noisy, scripted, watched

ALL = {"forced", "drafts", "prefix", "head"}
TEMPLATE = "Say who this is about, and answer with one JSON object, please: "


@pytest.mark.parametrize("output_type", [None, PERSON, grammars.regex(r"((ab|cd|e)+, ){6}")])
@pytest.mark.parametrize(
    "options",
    [{"temperature": 0}, {"top_p": 0.9}, {"temperature": 0, "repetition_penalty": 1.3}],
)
def test_batches_drafts_prefixes_and_the_cut_head_change_nothing(bytewise, output_type, options):
    generator = Generator(noisy(bytewise, memory=1), output_type, max_tokens=80, seed=5, **options)
    prompts = [TEMPLATE + "abcde"[:n] for n in range(1, 6)]
    plain = generator.run(prompts, shortcuts=(), batch_size=1)
    for batch_size in (1, 2, 16):
        fast = generator.run(prompts, batch_size=batch_size)
        assert [c.token_ids for c in fast] == [c.token_ids for c in plain]
        assert [c.finish_reason for c in fast] == [c.finish_reason for c in plain]


def test_a_real_model_answers_the_same_in_fewer_passes(smol):
    generator = Generator(smol, PERSON, temperature=0, max_tokens=60)
    prompts = [
        chat(TEMPLATE + "Ada Lovelace, 36, plays chess."),
        chat(TEMPLATE + "Bo rows. He's 9"),
    ]
    plain = generator.run(prompts, shortcuts=["forced"], batch_size=1)
    fast = generator.run(prompts)
    assert [c.token_ids for c in fast] == [c.token_ids for c in plain]
    assert sum(c.usage.drafted_tokens for c in fast) > 0
    assert sum(c.usage.forward_passes for c in fast) < sum(c.usage.forward_passes for c in plain)


@pytest.mark.parametrize(
    ("shortcut", "counter"),
    [
        ("forced", "forced_tokens"),
        ("drafts", "drafted_tokens"),
        ("prefix", "cached_tokens"),
        ("head", "cut_passes"),
    ],
)
def test_each_shortcut_is_counted_and_can_be_turned_off(bytewise, shortcut, counter):
    model = watched(scripted(bytewise, "Copy 'a few words': text=a few words"))
    generator = generate.regex(model, "text=[a-z ]+", heal=False)
    for shortcuts in (ALL, ALL - {shortcut}, [shortcut]):
        generator.run("Copy 'a few words': ")
        before = model.backend.passes
        completion = generator.run("Copy 'a few words': ", shortcuts=shortcuts)
        assert completion.text == "text=a few words"
        assert bool(getattr(completion.usage, counter)) == (shortcut in shortcuts)
        assert completion.usage.forward_passes == model.backend.passes - before


@pytest.mark.parametrize("whitespace", ["flexible", "spaced", "compact"])
@pytest.mark.parametrize("tokenizer", ["gpt2_tokenizer", "smol_tokenizer"])
def test_forced_tokens_keep_the_tokenizers_own_splits(request, tokenizer, whitespace):
    tokenizer = request.getfixturevalue(tokenizer)
    value = {"full_name": "Ada L.", "age_in_years": 36, "hobbies": ["rowing", "chess"]}
    layout = {"flexible": {"indent": 2}, "spaced": {}, "compact": {"separators": (",", ":")}}
    text = json.dumps(value, **layout[whitespace])
    grammar = grammars.json_schema(PERSON, whitespace=whitespace)
    completion = Generator(scripted(tokenizer, "Q\n" + text), grammar).run("Q\n", temperature=0)
    assert completion.token_ids == tokenizer.encode(text)
    assert completion.usage.forced_tokens >= 8


def test_drafts_are_fewer_where_a_token_costs_more(bytewise):
    model = noisy(bytewise, memory=1, sharpness=6)

    def wasted(token_cost):
        costly = watched(model, token_cost=token_cost)
        usage = generate.regex(costly, "[a-d]{200}").run("x", seed=0).usage
        return costly.backend.tokens - usage.output_tokens

    assert wasted(0.99) < wasted(0.01)


def test_a_wholly_forced_output_needs_no_pass(wordy):
    completion = generate.regex(wordy, "Nothing to decide here").run("a")
    assert (completion.value, completion.usage.forward_passes) == ("Nothing to decide here", 0)


def test_a_forced_run_may_be_longer_than_the_kernel_reports_at_once(gpt2_tokenizer):
    text = "hello world, " * 400 + "bye"
    completion = Generator(noisy(gpt2_tokenizer, context_length=9000), grammars.regex(text)).run(
        "a"
    )
    assert completion.token_ids == gpt2_tokenizer.encode(text)


def test_a_choice_takes_one_pass(gpt2):
    generator = generate.choice(gpt2, ["technical support", "billing"])
    completion = generator.run("My computer broke, so I called", temperature=0)
    assert (completion.value, completion.usage.forward_passes) == ("technical support", 1)
