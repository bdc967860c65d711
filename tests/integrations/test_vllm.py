"""vLLM's real loader, base class and parameters, on request state laid out as its runner's is.

The engine itself needs a GPU, and is not run.
"""

import json
import re
from importlib.metadata import entry_points
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
import torch

from formcast import LimitError, Matcher, Vocabulary, apply_masks, grammars
from formcast.integrations._follower import INCOMPLETE
from tests.conftest import load_tokenizer

pytestmark = pytest.mark.extras

NAME = "formcast.integrations.vllm:LogitsProcessor"
SLOTS, WIDTH, END = 4, 50304, 50256
CLOSE = {"formcast_on_limit": "close"}
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@pytest.fixture(scope="module")
def interface():
    from vllm.v1.worker.gpu.sample import logits_processor

    return logits_processor


def params(max_tokens=16, options=None, **arguments):
    from vllm.sampling_params import SamplingParams

    return SamplingParams(max_tokens=max_tokens, extra_args=arguments or None, **options or {})


class Runner:
    """Does for the processor what vLLM's model runner does."""

    def __init__(self, interface, tokenizer="gpt2"):
        self.interface = interface
        self.states = SimpleNamespace(
            device=torch.device("cpu"),
            max_num_reqs=SLOTS,
            vocab_size=WIDTH,
            all_token_ids=SimpleNamespace(gpu=torch.zeros(SLOTS, 64, dtype=torch.int32)),
            total_len=SimpleNamespace(gpu=torch.zeros(SLOTS, dtype=torch.int32)),
            prompt_len=SimpleNamespace(np=np.zeros(SLOTS, np.int32)),
            prefill_len=SimpleNamespace(np=np.zeros(SLOTS, np.int32)),
        )
        model_config = SimpleNamespace(
            tokenizer=tokenizer,
            tokenizer_revision=None,
            trust_remote_code=False,
            try_get_generation_config=lambda: {"eos_token_id": END},
        )
        [self.processor] = interface.build_custom_logits_processors(
            SimpleNamespace(model_config=model_config), self.states, False, [NAME]
        )

    def add(self, slot, sampling_params, prompt=(464, 3290), output=()):
        self.states.prompt_len.np[slot] = len(prompt)
        self.states.total_len.gpu[slot] = 0
        self.commit(slot, [*prompt, *output])
        return self.processor.add_request(slot, sampling_params)

    def commit(self, slot, tokens):
        start = self.states.total_len.gpu[slot].item()
        self.states.all_token_ids.gpu[slot, start : start + len(tokens)] = torch.tensor(tokens)
        self.states.total_len.gpu[slot] += len(tokens)

    def tokens(self, slot):
        return self.states.all_token_ids.gpu[slot, : self.states.total_len.gpu[slot]].tolist()

    def step(self, drafts, logits=None):
        """The logits of a step, for the requests and their draft tokens in `drafts`."""
        rows = [
            (slot, offset, token, len(self.tokens(slot)) - 1 + offset)
            for slot, draft in drafts.items()
            for offset, token in enumerate([self.tokens(slot)[-1], *draft])
        ]
        slots, offsets, inputs, positions = torch.tensor(rows, dtype=torch.int32).T
        context = self.interface.LogitsContext(
            expanded_idx_mapping=slots,
            idx_mapping=torch.tensor(list(drafts), dtype=torch.int32),
            idx_mapping_np=np.array(list(drafts), np.int32),
            expanded_local_pos=offsets,
            input_ids=inputs,
            pos=positions,
            seq_lens_upper_bound_np=np.array([len(self.tokens(slot)) for slot in drafts]),
        )
        logits = torch.zeros(len(rows), WIDTH) if logits is None else logits
        return self.processor.apply(logits, context)


@pytest.fixture
def runner(interface):
    return Runner(interface)


@pytest.fixture(scope="module")
def expected(gpt2_tokenizer):
    vocabulary = Vocabulary.from_tokenizer(gpt2_tokenizer)

    def logits(pattern, tokens):
        matcher = Matcher(grammars.regex(pattern), vocabulary)
        for token in tokens:
            matcher.accept(token)
        words, row = np.zeros(vocabulary.mask_words, np.int32), torch.zeros(WIDTH)
        matcher.fill_mask(words)
        apply_masks(row, words)
        return row

    return logits


def test_it_loads_only_when_named(runner, interface):
    assert isinstance(runner.processor, interface.LogitsProcessor)
    assert not [e for e in entry_points(group="vllm.logits_processors") if "formcast" in e.value]


def test_a_real_models_requests_each_follow_their_own_constraint(runner, gpt2_hf, gpt2_tokenizer):
    requests = [
        params(8, formcast_json_schema=json.dumps(SCHEMA), **CLOSE),
        params(8, formcast_choice=["yes", "no"]),
        params(8, formcast_gbnf='root ::= "(" [0-9]+ ")"', **CLOSE),
        params(8, formcast_lark='start: "a" start | "b"', **CLOSE),
    ]
    for slot, request in enumerate(requests):
        assert runner.add(slot, request)
    running = list(range(SLOTS))
    for _ in range(8):
        running.reverse()
        if running:
            with torch.no_grad():
                logits = gpt2_hf(torch.tensor(list(map(runner.tokens, running)))).logits[:, -1]
            chosen = runner.step(dict.fromkeys(running, ()), logits).argmax(-1).tolist()
            for slot, token in zip(running, chosen, strict=True):
                runner.commit(slot, [token])
            running = [slot for slot in running if runner.tokens(slot)[-1] != END]
    outputs = [runner.tokens(slot)[2:] for slot in range(SLOTS)]
    texts = gpt2_tokenizer.batch_decode(outputs, skip_special_tokens=True)
    jsonschema.validate(json.loads(texts[0]), SCHEMA)
    assert re.fullmatch(r"(yes|no) \(\d+\) a*b", " ".join(texts[1:]))


