import itertools

import pytest

from formcast.tasks.texts.documents import Document
from formcast.tasks.texts.parts import split

LOG = "We then packed a box. Nothing else happened here.\n" * 12
TABLE = "Name\tAge\n" + "Okafor\t41\n" * 60


def parts_of(text):
    return split(Document(text), lambda it: len(it.encode()), whole=300, size=150)


@pytest.mark.parametrize("text", [LOG, TABLE, "word " * 300, "字" * 900, "x" * 900, " " * 900])
def test_parts_fit_and_cover_the_text(text):
    parts = parts_of(text)
    assert (parts[0].span[0], parts[-1].span[1]) == (0, len(text))
    for part, following in itertools.pairwise(parts):
        assert part.document.text == text[slice(*part.header)] + text[slice(*part.span)]
        assert len(part.document.text.encode()) <= 150
        assert part.span[0] < following.span[0] <= part.span[1]


def test_parts_overlap_and_cut_no_word():
    parts = parts_of("word " * 300)
    assert {word for part in parts for word in part.document.text.split()} == {"word"}
    assert all(b.span[0] < a.span[1] for a, b in itertools.pairwise(parts))


def test_only_a_table_with_a_header_repeats_its_first_line():
    assert all(part.document.text.startswith("Name\tAge\n") for part in parts_of(TABLE))
    assert not any(part.header_length for text in (LOG, TABLE[9:]) for part in parts_of(text))
