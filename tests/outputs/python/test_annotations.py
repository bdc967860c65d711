import collections
import dataclasses
import enum
import ipaddress
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Hashable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
)
from uuid import UUID

import pydantic
import pytest
from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from typing_extensions import TypeAliasType

from formcast import GrammarError, LimitError, OutputError, grammars
from formcast.outputs import grammar_for
from tests.outputs.helpers import bounded, checked, partial, random_text, read

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    DARK_BLUE = 'dark "blue"'


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 20


class Odd(enum.Enum):
    ONE = 1
    PAIR = (1, 2)


class Cat(BaseModel):
    kind: Literal["cat"] = Field("cat", alias="Kind")
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = Field("dog", alias="Kind")
    lives: int = 1


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Page(BaseModel, Generic[T]):
    items: list[T]


class Aliased(BaseModel):
    first_name: str = Field(alias="firstName")
    age: int = Field(validation_alias=AliasChoices(AliasPath("x", 0), "years"))
    city: str = Field(validation_alias=AliasPath("address", "city"))


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    count: int
    ratio: float
    day: date
    pair: tuple[int, Colour]
    price: Decimal


class Trimmed(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, str_min_length=2, str_max_length=4)
    name: str


class Encoded(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64")
    data: bytes = Field(min_length=2, max_length=7)


class Movie(TypedDict):
    title: str
    year: NotRequired[int]


class Sequel(Movie):
    part: int


@dataclasses.dataclass
class Shelf:
    movies: list[Movie]
    label: str = "none"


class Point(NamedTuple):
    x: int
    y: float = 0.5


@pydantic.dataclasses.dataclass(config=ConfigDict(extra="forbid"))
class Derived:
    side: int
    area: int = dataclasses.field(init=False, default=0)


Money = TypeAliasType("Money", checked(Decimal))


VALUES = [
    (int, "-12", -12),
    (float, "3", 3.0),
    (bool, "true", True),
    (date, '"2024-02-29"', date(2024, 2, 29)),
    (datetime, '"2024-01-02T03:04:05"', datetime(2024, 1, 2, 3, 4, 5)),
    (datetime, '"2024-01-02T03:04:05Z"', datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)),
    (time, '"09:30:00"', time(9, 30)),
    (timedelta, '"P1DT2H"', timedelta(days=1, hours=2)),
    (UUID, '"00000000-0000-0000-0000-00000000002a"', UUID(int=42)),
    (Decimal, "12.50", Decimal("12.5")),
    (Decimal, '"0.1234567890123456789012"', Decimal("0.1234567890123456789012")),
    (list[int], "[1, 2]", [1, 2]),
    (tuple[int, str], '[1, "a"]', (1, "a")),
    (tuple[int, ...], "[]", ()),
    (set[Colour], '["red"]', {Colour.RED}),
    (frozenset[int], "[2, 1]", frozenset({1, 2})),
    (dict[str, float], '{"a": 1.5}', {"a": 1.5}),
    (dict[int, bool], '{"-7": true}', {-7: True}),
    (dict[Level, int], '{"20": 1}', {Level.HIGH: 1}),
    (int | None, "null", None),
    (int | str, '"1"', "1"),
    (Colour, 'dark "blue"', Colour.DARK_BLUE),
    (Level, "20", Level.HIGH),
    (Literal["yes", "no"], "yes", "yes"),
    (Literal["a", 1] | None, "null", None),
    (Literal["1", 1], '"1"', "1"),
    (Literal[Colour.RED], "red", Colour.RED),
    (list[Literal["a", "b"]], '["b"]', ["b"]),
    (Pet, '{"Kind": "dog"}', Dog()),
    (
        Tree,
        '{"label": "a", "children": [{"label": "b"}]}',
        Tree(label="a", children=[{"label": "b"}]),
    ),
    (Page[date], '{"items": ["2020-01-01"]}', Page[date](items=[date(2020, 1, 1)])),
    (Movie, '{"title": "Up"}', {"title": "Up"}),
    (Shelf, '{"movies": [{"title": "Up", "year": 2009}]}', Shelf([{"title": "Up", "year": 2009}])),
    (Sequel, '{"title": "Up", "part": 2}', {"title": "Up", "part": 2}),
    (Annotated[Literal["a"], AfterValidator(str.upper)], "a", "A"),
    (Point, "[1]", Point(1, 0.5)),
    (bounded(str, pattern=re.compile("^ab$", re.IGNORECASE)), '"Ab"', "Ab"),
]


