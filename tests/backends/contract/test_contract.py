"""What every back end must do, checked on a real model against the same weights in transformers.

To try a back end of your own, add a row to `BACKENDS`.
"""

import datetime
import enum
import json
import math
import re
from typing import Annotated, Literal, NamedTuple

import jsonschema
import numpy as np
import pydantic
import pytest
import torch
from transformers import DynamicCache

from formcast import BudgetError, Generator, ModelError, generate, grammars, models
from formcast.api.options import Options
from formcast.local.context import context_of
from formcast.local.hidden_states import hidden_states
from formcast.models import Extension

pytestmark = pytest.mark.filterwarnings("ignore:.*max_tokens")


class Backend(NamedTuple):
    fixture: str
    weights: str
    """Names the fixtures of the float32 transformers model, and of its tokenizer."""
    tolerance: float
    """How far a log-probability may be from that model's."""
    layers: tuple[int, ...] = ()
    """Which of that model's hidden states it gives for the depths 0.25 and 0.75."""


BACKENDS = [
    pytest.param(Backend("gpt2", "gpt2", 0.002, (3, 9)), id="transformers"),
    pytest.param(Backend("function", "gpt2", 0.002), id="from_function"),
    pytest.param(Backend("llamacpp", "smol", 0.06, (30,)), id="llamacpp", marks=pytest.mark.extras),
    pytest.param(
        Backend("ctransformers", "gpt2", 0.1), id="ctransformers", marks=pytest.mark.extras
    ),
]
PROMPTS = ["The capital of France is", "Once upon a time, in a village by the sea, there", "1, 2,"]
REVIEW = "Review: Lovely food.\nLabel: Positive\nReview: This restaurant was very bad!\nLabel:"


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Person(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(max_length=12)]
    age: Annotated[int, pydantic.Field(ge=0, le=120)]
    colour: Colour


@pytest.fixture(scope="module")
def function(gpt2_hf, gpt2_tokenizer):
    seen, cache = [], DynamicCache()

    @torch.inference_mode()
    def next_logits(tokens):
        shared = 0
        while shared < min(len(seen), len(tokens) - 1) and seen[shared] == tokens[shared]:
            shared += 1
        if shared < len(seen):
            cache.crop(shared - len(seen))
        seen[:] = tokens
        return gpt2_hf(torch.tensor([tokens[shared:]]), cache=cache, logits_to_keep=1).logits[0, -1]

    return models.from_function(next_logits, gpt2_tokenizer)


@pytest.fixture(scope="module", params=BACKENDS)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def model(request, case):
    return request.getfixturevalue(case.fixture)


@pytest.fixture(scope="module")
def backend(model):
    return model.backend


@pytest.fixture(scope="module")
def reference(request, case):
    return request.getfixturevalue(f"{case.weights}_hf")


@pytest.fixture(scope="module")
def tokenizer(request, case):
    return request.getfixturevalue(f"{case.weights}_tokenizer")


@pytest.fixture(scope="module")
def logprobs(reference):
    @torch.inference_mode()
    def after_each(tokens):
        return reference(torch.tensor([tokens])).logits[0].log_softmax(-1)

    return after_each


@pytest.fixture
def assert_follows(case, logprobs):
    def check(logits, tokens):
        """`logits` are those after the last of `tokens`."""
        logits = torch.as_tensor(logits)
        assert logits.dtype == torch.float32
        expected = logprobs(tokens)[-len(logits) :]
        torch.testing.assert_close(logits.log_softmax(-1), expected, atol=case.tolerance, rtol=0)

    return check


class TestTokenizer:
    def test_tokens_are_the_models_own_bytes(self, model, tokenizer):
        own = models.tokenizer_from(tokenizer).vocabulary
        assert model.vocabulary.tokens == own.tokens
        assert set(model.vocabulary.eos_ids) >= set(own.eos_ids)
        assert set(model.vocabulary.special_ids) >= set(own.special_ids)

    @pytest.mark.parametrize(
        "text",
        [
            "Hello, world. It's 2024-03-14!",
            ' {"unbelievably": [1.5,\n\n    true]}\t',
            "日本語🙂" * 40,
            "naïve \x00 café",
            "Words that go on and on, well past any one part. " * 120,
        ],
        ids=["plain", "spaces", "more bytes than characters", "nul", "long"],
    )
    def test_text_is_split_as_the_model_was_trained(self, backend, tokenizer, text):
        assert backend.tokenizer.encode_text(text) == tokenizer.encode(text, verbose=False)

    def test_only_a_raw_prompt_can_spell_a_control_token(self, backend, tokenizer):
        text = f"a{tokenizer.eos_token}b"
        assert backend.tokenizer.encode_prompt(text) == tokenizer.encode(text)
        assert tokenizer.eos_token_id not in backend.tokenizer.encode_text(text)

    def test_an_empty_prompt_has_a_token(self, backend):
        assert len(backend.tokenizer.encode_prompt("")) == 1


