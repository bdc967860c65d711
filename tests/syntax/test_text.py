import pytest

from formcast import Grammar, GrammarError
from formcast.syntax.text import text, without
from tests.syntax.helpers import check, texts

SAMPLES = texts("abé", 6)


def test_free_text_is_any_text():
    check(text(), ["", "a\n\0", "🌧"], ["\ud800"])


@pytest.mark.parametrize("marker", ["a", "ab", "aa", "aba", "éaé"])
def test_text_ends_at_the_first_marker(marker):
    expected = [one for one in SAMPLES if one.partition(marker)[1:] == (marker, "")]
    assert list(filter(text(until=marker).matches, SAMPLES)) == expected


@pytest.mark.parametrize("marker", ["a", "aab", "éé"])
def test_text_without_a_marker(marker):
    expected = [one for one in SAMPLES if marker not in one]
    assert list(filter(Grammar(without(marker)).matches, SAMPLES)) == expected


@pytest.mark.parametrize("marker", ["", 5, "\ud800"])
def test_a_bad_marker_is_refused(marker):
    with pytest.raises(GrammarError, match="marker"):
        text(until=marker)
