from collections.abc import AsyncIterable, Collection, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from pydantic import BaseModel, field_validator

from formcast import OutputError, grammars
from tests.outputs.helpers import bounded, read


class Bird(BaseModel, frozen=True):
    name: str
    eggs: Iterable[int] = ()

    @field_validator("name")
    @classmethod
    def alive(cls, name):
        assert name != "dodo"
        return name


@dataclass(frozen=True)
class Flock:
    birds: Iterable[Bird]


class Pair(NamedTuple):
    rows: dict[str, Iterable[Iterable[int]]]


@pytest.mark.parametrize(
    "kind",
    [
        *(Iterable[int], Iterator[int], Generator[int, None, None], Collection[int]),
        *(AsyncIterable[int], Iterable, bounded(Iterator[int], max_length=2), Iterable[int] | None),
    ],
)
def test_an_iterable_is_a_list(kind):
    assert read(grammars.json_schema(kind), "[1, 2]") == [1, 2]


def test_iterables_within_records_are_lists_too():
    (bird,) = read(grammars.json_schema(Flock), '{"birds": [{"name": "wren", "eggs": [3]}]}').birds
    assert bird.eggs == [3]
    assert read(grammars.json_schema(Pair), '[{"a": [[1], []]}]') == Pair({"a": [[1], []]})


def test_a_rejected_item_is_reported_at_once():
    with pytest.raises(OutputError, match="name"):
        read(grammars.json_schema(Flock), '{"birds": [{"name": "dodo"}]}')
