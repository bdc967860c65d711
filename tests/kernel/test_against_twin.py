"""The kernel's masks beside the twin's, on random grammars and vocabularies."""

import os
from random import Random

import pytest

from formcast import BudgetError, Grammar, GrammarError, Matcher, TokenRejected
from tests.kernel import random_grammars
from tests.kernel.support import BYTES, allowed, vocabulary_of
from tests.kernel.twin import Language, TooManyTexts, Twin

LIMIT = 7
BATCHES = range(int(os.environ.get("FORMCAST_TEST_BATCHES", "6")))


def cases(batch, gaps):
    """One vocabulary serves many grammars, as its tables are shared between them."""
    random = Random(batch)
    tokens = random_grammars.tokens(random, gaps)
    vocabulary = vocabulary_of(tokens)
    for _ in range(40):
        root = random_grammars.grammar(random)
        try:
            texts = Language(root, random_grammars.ALPHABET, LIMIT).texts
        except TooManyTexts:
            continue
        yield random, Grammar(root), Twin(texts, tokens), vocabulary


def check_place(matcher, grammar, twin, vocabulary, text, gaps):
    mask = allowed(matcher, vocabulary)
    end = vocabulary.eos_ids[0]
    assert mask == {token for token in range(len(vocabulary)) if matcher.allows(token)}
    assert (end in mask) == matcher.can_end
    assert mask, "a dead end"
    if len(text) <= LIMIT:
        assert matcher.can_end == (text in twin.texts)
    expected = twin.allowed(text)
    assert expected <= mask
    # Any other token must lead only to texts that are too long for the twin, or, where bytes are
    # missing, to a short one that cannot be spelled.
    for token in mask - expected - {end}:
        prefix = text + vocabulary.tokens[token]
        probe = grammar.probe(prefix.decode())
        assert probe.offset == len(prefix)
        finished = prefix + probe.completion
        assert len(finished) > LIMIT or (gaps and finished in twin.texts)
    return mask


@pytest.mark.parametrize("gaps", [False, True], ids=["all-bytes", "some-bytes-missing"])
@pytest.mark.parametrize("batch", BATCHES)
def test_masks_equal_the_twins(batch, gaps):
    for random, grammar, twin, vocabulary in cases(batch, gaps):
        try:
            start = Matcher(grammar, vocabulary)
        except GrammarError:
            assert b"" not in twin.live
            continue
        for _ in range(4):
            matcher, text = start.copy(), b""
            for _ in range(6):
                mask = check_place(matcher, grammar, twin, vocabulary, text, gaps)
                token = random.choice(sorted(twin.allowed(text) or mask))
                matcher.accept(token)
                if matcher.finished:
                    break
                text += vocabulary.tokens[token]


@pytest.mark.parametrize("batch", BATCHES)
def test_matches_equals_the_twins_list(batch):
    for random, grammar, twin, _ in cases(batch, gaps=False):
        listed = random.sample(sorted(twin.texts), min(len(twin.texts), 40))
        others = [random_grammars.word(random, LIMIT, random_grammars.ALPHABET) for _ in range(40)]
        for text in [*listed, *(text[:-1] for text in listed), *others]:
            assert grammar.matches(text.decode()) == (text in twin.texts)
        assert not (grammar._program.plainly_matches and grammar.is_empty())
        if twin.texts:
            assert len(grammar.probe().completion) == min(map(len, twin.texts))


@pytest.mark.parametrize("gaps", [False, True], ids=["all-bytes", "some-bytes-missing"])
@pytest.mark.parametrize("batch", BATCHES)
def test_any_walk_ends_valid_within_its_budget(batch, gaps):
    for random, grammar, twin, vocabulary in cases(batch, gaps):
        end = vocabulary.eos_ids[0]
        for budget in (0, 1, 2, 3, 5, 8, 14):
            try:
                matcher = Matcher(grammar, vocabulary, budget)
            except GrammarError:
                break
            except BudgetError:
                assert gaps or all(len(text) > budget for text in twin.texts)
                continue
            free, taken = Matcher(grammar, vocabulary), []
            while mask := allowed(matcher, vocabulary) - {end}:
                assert mask == {token for token in range(end) if matcher.allows(token)}
                unbounded = allowed(free, vocabulary) - {end}
                assert mask <= unbounded
                assert matcher.closing == (mask != unbounded)
                for token in unbounded - mask:
                    with pytest.raises(TokenRejected):
                        matcher.accept(token)
                taken.append(random.choice(sorted(mask)))
                matcher.accept(taken[-1])
                free.accept(taken[-1])
            text = b"".join(vocabulary.tokens[token] for token in taken)
            assert matcher.can_end
            assert len(taken) <= budget
            for token in reversed(taken):
                matcher.rollback(1)
                assert token in allowed(matcher, vocabulary)
            assert text in twin.texts if len(text) <= LIMIT else grammar.matches(text.decode())


@pytest.mark.parametrize("batch", BATCHES)
def test_a_token_read_whole_leads_where_its_bytes_do(batch):
    """A state's first few tokens cross fixed text at once, so no mask or `allows` comes before."""
    for random, grammar, twin, _ in cases(batch, gaps=False):
        for text in random.sample(sorted(twin.texts), min(len(twin.texts), 3)):
            cut = random.randrange(len(text) + 1)
            pieces = [text[:cut], text[cut:-1] + random_grammars.word(random, 1, b"ab")]
            tokens = list(dict.fromkeys([*BYTES, *filter(None, pieces)]))
            vocabulary, read = vocabulary_of(tokens), b""
            matcher = Matcher(grammar, vocabulary)
            for piece in filter(None, pieces):
                read += piece
                if grammar.probe(read.decode()).offset < len(read):
                    assert not matcher.allows(tokens.index(piece))
                    break
                matcher.accept(tokens.index(piece))
                singles = {t for t in allowed(matcher, vocabulary) if t < len(BYTES)}
                assert singles == set(grammar.probe(read.decode()).next_bytes)
                assert matcher.can_end == grammar.matches(read.decode())
