from enum import Enum

import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from formcast import GrammarError, ModelError, OptionError, generate
from tests.scripted import constant, watched

PROMPT = "The largest city in the United States is"


def log_probability(weights, prompt, tokens):
    with torch.no_grad():
        logits = weights(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(1)[range(len(tokens)), tokens].sum()


@pytest.mark.parametrize(
    ("prompt", "read", "lead"),
    [(PROMPT, PROMPT, " "), (PROMPT + " ", PROMPT, " "), (PROMPT + "\n", PROMPT + "\n", "")],
)
def test_each_whole_option_is_scored_in_its_natural_spelling(
    gpt2, gpt2_hf, gpt2_tokenizer, prompt, read, lead
):
    options = ["New York", "New York City", "Chicago", "Los Angeles"]
    spellings = [gpt2_tokenizer.encode(lead + option) for option in options]
    spellings[0].append(gpt2_tokenizer.eos_token_id)
    scores = [log_probability(gpt2_hf, gpt2_tokenizer.encode(read), s) for s in spellings]
    expected = dict(zip(options, torch.stack(scores).softmax(0).tolist(), strict=True))
    assert generate.choice(gpt2, options).probabilities(prompt) == pytest.approx(expected, rel=1e-2)


def test_the_options_take_one_pass_after_the_prompt(toy):
    model = watched(toy, prefix_tokens=0)
    shares = generate.choice(model, ["ab", "ac", "xyz", ""]).probabilities("a prompt\n")
    assert sum(shares.values()) == pytest.approx(1)
    assert model.backend.passes == 2
    assert not model.backend.lengths


def test_options_keep_to_the_batch_size_and_share_their_first_tokens(toy):
    model = watched(toy)
    options = [f"{n} x y" for n in range(10, 50)]
    shares = generate.choice(model, options).probabilities("Pick\n", batch_size=2)
    assert model.backend.most_rows == 2
    alone = [generate.regex(toy, o).run("Pick\n", logprobs=True).logprob for o in options]
    assert list(shares.values()) == pytest.approx(torch.tensor(alone).softmax(0).tolist(), rel=1e-3)
    assert model.backend.tokens < 5 + 40 * 5


def test_a_batch_of_many_options_gives_a_dict_a_prompt(toy):
    generator = generate.choice(toy, [f"{n:03}" for n in range(1000)])
    first, second = generator.probabilities(["a", "b"])
    assert first == generator.probabilities("a") != second
    assert len(first) == 1000


def test_the_keys_of_an_enum_are_its_members(toy):
    class Mood(Enum):
        HAPPY = "happy"
        SAD = "sad"

    assert list(generate.choice(toy, Mood).probabilities("a")) == [Mood.HAPPY, Mood.SAD]


def test_refusals(toy):
    with pytest.raises(OptionError, match="needs a choice"):
        generate.regex(toy, "a+").probabilities("a")
    with pytest.raises(ModelError, match="longest option"):
        generate.choice(toy, ["a" * 50, "b"]).probabilities("a" * 390)


def test_an_option_is_scored_only_in_tokens_that_spell_it():
    model = constant(AutoTokenizer.from_pretrained("google/flan-t5-small"), {})

    def shares(*options):
        return list(generate.choice(model, options).probabilities("Which?").values())

    assert shares("東京", "Paris") == [0, 1]
    assert shares("a b", "a\nb") == [1, 0]
    assert shares("yes", "yes👍", "no") == pytest.approx([0.5, 0, 0.5])
    one_space, two_spaces = shares("a b", "a  b")
    assert one_space > two_spaces > 0
    with pytest.raises(GrammarError, match="cannot spell '👍'"):
        shares("👍", "👎")


def test_a_vocabulary_with_no_space_scores_options_without_one():
    letters = Tokenizer(models.BPE({"a": 0, "b": 1}, []))
    letters.decoder = decoders.Fuse()
    model = constant(PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="<eos>"), {})
    shares = generate.choice(model, ["a", "b"]).probabilities("ab")
    assert shares == pytest.approx({"a": 0.5, "b": 0.5})
