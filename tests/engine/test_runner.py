"""Many callers on one engine: they share its passes, and nothing that one does harms another."""

import asyncio
import gc
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from formcast import Generator, ModelError, generate, grammars, models
from formcast.engine.runner import MAX_UNREAD
from tests.scripted import PERSON, Watched, watched

LETTERS = grammars.regex("[a-z]{20}")


class Slow(Watched):
    """Its passes take long enough for other threads to run, and are listed by their rows' sizes."""

    def __init__(self, backend, **limits):
        super().__init__(backend, **limits)
        self.sizes = []
        self.before_pass = lambda extensions: None

    def extend(self, extensions, ids=None):
        self.sizes.append([len(extension.tokens) for extension in extensions])
        time.sleep(0.002)
        self.before_pass(extensions)
        return super().extend(extensions, ids)


def slow(model, **settings):
    return models.Model(Slow(model.backend), **settings)


def at_once(model, *calls):
    """The calls' futures. The model's first pass waits until all have had time to start."""
    started, hook = threading.Semaphore(0), model.backend.before_pass

    def hold(extensions):
        model.backend.before_pass = hook
        for _ in calls:
            assert started.acquire(timeout=30)
        time.sleep(0.2)
        hook(extensions)

    model.backend.before_pass = hold
    with ThreadPoolExecutor(len(calls)) as pool:
        return [pool.submit(lambda call=call: started.release() or call()) for call in calls]


def is_empty(model):
    gc.collect()
    model.clear_cache()
    stats = model.stats()
    return not (model.backend.lengths or stats.cached_tokens or stats.running or stats.waiting)


def ask(model, n):
    kind = grammars.regex("[a-z]{20}" if n % 2 else "[A-Z ]{20}")
    options = {"temperature": n % 3 / 2, "top_k": 5 + n, "presence_penalty": n % 2, "seed": n}
    return model(f"Row {n}:", kind, **options)


def test_threads_share_passes_and_get_what_they_would_alone(toy):
    model = slow(toy)
    futures = at_once(model, *(partial(ask, model, n) for n in range(8)))
    assert [future.result() for future in futures] == [ask(toy, n) for n in range(8)]
    assert model.backend.most_rows == 8
    assert model.backend.passes < 8 * 20 / 3


def test_tasks_share_passes_and_leave_the_event_loop_free(toy):
    generator = Generator(model := slow(toy), LETTERS)

    async def main():
        rows = asyncio.gather(*(generator.arun(f"Row {n}", seed=n) for n in range(8)))
        ticks = 0
        while not rows.done():
            ticks += await asyncio.sleep(0.001, 1)
        return [completion.value for completion in await rows], ticks

    values, ticks = asyncio.run(main())
    assert values == [toy(f"Row {n}", LETTERS, seed=n) for n in range(8)]
    assert model.backend.most_rows > 1
    assert ticks > 5


def test_every_kind_of_request_can_be_in_one_pass(toy):
    def calls(model):
        labels = generate.choice(model, ["a" * 30, "a" * 29 + "b", "cd"])
        return [
            lambda: model("x", LETTERS, beams=2),
            lambda: model.session("y").generate(LETTERS, seed=1),
            lambda: Generator(model, LETTERS).run("z", seed=2, top_logprobs=2).tokens,
            lambda: labels.probabilities("v"),
            lambda: labels("w", temperature=0),
        ]

    model = slow(toy)
    assert [it.result() for it in at_once(model, *calls(model))] == [call() for call in calls(toy)]
    assert model.backend.most_rows >= 4


def test_a_lone_caller_runs_the_model_on_its_own_thread(toy):
    model, threads = slow(toy), set()
    model.backend.before_pass = lambda _: threads.add(threading.current_thread())
    model(["a", "b"], LETTERS)
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_raising_stop_when_fails_its_own_call(toy, failure):
    def explode(text):
        if len(text) > 5:
            raise failure

    model = slow(toy)
    bad, good = at_once(
        model, lambda: model("a", LETTERS, stop_when=explode), lambda: model("b", LETTERS, seed=1)
    )
    assert isinstance(bad.exception(), failure)
    assert good.result() == toy("b", LETTERS, seed=1)
    assert is_empty(model)


def test_a_failed_pass_is_laid_at_the_door_of_the_call_that_causes_it(toy, bytewise):
    def refuse(extensions):
        if any(bytewise.encode("!")[0] in extension.tokens for extension in extensions):
            raise ModelError("no exclamation marks")

    model = slow(toy)
    model.backend.before_pass = refuse
    late = grammars.regex("[a-z]{5}![a-z]{5}")
    *good, bad = at_once(
        model, *(partial(ask, model, n) for n in range(3)), lambda: model("a", late)
    )
    assert isinstance(bad.exception(), ModelError)
    assert [future.result() for future in good] == [ask(toy, n) for n in range(3)]
    assert is_empty(model)


@pytest.mark.parametrize("beside_another", [False, True])
def test_stop_when_may_call_the_model(toy, beside_another):
    def judged(model):
        def judge(text):
            return model(text, grammars.regex("[ynm]{2}"), temperature=0) == "yy"

        return model("a", LETTERS, seed=0, stop_when=lambda text: judge(text) and False)

    model = slow(toy)
    futures = at_once(model, partial(judged, model), *[partial(ask, model, 1)] * beside_another)
    assert futures[0].result() == toy("a", LETTERS, seed=0)
    assert is_empty(model)


