"""One vocabulary's tables under threads, forks and a tight memory limit."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest

from formcast import Grammar, LimitError, Matcher, fill_masks, grammars
from formcast.ir.nodes import Choice, Intersection, Multiple, Repeat, Terminal
from tests.kernel.support import BYTES, allowed, ids_in, vocabulary_of

TOKENS = [*BYTES, b'{"', b'":', b'",', b'"}', b'": "', b"ab", b"12", b"true", b"],"]
SMALL = 4 << 20


def schema_number(number):
    """Each is new to the tables, with a counter, a pattern and per-object memory."""
    values = {
        f"text{number}": {"type": "string", "maxLength": 5 + number % 50},
        f"code{number}": {"type": "string", "pattern": f"^[a-f]{{2}}{number}$"},
        "tags": {"type": "array", "items": {"type": "integer"}, "uniqueItems": True},
    }
    schema = {"type": "object", "properties": values, "required": list(values)}
    return grammars.json_schema(schema, extra_keys=True)


def record(number, vocabulary, steps=60):
    """A random walk's tokens, and the mask before each."""
    random, matcher, taken = Random(number), Matcher(schema_number(number), vocabulary, 100), []
    while len(taken) < steps and not matcher.finished:
        mask = allowed(matcher, vocabulary)
        taken.append((mask, random.choice(sorted(mask))))
        matcher.accept(taken[-1][1])
    return taken


def test_tables_keep_to_their_limit():
    vocabulary, peak = vocabulary_of(TOKENS, cache_bytes=SMALL), 0
    for number in range(150):
        record(number, vocabulary)
        peak = max(peak, vocabulary.cached_bytes)
    assert SMALL / 4 < peak <= SMALL


def test_one_long_sequence_outlives_many_epochs():
    small, roomy = vocabulary_of(TOKENS, cache_bytes=SMALL), vocabulary_of(TOKENS)
    matcher, steps = Matcher(schema_number(0), small, 100), record(0, roomy)
    for place, (mask, token) in enumerate(steps):
        for number in range(3):
            record(1 + 3 * place + number, small)
        assert allowed(matcher, small) == mask
        matcher.accept(token)
    matcher.rollback(len(steps))
    assert allowed(matcher, small) == steps[0][0]
    assert small.cached_bytes <= 1.5 * SMALL < roomy.cached_bytes * len(steps)


def test_threads_share_tables_that_are_being_evicted():
    roomy, small = vocabulary_of(TOKENS), vocabulary_of(TOKENS, cache_bytes=SMALL)
    expected = [record(number, roomy, 30) for number in range(40)]

    def replay(seed):
        numbers = Random(seed).sample(
            [n for n, steps in enumerate(expected) if len(steps) == 30], 8
        )
        rows = [Matcher(schema_number(number), small, 100) for number in numbers]
        words = np.zeros((len(rows), small.mask_words), np.int32)
        for place in range(30):
            fill_masks(rows, words, threads=3)
            for number, matcher, row in zip(numbers, rows, words, strict=True):
                mask, token = expected[number][place]
                assert ids_in(row) == mask
                matcher.accept(token)
        return len(rows)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(replay, range(12))) == 96


def test_threads_get_their_masks_while_a_slow_grammar_loads():
    slow = Grammar(Intersection((Multiple(2**31 - 1), Repeat(b"7", 1))))
    vocabulary, other = vocabulary_of(TOKENS), schema_number(0)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(Matcher, slow, vocabulary)
        while vocabulary.cached_bytes < 16 << 20 and not loading.done():
            time.sleep(0.001)
        assert ord("{") in allowed(Matcher(other, vocabulary), vocabulary)
        size = vocabulary.cached_bytes
        assert isinstance(loading.exception(), LimitError)
        assert size < vocabulary.cached_bytes, "the mask waited until the loading was over"


def test_a_slow_grammar_is_loaded_once():
    vocabulary = vocabulary_of(TOKENS)
    slow = Grammar(Choice(tuple(b"%d;" % number for number in range(60_000))))
    assert allowed(Matcher(slow, vocabulary), vocabulary) == {*b"0123456789", TOKENS.index(b"12")}
    size = vocabulary.cached_bytes
    again = [Matcher(Grammar(slow.root), vocabulary) for _ in range(3)]
    assert all(matcher.allows(ord("7")) for matcher in again)
    assert vocabulary.cached_bytes < 1.2 * size


def test_single_use_grammars_leave_the_shared_tables_warm():
    vocabulary = vocabulary_of(TOKENS, cache_bytes=4 * SMALL)
    record(0, vocabulary)
    for number in range(100):
        quote = Terminal(Choice(tuple(b"%d:%d" % (number, end) for end in range(1_000))))
        quote.single_use = True
        Matcher(Grammar(quote), vocabulary)
    size = vocabulary.cached_bytes
    record(0, vocabulary)
    assert vocabulary.cached_bytes == size < 2 * SMALL


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_in_the_middle_of_work_leaves_the_child_usable():
    vocabulary, stop = vocabulary_of(TOKENS), threading.Event()
    expected = record(0, vocabulary_of(TOKENS), 10)

    def keep_busy():
        words = np.zeros((4, vocabulary.mask_words), np.int32)
        for number in range(1, 10**6):
            fill_masks(
                [Matcher(schema_number(4 * number + i), vocabulary, 40) for i in range(4)], words
            )
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        statuses = []
        for _ in range(5):
            if not (child := os.fork()):
                os._exit(int(record(0, vocabulary, 10) != expected))
            statuses.append(os.waitpid(child, 0)[1])
        stop.set()
        busy.result()
    assert statuses == [0] * 5
