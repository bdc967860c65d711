import array
import copy
import pickle
import subprocess
import sys
from random import Random

import numpy as np
import pytest

from formcast import (
    BudgetError,
    Grammar,
    GrammarError,
    LimitError,
    Matcher,
    OptionError,
    TokenRejected,
    Vocabulary,
    fill_masks,
    grammars,
)
from formcast.ir.nodes import (
    ANY_TEXT,
    Capture,
    Choice,
    Concat,
    Members,
    Repeat,
    Terminal,
    Token,
)
from tests.kernel.support import (
    BYTES,
    allowed,
    allowed_texts,
    ids_in,
    matcher_after,
    vocabulary_of,
)

WORDS = vocabulary_of([*BYTES, b"yes", b"yesterday", b"es", b"no", b""], [b"<tool>"])
END = WORDS.eos_ids[0]
ANSWER = grammars.choice(["yes", "yesterday", "no"])


def test_every_tokenization_is_allowed():
    assert allowed_texts(Matcher(ANSWER, WORDS), WORDS) == {b"y", b"yes", b"yesterday", b"n", b"no"}
    assert allowed_texts(matcher_after(ANSWER, WORDS, b"y"), WORDS) == {b"e", b"es"}
    assert allowed_texts(matcher_after(ANSWER, WORDS, b"y", b"es"), WORDS) == {b"t", b"<end>"}


@pytest.mark.parametrize("token", [ord("x"), END, END - 1, END - 2, -1, len(WORDS), 2**70])
def test_a_rejected_token_changes_nothing(token):
    matcher = matcher_after(ANSWER, WORDS, b"y")
    with pytest.raises(TokenRejected):
        matcher.accept(token)
    assert allowed_texts(matcher, WORDS) == {b"e", b"es"}


def test_a_rejection_says_what_could_come():
    with pytest.raises(TokenRejected, match=r"token 120 \('x'\).*after 0 tokens.*one of 'ny'"):
        Matcher(ANSWER, WORDS).accept(ord("x"))


def test_after_the_end_only_end_tokens_are_allowed():
    matcher = matcher_after(ANSWER, WORDS, b"no")
    assert (matcher.can_end, matcher.must_end, matcher.finished) == (True, True, False)
    matcher.accept(np.int64(END))
    assert matcher.finished
    assert allowed(matcher, WORDS) == {END}
    with pytest.raises(TokenRejected, match="after the end"):
        matcher.accept(ord("n"))
    matcher.rollback(1)
    assert not matcher.finished


def test_copies_and_rollbacks_are_independent():
    matcher = matcher_after(ANSWER, WORDS, b"y", b"es")
    twins = [matcher.copy(), copy.copy(matcher), copy.deepcopy(matcher)]
    matcher.rollback(2)
    assert not matcher.can_end
    assert all(twin.can_end and type(twin) is Matcher for twin in twins)
    with pytest.raises(OptionError, match="only 0 were accepted"):
        matcher.rollback(1)


def test_copies_of_a_long_history_go_their_own_ways():
    matcher, copies = Matcher(grammars.regex("a{100}|a{0,99}b"), WORDS), []
    for _ in range(100):
        copies.append(matcher.copy())
        matcher.accept(ord("a"))
    for length, twin in enumerate(copies):
        twin.rollback(length // 2)
        for _ in range(99 - length + length // 2):
            twin.accept(ord("a"))
        twin.accept(ord("b"))
        assert twin.must_end
    matcher.rollback(100)
    assert not matcher.can_end


def test_required_members_keep_their_order_and_others_come_anywhere():
    members = Members((b"A", b"b", b"C"), (0, 2), ((b"x", b""),), ordered="required")
    texts = ["AC", "bAC", "ACb", "xAbC", "AxCb", "CA", "bCA", "Ab", "AbCb"]
    assert [text for text in texts if Grammar(members).matches(text)] == texts[:5]


def test_forced_bytes_stop_where_there_is_a_choice():
    assert Matcher(ANSWER, WORDS).forced_bytes() == b""
    assert matcher_after(ANSWER, WORDS, b"y").forced_bytes() == b"es"
    assert matcher_after(ANSWER, WORDS, b"yes", b"t").forced_bytes() == b"erday"


@pytest.mark.parametrize(
    "make",
    [
        lambda size: np.full(size, -1, np.int32),
        lambda size: np.full((1, size), 7, np.uint32),
        lambda size: array.array("i", [-1] * size),
        lambda size: memoryview(bytearray(b"\xff" * 4 * size)).cast("i"),
    ],
)
def test_any_int32_buffer_is_filled_to_its_end(make):
    words = make(WORDS.mask_words + 3)
    matcher_after(ANSWER, WORDS, b"n").fill_mask(words)
    assert ids_in(np.asarray(words).ravel()) == {ord("o")}


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (np.zeros(8, np.int32), "needs 9"),
        (np.zeros(9, np.float32), "type 'f'"),
        (np.zeros(9, np.int64), "type"),
        (np.zeros(9, ">i4"), "type"),
        (np.zeros(18, np.int32)[::2], "not contiguous"),
        (np.zeros((2, 9), np.int32), "several rows"),
        (bytes(36), "read-only"),
        ([0] * 9, "list"),
        (None, "NoneType"),
    ],
)
def test_a_wrong_buffer_is_refused(words, why):
    with pytest.raises(OptionError, match=why):
        Matcher(ANSWER, WORDS).fill_mask(words)


