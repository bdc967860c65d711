"""Where a prompt ends and its output begins: healing, leading spaces, encoder-decoder models."""

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from formcast import generate, models
from tests.scripted import constant, scripted

FLAN = "google/flan-t5-small"


@pytest.fixture(scope="module")
def flan():
    return models.transformers(FLAN, "cpu")


def test_a_prompt_that_ends_in_a_space_is_healed(gpt2):
    generator = generate.text(gpt2, 3, temperature=0)
    healed, natural = (
        generator.run("The Eiffel Tower is in "),
        generator.run("The Eiffel Tower is in"),
    )
    assert healed.token_ids == natural.token_ids
    assert " " + healed.text == natural.text
    assert generator.run("The Eiffel Tower is in ", heal=False).token_ids != natural.token_ids


def test_any_last_token_is_healed_on_request(gpt2_tokenizer):
    model = scripted(gpt2_tokenizer, "See http://example")
    assert model("See http:", heal=True) == "//example"
    assert generate.regex(model, "/+[a-z]+")("See http:", heal=True) == "//example"


def test_healing_gives_way_where_it_would_waste_the_budget(smol_tokenizer):
    completion = generate.regex(constant(smol_tokenizer, {"7": 9}), "[0-9]").run("n ", max_tokens=1)
    assert (completion.value, completion.finish_reason) == ("7", "complete")


def test_a_space_that_the_tokenizer_trims_is_not_healed():
    tokenizer = AutoTokenizer.from_pretrained(FLAN)
    model = constant(tokenizer, {})
    shares = generate.choice(model, ["yes", "no"]).probabilities
    assert shares("Answer ") == shares("Answer") == pytest.approx({"yes": 0.5, "no": 0.5})


def test_a_choice_may_begin_with_a_space_only_after_a_word(gpt2_tokenizer):
    generator = generate.choice(constant(gpt2_tokenizer, {" No": 20, "Yes": 5}), ["Yes", "No"])
    completion = generator.run("Label:")
    assert (completion.text, completion.value) == ("No", "No")
    assert completion.token_ids == gpt2_tokenizer.encode(" No")
    assert generator("Label: ") == "No"
    assert generator("Label:\n") == "Yes"


def test_options_that_begin_with_a_space_keep_it(gpt2_tokenizer):
    model = constant(gpt2_tokenizer, {" No": 20})
    assert generate.choice(model, ["No", " No"])("Label:") == " No"


def test_an_encoder_decoder_model_writes_what_transformers_does(flan):
    weights = AutoModelForSeq2SeqLM.from_pretrained(FLAN)
    tokenizer = AutoTokenizer.from_pretrained(FLAN)
    prompts = ["Translate to German: The house is small.", "What colour is the sky?"]
    for prompt, ours in zip(prompts, flan(prompts, max_tokens=12, temperature=0), strict=True):
        theirs = weights.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=12)
        assert ours == tokenizer.decode(theirs[0], skip_special_tokens=True)


def test_sentencepieces_leading_space_is_allowed_and_stripped(flan):
    prompt = "Is this review positive or negative? I loved every minute."
    choice = generate.choice(flan, ["positive", "negative"])
    for generator in (choice, generate.regex(flan, "[a-z]+")):
        completion = generator.run(prompt, temperature=0)
        assert completion.value == "positive"
        assert [flan.vocabulary.tokens[t] for t in completion.token_ids] == [b" positive"]
    assert choice.probabilities(prompt)["positive"] > 0.8