class TestSlots:
    def test_slots_grow_together_each_by_its_own_tokens(self, backend, tokenizer, assert_follows):
        a, b, c = map(tokenizer.encode, PROMPTS)
        first, second, third = backend.open(), backend.open(), backend.open()
        start = [Extension(first, a[:2], 0), Extension(second, b[:-1], 2)]
        assert_follows(backend.extend(start), b[:-1])
        rest = [Extension(third, c), Extension(first, a[2:], 3), Extension(second, b[-1:])]
        logits = backend.extend(rest)
        for rows, tokens in zip(torch.as_tensor(logits).split([1, 3, 1]), (c, a, b), strict=True):
            assert_follows(rows, tokens)
        for slot in (first, second, third):
            backend.drop(slot)

    def test_forks_and_cuts_leave_other_slots_alone(self, backend, tokenizer, assert_follows):
        other, story, _ = map(tokenizer.encode, PROMPTS)
        parent = backend.open()
        backend.extend([Extension(parent, story)])
        whole, part = backend.fork(parent, len(story)), backend.fork(parent, 4)
        backend.truncate(parent, 2)
        assert_follows(backend.extend([Extension(parent, other)]), story[:2] + other)
        backend.drop(parent)
        logits = backend.extend([Extension(whole, other), Extension(part, other)])
        assert_follows(logits[:1], story + other)
        assert_follows(logits[1:], story[:4] + other)
        backend.drop(whole)
        backend.drop(part)

    def test_logits_for_some_ids_are_those_columns(self, backend, tokenizer):
        tokens, ids = tokenizer.encode(PROMPTS[0]), np.array([900, 7, 31000])
        first, second = backend.open(), backend.open()
        some = backend.extend([Extension(first, tokens)], ids)
        everything = backend.extend([Extension(second, tokens)])
        torch.testing.assert_close(some, everything[:, ids], atol=0.1, rtol=0)
        backend.drop(first)
        backend.drop(second)


class TestHiddenStates:
    def test_they_are_transformers_own_if_there_are_any(self, case, model, reference):
        contexts = [context_of(f"Text:\n{prompt}", model) for prompt in PROMPTS]
        texts = [(context, len(context) - 3) for context in contexts]
        states = hidden_states(model, texts, [0.25, 0.75], Options())
        assert model.has_hidden_states == bool(case.layers)
        if not case.layers:
            with pytest.raises(ModelError, match="no hidden states"):
                next(states)
            return
        for context, found in zip(contexts, states, strict=True):
            with torch.inference_mode():
                every = reference(torch.tensor([context.tokens]), output_hidden_states=True)
            expected = torch.stack([every.hidden_states[n][0, 3:] for n in case.layers], dim=1)
            assert found.shape == expected.shape
            assert (torch.from_numpy(found) - expected).norm() < case.tolerance * expected.norm()


class TestTypes:
    @pytest.mark.parametrize(
        ("output_type", "kind"),
        [(Person, Person), (int, int), (bool, bool), (Colour, Colour), (datetime.date,) * 2],
    )
    def test_a_python_type_gives_an_instance(self, model, output_type, kind):
        assert (
            type(model("An example:\n", output_type, max_tokens=30, on_limit="close", seed=1))
            is kind
        )

    def test_a_schema_gives_valid_json(self, model):
        schema = {"type": "array", "items": {"type": "integer", "maximum": 9}, "minItems": 2}
        jsonschema.validate(
            model("Some numbers:\n", schema, max_tokens=12, on_limit="close", seed=2), schema
        )

    def test_a_regex_may_need_several_tokens_a_character(self, model):
        pattern = r"[🌧🙂]東京\d"
        assert re.fullmatch(pattern, generate.regex(model, pattern)("天気🙂", seed=3))

    def test_a_grammar_is_followed(self, model):
        grammar = grammars.lark('start: "(" start ")" | "x"')
        assert grammar.matches(
            model("Brackets: (", grammar, max_tokens=9, on_limit="close", seed=4)
        )

    def test_a_choice_follows_the_prompt(self, model):
        assert generate.choice(model, ["Positive", "Negative"])(REVIEW, temperature=0) == "Negative"


