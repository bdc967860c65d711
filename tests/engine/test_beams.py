from itertools import product

import pytest

from formcast import OutputError, generate
from tests.scripted import constant, watched


def test_enough_beams_find_the_likeliest_texts(toy):
    texts = ["-".join(letters) for letters in product("abc", repeat=3)]
    logprob = {t: generate.regex(toy, t).run("x", logprobs=True).logprob for t in texts}
    best = sorted(texts, key=logprob.get, reverse=True)[:3]
    model = watched(toy, prefix_tokens=0)
    found = generate.regex(model, "[abc]-[abc]-[abc]").run("x", beams=9, samples=3, logprobs=True)
    assert [c.text for c in found] == best
    assert [c.logprob for c in found] == pytest.approx([logprob[text] for text in best])
    assert not model.backend.lengths


def test_free_beams_are_those_of_transformers(gpt2, gpt2_hf, gpt2_tokenizer):
    inputs = gpt2_tokenizer("This is a prompt", return_tensors="pt")
    theirs = gpt2_hf.generate(**inputs, max_new_tokens=6, num_beams=3, do_sample=False)
    ours = generate.text(gpt2, 6).run("This is a prompt", beams=3)
    assert ours.token_ids == theirs[0, 4:].tolist()


def test_beams_work_in_batches_streams_and_sessions_and_keep_the_budget(toy):
    generator = generate.regex(toy, "[a-z]{3,}!", beams=3, max_tokens=5, on_limit="close")
    alone = [generator.run(prompt).text for prompt in "ab"]
    assert all(generator.grammar.matches(text) and len(text) <= 5 for text in alone)
    assert [c.text for c in generator.run(["a", "b"])] == alone
    assert [chunk.text for chunk in generator.stream("a")] == alone[:1]
    session = toy.session("a")
    session.run(generator.grammar, beams=3, max_tokens=5, on_limit="close")
    assert session.generate(max_tokens=5, temperature=0) == toy(
        "a" + alone[0], max_tokens=5, temperature=0
    )


def test_there_are_as_many_samples_as_asked_for_even_of_one_text(toy):
    assert generate.regex(toy, "ab")("x", beams=3, samples=2) == ["ab", "ab"]


def test_a_valid_beam_beats_a_likelier_one_that_is_stopped_short(bytewise):
    generator = generate.choice(constant(bytewise, {"y": 9, "e": 9}), ["yes", "no"], beams=3)
    assert generator("x\n", stop_at="e") == "no"
    assert generator("x\n", stop_at="e", samples=2) == ["no", "no"]
    with pytest.raises(OutputError, match="'y', before it was valid"):
        generator("x\n", stop_at=["e", "o"])
