import re
import subprocess
import sys

import pydantic
import pytest
import torch
import transformers

from formcast import BudgetError, ModelError, OptionError, Vocabulary, grammars
from formcast.integrations.transformers import LogitsProcessor
from tests.chat.templates import CALLING, tokenizer_for

PATTERN = r"( [a-z]{2,5}){2}: \d\d\."
WORDS = grammars.regex(PATTERN)
PROMPT = "The list: one two: 12. one two: 12."


class Pet(pydantic.BaseModel):
    name: str
    legs: int


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = transformers.AutoTokenizer.from_pretrained("gpt2", padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


@pytest.fixture(scope="module")
def assistant():
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2))
    model.generation_config.assistant_confidence_threshold = 0
    return model.eval()


@pytest.fixture
def run(gpt2_hf, tokenizer):
    def texts(prompts, processor, model=gpt2_hf, **options):
        torch.manual_seed(0)
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        options = {"max_new_tokens": 20, "pad_token_id": tokenizer.pad_token_id, **options}
        output = model.generate(**inputs, logits_processor=[processor], **options)
        new = output[:, inputs.input_ids.shape[1] :]
        return tokenizer.batch_decode(new, skip_special_tokens=True)

    return texts


def allowed(processor, *rows):
    scores = processor(torch.tensor(rows), torch.zeros(len(rows), 6))
    return [row.isfinite().nonzero().flatten().tolist() for row in scores]


def letters(pattern):
    """A processor over the tokens a, b, c, d and an end token, 4."""
    vocabulary = Vocabulary([b"a", b"b", b"c", b"d", b"<end>"], eos_ids=[4], special_ids=[4])
    return LogitsProcessor(grammars.regex(pattern), vocabulary)


def test_it_is_there_after_a_plain_import():
    script = (
        "import sys, formcast\n"
        "formcast.integrations\n"
        "assert 'torch' not in sys.modules\n"
        "formcast.integrations.transformers.LogitsProcessor"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 3},
        {"num_beams": 2, "do_sample": True},
        {"no_repeat_ngram_size": 1, "min_new_tokens": 12},
    ],
    ids=["samples", "beams", "sampled beams", "processors that ban what is allowed"],
)
def test_every_row_of_a_batch_is_valid(run, tokenizer, options):
    texts = run([PROMPT, "Short"], LogitsProcessor(WORDS, tokenizer), **options)
    assert len(texts) == 2 * options.get("num_return_sequences", 1)
    assert all(re.fullmatch(PATTERN, text) for text in texts)


def test_more_beams_than_valid_texts_still_give_a_valid_one(run, tokenizer):
    processor = LogitsProcessor(grammars.choice(["7"]), tokenizer)
    assert run(PROMPT, processor, num_beams=4) == ["7"]


def test_assisted_decoding_gives_what_plain_decoding_gives(run, tokenizer, assistant):
    processor = LogitsProcessor(WORDS, tokenizer)
    expected = run(PROMPT, processor)
    assert re.fullmatch(PATTERN, expected[0])
    assert run(PROMPT, processor, assistant_model=assistant) == expected
    assert run(PROMPT, processor, prompt_lookup_num_tokens=4) == expected
    [sampled] = run(PROMPT, processor, assistant_model=assistant, do_sample=True)
    assert re.fullmatch(PATTERN, sampled)


@pytest.mark.parametrize("do_sample", [False, True])
def test_an_assistant_may_have_another_tokenizer(run, tokenizer, smol_tokenizer, do_sample):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(smol_tokenizer),
        n_layer=1,
        n_embd=16,
        n_head=2,
        bos_token_id=1,
        eos_token_id=2,
    )
    processor = LogitsProcessor(WORDS, tokenizer)
    [text] = run(
        PROMPT,
        processor,
        assistant_model=transformers.GPT2LMHeadModel(config).eval(),
        tokenizer=tokenizer,
        assistant_tokenizer=smol_tokenizer,
        do_sample=do_sample,
    )
    assert re.fullmatch(PATTERN, text)
    assert do_sample or [text] == run(PROMPT, processor)


@pytest.mark.parametrize("options", [{"num_beams": 2}, {"do_sample": True, "temperature": 0.7}])
def test_the_grammar_wins_over_bans_that_were_made_finite(run, tokenizer, options):
    processor = LogitsProcessor(grammars.choice(["Paris", "Rome"]), tokenizer, max_tokens=8)
    options = {**options, "remove_invalid_values": True, "min_new_tokens": 5, "max_new_tokens": 8}
    assert run("The capital of France is", processor, **options) in (["Paris"], ["Rome"])