def test_cancelling_arun_frees_its_rows(toy):
    generator = generate.regex(model := slow(toy), "[a-z]{300}")

    async def main():
        task = asyncio.ensure_future(generator.arun(["a", "b"]))
        while model.backend.passes < 3:
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not model.backend.lengths

    asyncio.run(main())
    assert model.backend.passes < 200


def test_ctrl_c_ends_the_main_threads_call_and_no_other(toy, request):
    model, main = slow(toy), threading.main_thread()
    if threading.current_thread() is not main:
        pytest.skip("only the main thread gets signals")
    # A process that was started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))

    def interrupt_once_shared(extensions):
        if len(extensions) == 2:
            model.backend.before_pass = lambda _: None
            signal.pthread_kill(main.ident, signal.SIGINT)

    model.backend.before_pass = interrupt_once_shared
    long = grammars.regex("[a-z]{200}")
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(model, "b", long, seed=1)
        with pytest.raises(KeyboardInterrupt):
            model("a", long)
    assert other.result() == toy("b", long, seed=1)
    assert is_empty(model)


def test_a_stream_that_nobody_reads_waits_and_holds_up_no_other(toy):
    model = watched(toy)
    long = generate.regex(model, "[a-z]{100}", seed=0, shortcuts=())
    stream = long.stream("a")
    first = next(stream)
    assert long("b") == toy("b", long.grammar, seed=0)
    assert model.backend.tokens <= 1 + 100 + MAX_UNREAD + 2
    assert model.stats().waiting == 1
    assert first.text + "".join(map(str, stream)) == toy("a", long.grammar, seed=0)


def test_a_long_prompt_is_read_in_chunks_beside_the_rows_that_decode(toy):
    model = models.Model(Slow(toy.backend, step_tokens=32, token_cost=1))
    short, long = at_once(model, partial(ask, model, 1), lambda: model("x" * 350, LETTERS, seed=0))
    assert (short.result(), long.result()) == (ask(toy, 1), toy("x" * 350, LETTERS, seed=0))
    assert max(map(sum, model.backend.sizes)) <= 32 + 16
    assert sum(len(sizes) == 2 and max(sizes) >= 8 for sizes in model.backend.sizes) >= 10


def test_python_exits_cleanly_while_the_worker_runs():
    program = """
import threading, time
import numpy as np
from formcast import models
from tests.backends.helpers import byte_tokenizer
tokenizer = byte_tokenizer()
model = models.from_function(lambda ids: np.zeros(len(tokenizer)), tokenizer, context_length=10**6)
for _ in range(2):
    threading.Thread(target=lambda: model("a", min_tokens=10**5), daemon=True).start()
while model.stats().running < 2:
    time.sleep(0.01)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def errand(seed):
    """One of all the kinds of call, as a function of the model."""
    dice = random.Random(seed)
    prompt = dice.choice(["", "A start that many of the prompts share: "]) + f"case {seed}."
    kind = dice.choice([None, PERSON, LETTERS])
    options = {
        "seed": seed,
        "max_tokens": 60,
        "on_limit": "close",
        "temperature": dice.choice([0, 1]),
    }

    def conversation(model):
        with model.session(prompt) as session:
            session.run(LETTERS, seed=seed)
            fork = session.fork()
            fork.append(" and ")
            return fork.run(kind, **options).text, session.run(kind, **options).text

    def left_stream(model):
        stream = model.stream(prompt, LETTERS, seed=seed)
        return next(stream).text[0]

    def failure(model):
        with pytest.raises(ZeroDivisionError):
            model(prompt, LETTERS, stop_when=lambda text: len(text) > 7 and 1 / 0)

    async def task(model):
        doomed = asyncio.ensure_future(Generator(model, LETTERS).arun([prompt] * 2))
        chunks = Generator(model, kind).astream(prompt, **options)
        text = (await anext(chunks)).text
        doomed.cancel()
        await asyncio.wait([doomed])
        return text + "".join([chunk.text async for chunk in chunks])

    labels = ["alpha", "alphabet", "beta", "gamma"]
    return dice.choice(
        [
            lambda model: [
                c.text for c in Generator(model, kind).run(prompt, samples=3, **options)
            ],
            lambda model: model(prompt, LETTERS, beams=4),
            lambda model: generate.choice(model, labels).probabilities([prompt, prompt + "?"]),
            lambda model: generate.choice(model, labels)(prompt, temperature=0),
            lambda model: asyncio.run(task(model)),
            conversation,
            left_stream,
            failure,
        ]
    )


@pytest.mark.parametrize("limits", [{}, {"cheap_rewind": False}, {"max_slots": 3}])
def test_a_crowd_in_a_small_cache_gets_what_each_would_alone(toy, limits):
    backend = Watched(toy.backend, **limits)
    model = models.Model(backend, cache_tokens=200, prefix_tokens=100)
    errands = [errand(seed) for seed in range(48)]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda run: run(model), errands))
    assert together == [run(toy) for run in errands]
    assert backend.most_tokens <= 200
    assert is_empty(model)
