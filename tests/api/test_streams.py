import asyncio
import json
import threading

import pytest
import torch

from formcast import Generator, OptionError, OutputError, generate, grammars, models
from tests.scripted import PERSON, scripted, watched


def texts(stream):
    return [chunk.text for chunk in stream]


def test_chunks_hold_whole_characters(bytewise):
    generator = generate.text(scripted(bytewise, "x東京🌧é"))
    assert texts(generator.stream("x")) == ["東", "京", "🌧", "é", ""]
    assert generator("x", max_tokens=5) == "東"


def test_a_batch_streams_what_it_runs(toy):
    generator = Generator(
        toy, PERSON, seed=2, samples=2, batch_size=3, max_tokens=90, on_limit="close"
    )
    chunks = list(generator.stream(["a", "b"]))
    for index, expected in enumerate(c for row in generator.run(["a", "b"]) for c in row):
        *earlier, last = own = [chunk for chunk in chunks if chunk.index == index]
        assert "".join(map(str, own)) == last.completion.text == expected.text
        assert not any(chunk.completion for chunk in earlier)
        assert last.partial == json.loads(expected.text)
        assert any(list(chunk.partial or ()) == ["full_name"] for chunk in earlier)


@pytest.mark.parametrize("tokenizer", ["bytewise", "gpt2_tokenizer"])
@pytest.mark.parametrize(
    ("stop_at", "expected"),
    [
        ("STOP", "one STO two"),
        (["three", "woST"], "one STO t"),
        ("one", ""),
        ("three!", "one STO twoSTOP three"),
    ],
)
def test_a_stop_string_never_leaks(request, tokenizer, stop_at, expected):
    model = scripted(request.getfixturevalue(tokenizer), "Q\none STO twoSTOP three")
    chunks = list(generate.text(model).stream("Q\n", stop_at=stop_at))
    completion = chunks[-1].completion
    assert "".join(texts(chunks)) == completion.value == expected
    assert completion.finish_reason == ("complete" if stop_at == "three!" else "stop")


@pytest.mark.parametrize(
    ("stop_at", "expected"), [("<pad>", "a"), ("<pad>b", "a"), ("a<pad>", ""), ("pad", "ab")]
)
def test_a_stop_string_may_spell_a_special_token(bytewise, stop_at, expected):
    model = scripted(bytewise, "xa<pad>b")
    assert "".join(texts(generate.text(model).stream("x", stop_at=stop_at))) == expected


def test_stop_when_sees_the_text_after_each_token_even_a_drafted_one(bytewise):
    model = scripted(bytewise, "abcdefgh abcdefgh")
    assert model("abcdefgh a", stop_when=lambda text: "e" in text) == "bcde"


def test_a_stopped_output_has_a_value_only_if_it_is_valid(bytewise):
    model = scripted(bytewise, "x12,34,56.")
    assert model("x", grammars.regex(r"\d+(,\d+)*\.?"), stop_at=",5") == "12,34"
    completion = generate.regex(model, r"[\d,]+\.").run("x", stop_at=",")
    assert (completion.text, completion.finish_reason) == ("12", "stop")
    with pytest.raises(OutputError, match="before it was valid"):
        _ = completion.value


def test_leaving_a_stream_frees_its_cache(toy):
    model = watched(toy)
    for _ in generate.regex(model, "[a-z]{50}").stream(["a", "b", "c"]):
        assert len(model.backend.lengths) == 3
        break
    assert not model.backend.lengths


def test_a_stream_refuses_retries(toy):
    with pytest.raises(OptionError, match="retries"):
        generate.text(toy).stream("a", retries=1)


def test_astream_gives_the_same_chunks_also_side_by_side(toy):
    generator = generate.regex(toy, "[a-z]{9}", seed=1)

    async def collect(prompt):
        return "".join([chunk.text async for chunk in generator.astream(prompt)])

    async def main():
        return await asyncio.gather(*map(collect, "abc"))

    assert asyncio.run(main()) == [generator(prompt) for prompt in "abc"]


def test_cancelling_astream_in_the_middle_of_a_pass_frees_its_cache(bytewise):
    started, go_on = threading.Event(), threading.Event()

    def next_logits(tokens):
        started.set()
        assert go_on.wait(30)
        return torch.zeros(len(bytewise))

    model = watched(models.from_function(next_logits, bytewise))

    async def main():
        task = asyncio.ensure_future(anext(generate.regex(model, "[a-z]{9}").astream("a")))
        await asyncio.to_thread(started.wait)
        task.cancel()
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert not model.backend.lengths