def test_a_prompt_that_holds_the_last_output_starts_a_new_one(run, tokenizer):
    processor = LogitsProcessor(grammars.regex("( no){3}"), tokenizer)
    for prompt in ("Say", "Say no", "Say no no no no", "Say no no no no no no no<|endoftext|>"):
        assert run(prompt, processor) == [" no no no"]


def test_max_tokens_keeps_the_output_valid(run, tokenizer):
    processor = LogitsProcessor(Pet, tokenizer, max_tokens=14)
    for text in run(["My pet:"] * 3, processor, max_new_tokens=14, do_sample=True):
        Pet.model_validate_json(text)


def test_it_works_in_a_pipeline(gpt2_hf, tokenizer):
    pipeline = transformers.pipeline("text-generation", gpt2_hf, tokenizer=tokenizer, device="cpu")
    results = pipeline(
        [PROMPT, "Short", "Third"],
        logits_processor=[LogitsProcessor(WORDS, tokenizer)],
        batch_size=2,
        max_new_tokens=20,
        return_full_text=False,
    )
    assert [bool(re.fullmatch(PATTERN, r["generated_text"])) for [r] in results] == [True] * 3


def test_it_works_with_an_encoder_and_a_decoder(tokenizer):
    end = tokenizer.eos_token_id
    config = transformers.T5Config(
        vocab_size=len(tokenizer) + 7, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2
    )
    output = transformers.T5ForConditionalGeneration(config).generate(
        **tokenizer(PROMPT, return_tensors="pt"),
        logits_processor=[LogitsProcessor(WORDS, tokenizer)],
        max_new_tokens=20,
        decoder_start_token_id=end,
        eos_token_id=end,
    )
    assert re.fullmatch(PATTERN, tokenizer.decode(output[0], skip_special_tokens=True))


def test_a_loop_of_ones_own_may_reorder_rows_and_go_back():
    processor = letters("abc|bd")
    assert allowed(processor, [3, 3], [3, 3]) == [[0, 1], [0, 1]]
    assert allowed(processor, [3, 3, 0], [3, 3, 1]) == [[1], [3]]
    assert allowed(processor, [3, 3, 1, 3], [3, 3, 0, 1]) == [[4], [2]]
    assert allowed(processor, [3, 3, 0, 1, 2]) == [[4]]
    assert allowed(processor, [3, 3, 1]) == [[3]]
    assert allowed(processor, [2, 2, 2, 2]) == [[0, 1]]


def test_a_row_that_has_ended_or_left_the_grammar_may_only_end():
    processor = letters("a?")
    allowed(processor, [3], [3])
    assert allowed(processor, [3, 4], [3, 2]) == [[4], [4]]
    assert allowed(processor, [3, 4, 5], [3, 2, 0]) == [[4], [4]]


def test_reset_starts_a_new_output():
    processor = letters("ab")
    allowed(processor, [3])
    processor.reset()
    assert allowed(processor, [3, 0]) == [[0]]


def test_scores_are_left_alone_and_free_text_masks_nothing(tokenizer):
    scores = torch.ones(1, len(tokenizer))
    assert LogitsProcessor(int, tokenizer)(torch.tensor([[1]]), scores).isneginf().any()
    assert (LogitsProcessor(str, tokenizer)(torch.tensor([[1]]), scores) == 1).all()


def test_bad_arguments_are_refused_at_once(tokenizer):
    with pytest.raises(BudgetError):
        LogitsProcessor(Pet, tokenizer, max_tokens=2)
    with pytest.raises(OptionError, match="max_tokens"):
        LogitsProcessor(Pet, tokenizer, max_tokens=-1)
    with pytest.raises(ModelError, match="not a tokenizer"):
        LogitsProcessor(Pet, "gpt2")
    with pytest.raises(OptionError, match="no end token"):
        LogitsProcessor(int, Vocabulary([b"1"]))


def test_tools_are_called_in_the_format_of_the_tokenizers_template():
    tokenizer = tokenizer_for(CALLING["python"])
    tools = grammars.tools([{"name": "ping"}], choice="required", parallel=False)
    processor, tokens = LogitsProcessor(tools, tokenizer), tokenizer.encode("a")
    for token in tokenizer.encode("<|calls|>[ping()]<|called|>"):
        scores = processor(torch.tensor([tokens]), torch.zeros(1, len(tokenizer)))
        assert scores[0, token] == 0
        tokens.append(token)