def test_rows_of_drafts_get_the_masks_after_them(runner, expected, gpt2_tokenizer):
    a, b, c, x = gpt2_tokenizer.convert_tokens_to_ids(list("abcx"))
    runner.add(3, params(formcast_regex="abcd"), output=[a])
    runner.add(0, params())
    runner.add(1, params(formcast_regex="xy"))
    logits = runner.step({3: [b, c], 0: [a], 1: [-1]})
    for row, tokens in enumerate([[a], [a, b], [a, b, c]]):
        assert torch.equal(logits[row], expected("abcd", tokens))
    assert not logits[3:5].any()
    assert torch.equal(logits[5], expected("xy", []))

    runner.commit(3, [b])
    logits = runner.step({3: [x, c]})
    assert torch.equal(logits[0], expected("abcd", [a, b]))
    assert logits.isfinite().any(-1).all()


def test_the_answer_follows_reasoning_that_the_prompt_has_opened(interface, tmp_path, expected):
    tokenizer = load_tokenizer("gpt2")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:"
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
        "{{ m.content }}<|endoftext|>{% endfor %}"
        "{% if add_generation_prompt %}assistant:<think>{% endif %}"
    )
    tokenizer.save_pretrained(tmp_path)
    runner, seven = Runner(interface, str(tmp_path)), params(formcast_regex="7")
    opened, words = tokenizer.encode("assistant:<think>\n"), tokenizer.encode("Let me see")
    runner.add(0, seven, opened)
    runner.add(1, seven, opened, words + tokenizer.encode("</think>7"))
    runner.add(2, seven, tokenizer.encode("assistant:<think></think>"))
    reasoning, answered, closed = runner.step({0: (), 1: (), 2: ()})
    assert reasoning[words[0]] == 0 > reasoning[END]
    assert torch.equal(answered, expected("7", tokenizer.encode("7")))
    assert torch.equal(closed, expected("7", []))


def test_a_slot_forgets_its_last_request(runner, expected):
    runner.add(2, params(formcast_regex="a+"), output=[64, 64])
    runner.step({2: ()})
    runner.add(2, params(formcast_regex="[0-9]"), prompt=[1, 2, 3])
    assert torch.equal(runner.step({2: ()})[0], expected("[0-9]", []))
    assert not runner.add(2, params(other="argument"))
    assert not runner.step({2: ()}).any()


def test_the_budget_changes_the_mask_only_if_asked(runner, expected):
    runner.add(0, params(2, formcast_regex="[ab]+c"), output=[64])
    runner.add(1, params(2, formcast_regex="[ab]+c", **CLOSE), output=[64])
    free, closing = runner.step({0: (), 1: ()})
    assert torch.equal(free, expected("[ab]+c", [64]))
    assert free[64] == 0 > closing[64]


def test_a_budget_too_small_leaves_the_grammar_in_force(runner, expected):
    runner.add(0, params(1, formcast_regex="(1 ){9}", **CLOSE))
    assert torch.equal(runner.step({0: ()})[0], expected("(1 ){9}", []))


def test_a_request_that_fails_in_the_engine_ends_alone(runner, expected, caplog):
    runner.add(0, params(formcast_regex="("))
    runner.add(1, params(formcast_regex="a"))
    logits = runner.step({0: (), 1: ()})
    assert torch.equal(logits[0], expected(re.escape(INCOMPLETE), []))
    assert torch.equal(logits[1], expected("a", []))
    assert "cannot be followed" in caplog.text


def test_a_request_that_fails_in_mid_output_says_so_in_its_text(runner, gpt2_tokenizer):
    def advance(tokens):
        raise LimitError("too much work")

    runner.add(0, params(formcast_regex="[0-9]+"))
    runner.step({0: ()})
    runner.commit(0, gpt2_tokenizer.encode("12"))
    runner.processor._followers[0].advance = advance
    while (token := runner.step({0: ()})[0].argmax().item()) != END:
        runner.commit(0, [token])
    assert gpt2_tokenizer.decode(runner.tokens(0)[2:]) == "12" + INCOMPLETE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"formcast_json_schema": "{"}, "JSON"),
        ({"formcast_json_schema": False}, "unsatisfiable"),
        ({"formcast_json_schema": "[" * 10**5}, "JSON|nest"),
        ({"formcast_regex": r"(a)\1"}, "back-reference"),
        ({"formcast_regex": 7}, "as text"),
        ({"formcast_regex": "a", "formcast_on_limit": "pause"}, "close"),
        ({"formcast_choice": []}, "option"),
        ({"formcast_choice": "yes"}, "JSON"),
        ({"formcast_json": "{}"}, "formcast_json_schema"),
        ({"formcast_regex": "a", "formcast_lark": "b"}, "give one of"),
        ({"formcast_regex": "a", "options": {"min_tokens": 5}}, "min_tokens"),
        ({"formcast_regex": "a", "options": {"ignore_eos": True}}, "ignore_eos"),
        ({"formcast_regex": "a", "options": {"thinking_token_budget": 0}}, "thinking_token"),
    ],
)
def test_a_bad_request_is_refused_on_admission(interface, arguments, message):
    from vllm.exceptions import VLLMValidationError

    validate = interface.build_custom_logits_processors_params_validator([NAME])
    validate(params(formcast_json_schema=SCHEMA))
    with pytest.raises(VLLMValidationError, match=message):
        validate(params(**arguments))