@pytest.mark.parametrize(("output_type", "text", "expected"), VALUES)
def test_a_text_becomes_an_instance(output_type, text, expected):
    value = read(grammar_for(output_type), text)
    assert value == expected
    assert type(value) is type(expected)


def test_fields_are_written_under_their_aliases():
    value = read(grammar_for(Aliased), '{"firstName": "Al", "years": 3, "city": "Rome"}')
    assert (value.first_name, value.age, value.city) == ("Al", 3, "Rome")


NOON = datetime(2024, 5, 6, 12, 0, 0, 5)
TYPES = [
    *dict.fromkeys(output_type for output_type, _, _ in VALUES),
    Aliased,
    Strict,
    Trimmed,
    Encoded,
    Any,
    set,
    Hashable,
    set[Hashable],
    set[tuple],
    set[int | list[int]],
    frozenset[tuple[Any, bool] | Tree | None],
    bounded(Literal["a", "bb"], min_length=2),
    bounded(Literal[1, 5] | None, gt=2),
    list[bounded(Literal[1, 5], gt=2)],
    list[Odd],
    list[Pet],
    complex,
    Fraction,
    collections.Counter[Colour],
    collections.OrderedDict[int, int],
    dict[bounded(int, gt=-130, le=2048), int],
    dict[bounded(int, ge=17), int],
    dict[bounded(int, lt=-9), int],
    dict[bounded(str, pattern="^a+$", max_length=3), int],
    dict[bool | float, int],
    dict[date, UUID],
    bounded(dict[str, int], min_length=2, max_length=3),
    bounded(set[int], min_length=2),
    bounded(int | float, gt=0, le=5),
    bounded(float, multiple_of=0.25, ge=-3),
    bounded(float, multiple_of=0.1),
    bounded(float, multiple_of=0.01),
    bounded(float, multiple_of=0.01, ge=7e6, le=2e7),
    bounded(float, multiple_of=1e-6),
    bounded(float, multiple_of=0.07),
    Derived,
    bounded(Decimal | float, gt=Decimal("0.5")),
    bounded(checked(Decimal), gt=0, decimal_places=2, max_digits=5),
    tuple[bounded(Money, lt=0), Money, bounded(Money, gt=0)],
    bounded(checked(date), gt=date(2020, 1, 1)),
    bounded(checked(timedelta) | None, le=timedelta(0)),
    bounded(checked(bounded(str, max_length=1)), max_length=10),
    bounded(checked(set[int]), min_length=2),
    bounded(checked(dict[str, int]), min_length=1, max_length=1),
    bounded(checked(bytes), max_length=2),
    bounded(str | int, pattern="^a+$"),
    bounded(checked(str | None), max_length=3),
    bounded(int | Literal["auto"] | bool, ge=1),
    bounded(int | str, max_length=3),
    bounded(checked(datetime), gt=datetime(2020, 1, 1)),
    bounded(checked(Decimal), ge=0.01, le=0.02, decimal_places=2),
    bounded(checked(float), ge=Decimal("0.09999999999999999"), le=Decimal("0.1")),
    bounded(Decimal, ge=Decimal("9999999999999990"), le=Decimal("9999999999999999.99")),
    bounded(Decimal, gt=Decimal("-Infinity"), le=Decimal(2**256)),
    bounded(Decimal, max_digits=10**7, decimal_places=2),
    bounded(checked(pydantic.constr(strip_whitespace=True)), min_length=1),
    bounded(pydantic.HttpUrl, max_length=12),
    dict[bounded(checked(int), gt=900), int],
    dict[bounded(float, gt=0, le=1), int],
    dict[bounded(Decimal, max_digits=3, ge=5), int],
    bounded(str | list[int], min_length=2),
    bounded(date, ge="2020-01-01"),
    bounded(datetime, ge=date(2020, 1, 1)),
    Annotated[str, AfterValidator(str.strip), Field(pattern="^a+$")],
    bounded(int, multiple_of=7, strict=True),
    Annotated[int, AfterValidator(int), Field(gt=10)],
    bounded(bytes, min_length=1, max_length=3),
    bounded(str, pattern=r"^\D\W\S[^\d]\s$"),
    bounded(Decimal, max_digits=5, decimal_places=2),
    bounded(Decimal, max_digits=2, decimal_places=2),
    bounded(Decimal, max_digits=3),
    bounded(Decimal, decimal_places=0),
    bounded(Decimal, gt=Decimal("0.1"), lt=7, decimal_places=1),
    bounded(Decimal, multiple_of=Decimal("0.03")),
    bounded(date, gt=date(1999, 12, 31), lt=date(2024, 3, 1)),
    bounded(datetime, ge=NOON, lt=NOON + timedelta(seconds=90)),
    bounded(datetime, gt=NOON.replace(tzinfo=timezone(timedelta(hours=-3)))),
    bounded(time, ge=time(9), lt=time(17, 30)),
    bounded(timedelta, gt=timedelta(0), le=timedelta(hours=2)),
    pydantic.PastDate,
    pydantic.FutureDate,
    pydantic.PastDatetime,
    pydantic.FutureDatetime,
    pydantic.NaiveDatetime,
    pydantic.AwareDatetime,
    pydantic.FiniteFloat,
    pydantic.UUID4,
    pydantic.AnyUrl,
    pydantic.HttpUrl,
    pydantic.FileUrl,
    pydantic.PostgresDsn,
    pydantic.Base64Bytes,
    pydantic.IPvAnyAddress,
    pydantic.SecretStr,
    ipaddress.IPv4Address,
    ipaddress.IPv6Interface,
]