@pytest.mark.parametrize("threads", [None, 1, 3])
def test_a_batch_is_filled_in_one_call(threads):
    rows = [Matcher(ANSWER, WORDS), None, matcher_after(ANSWER, WORDS, b"n")] * 50
    words = np.zeros((len(rows), WORDS.mask_words), np.int32)
    fill_masks(rows, words, threads=threads)
    for matcher, row in zip(rows, words, strict=True):
        assert (row == -1).all() if matcher is None else ids_in(row) == allowed(matcher, WORDS)
    with pytest.raises(OptionError, match="has 149 rows"):
        fill_masks(rows, words[1:])


def test_draft_masks_follow_the_drafts_as_far_as_they_are_allowed():
    matcher, words = Matcher(ANSWER, WORDS), np.zeros((4, WORDS.mask_words), np.int32)
    assert matcher.fill_draft_masks(list(b"yex"), words) == 2
    prefixes = [(), (b"y",), (b"y", b"e"), (b"y", b"e")]
    after = [allowed(matcher_after(ANSWER, WORDS, *prefix), WORDS) for prefix in prefixes]
    assert [ids_in(row) for row in words] == after
    assert allowed(matcher, WORDS) == after[0]


def test_arguments_may_be_named():
    matcher, words = Matcher(ANSWER, WORDS), np.zeros(WORDS.mask_words, np.int32)
    matcher.accept(token=WORDS.tokens.index(b"no"))
    matcher.fill_mask(words=words)
    assert ids_in(words) == set(WORDS.eos_ids)
    for arguments, keywords in [((), {}), ((1, 2), {}), ((), {"id": 1}), ((1,), {"token": 1})]:
        with pytest.raises(TypeError, match="one argument, 'token'"):
            matcher.accept(*arguments, **keywords)


@pytest.mark.parametrize("size", [None, 1e9, 1000, 2**70])
def test_a_cache_size_is_a_fair_int(size):
    with pytest.raises(OptionError, match="cache_bytes"):
        vocabulary_of([b"a"], cache_bytes=size)


def test_a_budget_counts_tokens_and_not_bytes():
    matcher = Matcher(ANSWER, WORDS, max_tokens=1)
    assert allowed_texts(matcher, WORDS) == {b"yes", b"yesterday", b"no"}
    assert matcher.closing
    words = np.zeros(WORDS.mask_words, np.int32)
    matcher.fill_grammar_mask(words)
    assert ids_in(words) == allowed(Matcher(ANSWER, WORDS), WORDS)


def test_a_longer_text_with_fewer_tokens_fits_a_budget():
    grammar = grammars.choice(["abc", "yesterday"])
    assert allowed_texts(Matcher(grammar, WORDS, max_tokens=1), WORDS) == {b"yesterday"}


def test_too_small_a_budget_is_refused_with_the_size_needed():
    with pytest.raises(BudgetError, match="takes 3 tokens"):
        Matcher(grammars.regex("yes, "), WORDS, max_tokens=2)


def test_a_special_token_is_never_text():
    assert b"<tool>" not in allowed_texts(Matcher(Grammar(Terminal(ANY_TEXT)), WORDS), WORDS)
    assert allowed_texts(matcher_after(b"<tool>", WORDS), WORDS) == {b"<"}
    call = Concat((Token("<tool>"), b"no"))
    assert allowed_texts(matcher_after(call, WORDS), WORDS) == {b"<tool>"}
    assert matcher_after(call, WORDS, b"<tool>", b"no", max_tokens=2).can_end


def test_a_token_that_the_vocabulary_lacks():
    with pytest.raises(GrammarError, match="no token '<think>'"):
        matcher_after(Token("<think>"), WORDS)
    either = Choice((Token("<think>", required=False), b"!"))
    assert allowed_texts(matcher_after(either, WORDS), WORDS) == {b"!"}


def test_missing_bytes_leave_no_dead_end():
    sparse = vocabulary_of([b"a", b"b", b"bc", b"xy"])
    grammar = grammars.choice(["az", "ac", "ax", "bc", "bxy"])
    assert allowed_texts(Matcher(grammar, sparse), sparse) == {b"b", b"bc"}
    with pytest.raises(GrammarError, match="can spell"):
        Matcher(grammars.choice(["ac"]), sparse)


