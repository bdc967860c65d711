import itertools
import pickle

import pytest

from formcast import GrammarError, LimitError
from formcast.syntax.choice import choice
from tests.syntax.helpers import check


def test_options_are_taken_character_for_character():
    options = ["New", "New York", "a.c", 'C:\\"x"\n', "東京", ""]
    check(choice(options), options, ["Ne", "New ", "abc", "東"])


def test_the_reader_lists_each_option_once_in_order():
    grammar = pickle.loads(pickle.dumps(choice(iter(["b", "a", "b"]))))
    assert grammar.reader.choices() == ("b", "a")


def test_fifty_thousand_options_work():
    options = [f"{number * 2654435761 % 2**32:x}." for number in range(50_000)]
    check(choice(options), options[::5000], [options[7][:-1], options[7] + "."])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "empty"),
        ("yes", "as a list of strings"),
        (None, "as a list of strings"),
        (["a", 1], "option 1 is 1"),
        ([["a"]], "option 0"),
        (["\ud800"], "lone surrogate"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(GrammarError, match=message):
        choice(options)


def test_endless_options_hit_a_limit():
    with pytest.raises(LimitError):
        choice(itertools.repeat("a long option, again and again"))