def name_of(kind):
    """The same in every process, as the workers of a parallel run need."""
    return re.sub(r" at 0x\w+", "", repr(kind))[:150]


@pytest.mark.parametrize("output_type", TYPES, ids=name_of)
def test_whatever_the_grammar_allows_validates(output_type):
    grammar = grammar_for(output_type)
    rejected = []
    for seed in range(40):
        text, spans = random_text(grammar, seed)
        try:
            grammar.reader.value(text, spans)
        except OutputError as error:
            rejected.append((text, str(error)))
    assert rejected == []


def test_narrowing_is_noted_with_its_place():
    class Link(BaseModel):
        target: pydantic.HttpUrl

    assert [note.pointer for note in grammar_for(Link).notes] == ["#/properties/target"]
    assert grammar_for(Tree).notes == ()


def test_a_validator_that_no_grammar_can_express_raises_output_error():
    class Stay(BaseModel):
        arrive: int
        leave: int

        @pydantic.model_validator(mode="after")
        def in_order(self):
            assert self.arrive < self.leave, "leave comes too soon"
            return self

    text = '{"arrive": 2, "leave": 1}'
    with pytest.raises(OutputError, match=r"Stay.*leave comes too soon") as caught:
        read(grammar_for(Stay), text)
    assert caught.value.text == text
    with pytest.raises(OutputError, match="KeyError"):
        read(grammar_for(Annotated[int, AfterValidator({}.__getitem__)]), "1")


