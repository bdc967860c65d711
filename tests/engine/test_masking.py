"""A number ends where the model ends it, and starts as the model would start it."""

import re
from decimal import Decimal

import numpy as np
import pytest
from pydantic import BaseModel

from formcast import Generator, grammars, models


class Event(BaseModel):
    year: int


def writer(tokenizer, text):
    """Wants to write `text` after "Q\\n". Failing that it likes digits best, and seldom ends."""

    def next_logits(tokens):
        said = tokenizer.decode(tokens).removeprefix("Q\n")
        logits = np.zeros(len(tokenizer), np.float32)
        logits[tokenizer.encode("}")] = 25
        logits[tokenizer.encode("7")] = 50
        wish = text[len(said)] if text.startswith(said) and said != text else "!"
        logits[tokenizer.encode(wish)] = 75
        return logits

    return models.from_function(next_logits, tokenizer)


@pytest.mark.parametrize("options", [{"temperature": 0}, {"seed": 0}, {"logprobs": True}])
@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("1989, when", int, 1989),
        ("1989. Then", int, 1989),
        ("1989. Then", float, 1989.0),
        ("2.50 euros", float, 2.5),
        ("-3 degrees", Decimal, Decimal(-3)),
        ("12th", int | None, 12),
        ("1989, when", grammars.regex(r"\d+"), "1989"),
        ("A-12, and", grammars.regex(r"[A-Z]-\d{1,6}"), "A-12"),
        ('{"year":1989,"place"', Event, Event(year=1989)),
    ],
)
def test_a_number_does_not_run_on(bytewise, text, kind, value, options):
    completion = Generator(writer(bytewise, text), kind).run("Q\n", **options)
    assert (completion.value, completion.finish_reason) == (value, "complete")


def test_a_number_that_ends_with_its_budget_is_complete(bytewise):
    model = writer(bytewise, "1989, when")
    fitting, tight = (
        Generator(model, int).run("Q\n", max_tokens=n, on_limit="close") for n in (4, 3)
    )
    assert (fitting.value, fitting.finish_reason) == (1989, "complete")
    assert (tight.value, tight.finish_reason) == (198, "closed")


def test_a_number_goes_on_where_the_grammar_or_min_tokens_says_so(bytewise):
    model = writer(bytewise, "19, when")
    assert model("Q\n", grammars.regex(r"\d{4}"), temperature=0) == "1977"
    assert model("Q\n", int, min_tokens=3, temperature=0) == 197


@pytest.mark.parametrize("kind", [int, float, grammars.regex(r"\d+")])
@pytest.mark.parametrize("ending", ["", " "])
@pytest.mark.parametrize("name", ["gpt2", "smol"])
def test_a_real_model_gives_the_number_that_it_writes_freely(request, name, ending, kind):
    model, prompt = request.getfixturevalue(name), "The Berlin Wall fell in" + ending
    said = re.match(r" ?(\d+)", model(prompt, max_tokens=6, temperature=0))[1]
    assert float(model(prompt, kind, temperature=0, max_tokens=12)) == float(said)