def test_a_budget_holds_where_keys_must_differ_and_bytes_are_missing():
    sparse = vocabulary_of([b"a", b",", b"ab", b"ba", b"bb,"])
    keys = Members(free=((grammars.regex("[ab]{2},").root, b""),), min=2)
    waiting, endings = [()], 0
    while waiting:
        pieces = waiting.pop()
        options = allowed_texts(matcher_after(keys, sparse, *pieces, max_tokens=5), sparse)
        assert options, pieces
        endings += b"<end>" in options
        waiting += [(*pieces, piece) for piece in options - {b"<end>"}]
    assert endings > 5


def test_spans_come_from_a_parse_that_ends():
    letters = Terminal(Repeat(Choice((b"a", b"b")), 1))
    pair = Capture("pair", Concat((Capture("left", letters), b"b", Token("<tool>"))))
    matcher = matcher_after(Concat((pair, Capture("right", letters))), WORDS, b"a", b"b")
    assert matcher.spans() == [("pair", "ab"), ("left", "ab")]
    for piece in (b"b", b"<tool>", b"a"):
        matcher.accept(WORDS.tokens.index(piece))
    assert matcher.spans() == [("pair", "abb<tool>"), ("left", "ab"), ("right", "a")]


def test_spans_follow_each_copy_through_forks_and_rollbacks():
    word = Capture("word", Terminal(Repeat(Choice((b"a", b"b")), 1)))
    grammar = Grammar(Repeat(Concat((Capture("line", Repeat(Concat((word, b" ")))), b";"))))
    random, places = Random(0), [(Matcher(grammar, WORDS), b"")]
    for _ in range(300):
        matcher, text = random.choice(places[-3:])
        matcher = matcher.copy()
        if text and random.random() < 0.1:
            matcher.rollback(1)
            text = text[:-1]
        byte = random.choice(sorted(allowed(matcher, WORDS) - {END} & set(range(256))))
        matcher.accept(byte)
        text += bytes([byte])
        assert matcher.spans() == matcher_after(grammar, WORDS, *(BYTES[b] for b in text)).spans()
        places.append((matcher, text))


def test_a_cap_closes_a_span_at_a_whole_character():
    thought = Concat((b"(", Capture("thought", Terminal(ANY_TEXT), max_tokens=3), Token("<tool>")))
    matcher = matcher_after(thought, WORDS, b"(", b"yesterday")
    assert {b"\xc3", b"no"} <= allowed_texts(matcher, WORDS)
    assert b"\xe6" not in allowed_texts(matcher, WORDS)
    matcher = matcher_after(thought, WORDS, b"(", b"yesterday", b"\xc3", b"\xa9")
    assert allowed_texts(matcher, WORDS) == {b"<tool>"}


def test_a_vocabulary_survives_pickling():
    again = pickle.loads(pickle.dumps(WORDS))
    assert (again.tokens, again.eos_ids) == (WORDS.tokens, WORDS.eos_ids)
    assert allowed(Matcher(ANSWER, again), again) == allowed(Matcher(ANSWER, WORDS), WORDS)


@pytest.mark.parametrize(
    ("build", "error", "why"),
    [
        (lambda: Vocabulary(["a"]), OptionError, "token 0 is of type str"),
        (lambda: Vocabulary([b"a"], eos_ids=[1]), OptionError, "eos_ids holds 1"),
        (lambda: Vocabulary([b"a"], eos_ids=0), OptionError, "list of ids"),
        (lambda: Vocabulary([b"a" * 2000]), LimitError, "1,024 bytes"),
        (lambda: Matcher("yes", WORDS), OptionError, "takes a Grammar"),
        (lambda: Matcher(ANSWER, WORDS, -1), OptionError, "0 or more"),
        (lambda: Matcher(ANSWER, WORDS, 1.5), OptionError, "must be an int"),
    ],
)
def test_bad_arguments_are_named(build, error, why):
    with pytest.raises(error, match=why):
        build()


def test_masks_need_neither_torch_nor_transformers():
    script = """
import sys
from formcast import Matcher, Vocabulary, grammars
Matcher(grammars.json_schema({"type": "integer"}), Vocabulary([b"1"])).accept(0)
assert not {"torch", "transformers", "pydantic", "numpy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("end", ["<|channel|>final", "\n<|channel|>", "so <|channel|> then"])
def test_a_marker_of_one_control_token_and_some_text_takes_the_real_token(end):
    control = 257
    tokens = [*(bytes([byte]) for byte in range(256)), b"<eos>", b"<|channel|>"]
    grammar = grammars.reasoning(grammars.choice(["y"]), start=None, end=end)
    matcher = Matcher(grammar, Vocabulary(tokens, [256], [256, control]))
    before, after = end.encode().split(tokens[control])
    for token in (*b"hm", *before, control, *after, *b"y"):
        matcher.accept(token)
    assert matcher.must_end