def test_free_text_has_no_grammar_and_json_schema_keeps_the_quotes():
    assert grammar_for(None) is None
    assert grammar_for(str) is None
    assert read(grammars.json_schema(str), '"a"') == "a"
    assert read(grammars.json_schema(Colour), '"red"') is Colour.RED
    assert grammar_for(Colour).reader.choices() == ("red", 'dark "blue"')


class Unfinished(BaseModel):
    part: "NeverDefined"  # noqa: F821


@pytest.mark.parametrize(
    "bad",
    ["a.*", ["a", "b"], 42, len, Cat(), Callable[[], int], re.Match, Unfinished, dict[Point, int]],
    ids=name_of,
)
def test_what_cannot_be_an_output_type_is_refused(bad):
    with pytest.raises(GrammarError):
        grammar_for(bad)


@pytest.mark.parametrize("item", [list[int], dict, Tree, Movie, Shelf, tuple[int, set[int]]])
def test_a_set_of_items_that_have_no_hash_is_refused(item):
    with pytest.raises(GrammarError, match="must be hashable"):
        grammar_for(set[item])


def test_a_set_takes_frozen_models():
    class Tag(BaseModel, frozen=True):
        name: str

    assert read(grammar_for(set[Tag]), '[{"name": "a"}]') == {Tag(name="a")}


def test_a_class_as_a_value_is_refused():
    with pytest.raises(GrammarError, match=r"type\[Tree\]"):
        grammar_for(type[Tree])


def test_bare_choices_are_those_within_the_bounds():
    def choices(output_type):
        return grammar_for(output_type).reader.choices()

    assert choices(bounded(Level, gt=Level.HIGH - 1)) == ("20",)
    assert choices(NewType("Answer", Literal["yes", "no"])) == ("yes", "no")
    assert choices(bounded(Level, strict=True)) == choices(Level)
    doubled = Annotated[Literal[2, 3], AfterValidator(lambda n: 2 * n), Field(gt=3)]
    assert choices(doubled) == ("2", "3")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes every TypedDict")
def test_only_typed_dicts_depend_on_pydantic_internals(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic._internal._generate_schema", None)
    assert read(grammar_for(list[int]), "[1]") == [1]
    with pytest.raises(GrammarError, match=r"typing_extensions\.TypedDict"):
        grammar_for(Movie)


def test_a_type_nested_too_deep_is_past_the_limit():
    deep = int
    for _ in range(600):
        deep = list[deep]
    with pytest.raises(LimitError):
        grammar_for(deep)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", None),
        ('{"lab', {}),
        ('{"label": "Gr', {"label": "Gr"}),
        ('{"label": "a\\', {"label": "a"}),
        ('{"label": "a\\u00', {"label": "a"}),
        ('{"label": "a", "children": [{"label": "', {"label": "a", "children": [{"label": ""}]}),
    ],
)
def test_partial_values_go_as_far_as_the_text(text, expected):
    assert partial(grammar_for(Tree), text) == expected


@pytest.mark.parametrize(("output_type", "text", "expected"), VALUES)
def test_grammars_survive_pickling(output_type, text, expected):
    grammar = grammar_for(output_type)
    twin = pickle.loads(pickle.dumps(grammar))
    assert read(twin, text) == expected
    assert (twin, hash(twin), hash(twin.reader)) == (grammar, hash(grammar), hash(grammar.reader))


def test_a_schema_and_a_regex_load_nothing_heavy():
    script = (
        "import sys; from formcast import grammars\n"
        "grammars.json_schema({'type': 'integer'}); grammars.regex('a+')\n"
        "print(sorted({'lark', 'pydantic', 'torch', 'referencing'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_real_model_gives_an_instance(smol):
    prompt = [{"role": "user", "content": "Describe a dog that has 1 life, as JSON."}]
    assert isinstance(
        smol.session(prompt).run(Pet, max_tokens=16, on_limit="close", seed=0).value, Cat | Dog
    )
    assert smol("The colour of a ripe tomato is", Colour, temperature=0) is Colour.RED