class TestGenerating:
    def test_greedy_text_is_transformers_own(self, model, reference, tokenizer):
        prompt = tokenizer(PROMPTS[1], return_tensors="pt")
        expected = reference.generate(**prompt, max_new_tokens=12, do_sample=False)[0, -12:]
        completion = Generator(model, None).run(PROMPTS[1], max_tokens=12, temperature=0)
        assert list(completion.token_ids) == expected.tolist()
        assert completion.text == tokenizer.decode(expected)

    def test_a_batch_gives_what_its_rows_give_alone(self, model):
        text = Generator(model, None, max_tokens=5, temperature=0)
        assert text(PROMPTS) == [text(prompt) for prompt in PROMPTS]

    def test_samples_differ_and_a_seed_repeats_them(self, model):
        text = Generator(model, grammars.regex("[a-z ]{8}"), samples=3)
        first = text(PROMPTS[1], seed=5)
        assert len(set(first)) == 3
        assert text(PROMPTS[1], seed=5) == first
        assert text(PROMPTS[1], seed=6) != first

    def test_a_rows_seed_does_not_depend_on_the_batch(self, model):
        text = Generator(model, None, max_tokens=4, top_k=4)
        assert text(PROMPTS[:2], seed=[7, 8])[1] == text(PROMPTS[1:2], seed=[8])[0]

    def test_beams_give_a_valid_text(self, model):
        pattern = "( [a-z]{2,6}){2}"
        assert re.fullmatch(pattern, model(PROMPTS[1], grammars.regex(pattern), beams=2))

    def test_a_stream_adds_up_to_its_completion(self, model):
        person = Generator(model, Person, max_tokens=30, on_limit="close", seed=9)
        chunks = list(person.stream("A person as JSON:\n"))
        completion = chunks[-1].completion
        assert len(chunks) > 1
        assert "".join(map(str, chunks)) == completion.text
        assert Person.model_validate_json(completion.text) == completion.value

    def test_a_stream_left_early_leaves_the_model_usable(self, model):
        text = Generator(model, None, max_tokens=4, temperature=0)
        expected = text(PROMPTS[0])
        stream = text.stream(PROMPTS[0])
        next(stream)
        stream.close()
        assert text(PROMPTS[0]) == expected


class TestSessions:
    def test_chunks_give_what_one_call_gives(self, model):
        session = model.session(PROMPTS[1])
        chunks = [session.generate(max_tokens=3, temperature=0) for _ in range(3)]
        assert "".join(chunks) == model(PROMPTS[1], max_tokens=9, temperature=0)

    def test_a_fork_goes_its_own_way(self, model):
        session = model.session(PROMPTS[1])
        fork = session.fork()
        fork.append(" was a mood, and it was")
        assert fork.generate(Literal["happy", "sad"], seed=1) in ("happy", "sad")
        assert session.text == PROMPTS[1]
        options = {"max_tokens": 3, "temperature": 0}
        assert session.generate(**options) == model(PROMPTS[1], **options)

    def test_a_paused_output_is_resumed(self, model):
        session = model.session("A person as JSON:\n")
        assert session.run(Person, max_tokens=4, on_limit="pause", seed=2).finish_reason == "length"
        assert isinstance(session.resume(max_tokens=30, on_limit="close").value, Person)


class TestBudgets:
    def test_an_output_is_closed_within_its_budget(self, model):
        completion = Generator(model, dict[str, str]).run(
            'Stories:\n{"a": "Once upon a time, in a village by the sea, there was a fisherman"}\n',
            max_tokens=6,
            on_limit="close",
            temperature=0,
        )
        assert completion.finish_reason == "closed"
        assert len(completion.token_ids) <= 6
        assert json.loads(completion.text) == completion.value

    def test_too_small_a_budget_is_refused(self, model):
        with pytest.raises(BudgetError):
            model("A person:", Person, max_tokens=2)

    def test_the_partial_text_comes_with_the_error(self, model):
        with pytest.raises(BudgetError) as caught:
            model("Words:", grammars.regex("[a-z ]+0"), max_tokens=3, seed=0)
        assert re.fullmatch("[a-z ]+", caught.value.text)

    def test_a_prompt_past_the_context_is_refused(self, model, backend):
        with pytest.raises(ModelError, match="context"):
            model(" word" * (backend.context_length + 1), max_tokens=1)


class TestProbabilities:
    def test_options_are_weighed_as_the_model_weighs_them(self, case, model, tokenizer, logprobs):
        def likelihood(option):
            prompt, answer = tokenizer.encode(REVIEW), tokenizer.encode(f" {option}")
            rows = logprobs(prompt + answer[:-1])[-len(answer) :]
            return math.exp(sum(row[token] for row, token in zip(rows, answer, strict=True)))

        weights = {option: likelihood(option) for option in ("Positive", "Negative", "Not sure")}
        expected = {option: weight / sum(weights.values()) for option, weight in weights.items()}
        found = generate.choice(model, list(weights)).probabilities(REVIEW)
        assert found == pytest.approx(expected, rel=2 * case.tolerance)

    def test_logprob_is_the_sum_over_the_output(self, case, model, tokenizer, logprobs):
        completion = Generator(model, None).run(PROMPTS[1], max_tokens=3, seed=3, logprobs=True)
        tokens = list(completion.token_ids)
        rows = logprobs(tokenizer.encode(PROMPTS[1]) + tokens[:-1])[-3:]
        expected = sum(row[token].item() for row, token in zip(rows, tokens, strict=True))
        assert completion.logprob == pytest.approx(expected, abs=3 * case.tolerance)
