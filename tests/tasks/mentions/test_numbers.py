import random
from decimal import Decimal

import pytest
from babel.numbers import format_compact_decimal, format_currency, format_decimal
from unicode_rbnf import RbnfEngine

from formcast.tasks.mentions import Conventions, find_dates, find_numbers

POINT, COMMA = Conventions(decimal_mark="."), Conventions(decimal_mark=",")


def read(text, *conventions):
    return [(text[it.start : it.end], it.value) for it in find_numbers(text, *conventions)]


def values(text, *conventions):
    return [value for _, value in read(text, *conventions)]


@pytest.mark.parametrize("conventions", [Conventions(), POINT, COMMA])
@pytest.mark.parametrize(
    ("text", "spelling", "value"),
    [
        ("1.234,56 €", "1.234,56", 1234.56),
        ("$1,234.56.", "1,234.56", 1234.56),
        ("1\u202f234,56", "1\u202f234,56", 1234.56),
        ("1\u00a0234\u00a0567", "1\u00a0234\u00a0567", 1234567),
        ("1 000", "1 000", 1000),
        ("CHF 1’234.50", "1’234.50", 1234.5),
        ("₹12,34,567", "12,34,567", 1234567),
        ("1.234.567", "1.234.567", 1234567),
        ("Summe: 7,25", "7,25", 7.25),
        ("12.50", "12.50", 12.5),
        ("0,125", "0,125", 0.125),
        ("1234.567", "1234.567", 1234.567),
        ("add .5 cup", ".5", 0.5),
        ("Tax:.50", ".50", 0.5),
        ("No.5", "5", 5),
        ("Rs.500", "500", 500),
        ("Soup.....7", "7", 7),
        ("Fr. 12.-", "12", 12),
        ("12,- €", "12", 12),
        ("EUR480", "480", 480),
        ("RM12.90", "12.90", 12.9),
        ("250mg", "250", 250),
        ("5m of rope", "5", 5),
        ("3x", "3", 3),
        ("19%", "19", 19),
        ("21st", "21", 21),
        ("INV-2041", "2041", 2041),
        ("- 2 eggs", "2", 2),
        ("1⁄4", "1⁄4", 0.25),
        ("½cup", "½", 0.5),
        ("١٬٢٣٤٫٥", "١٬٢٣٤٫٥", 1234.5),
        ("१२.५", "१२.५", 12.5),
        ("１２．５", "１２．５", 12.5),
        ("İİ Four", "Four", 4),
        ("Twenty-one.", "Twenty-one", 21),
        ("a dozen eggs", "a dozen", 12),
        ("half a dozen", "half a dozen", 6),
        ("half an hour", "half", 0.5),
        ("two and a half", "two and a half", 2.5),
        ("two hundred and\nfive", "two hundred and\nfive", 205),
        ("fifteen hundred", "fifteen hundred", 1500),
        ("the third floor", "third", 3),
        ("drei Äpfel", "drei", 3),
        ("dos cervezas", "dos", 2),
    ],
)
def test_a_spelling_with_one_reading(text, spelling, value, conventions):
    assert read(text, conventions) == [(spelling, value)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 1/2", [1.5, 1, 0.5]),
        ("1-1/2", [1.5, 1, 0.5]),
        ("1½", [1.5, 1, 0.5]),
        ("12/16", [0.75, 12, 16]),
        ("24/7", [24, 7]),
        ("3-5", [3, 5]),
        ("3 – 5", [3, 5]),
        ("10%-20%", [10, 20]),
        ("-5", [-5, 5]),
        ("−1,5", [-1.5, 1.5]),
        ("-$5.10", [-5.1, 5.1]),
        ("RM-0.02", [-0.02, 0.02]),
        ("5.10-", [-5.1, 5.1]),
        ("($1,200.50)", [-1200.5, 1200.5]),
        ("thirty (30) days", [30, 30]),
        ("2 150.25", [2150.25, 2, 150.25]),
        ("1.200,-", [1200]),
        ("avec 50 cents", [50]),
        ("1,2,3", [1, 2, 3]),
        ("bolts,3,12.50", [3, 12.5]),
        ("07.05.2014", [7, 5, 2014]),
        ("3.5 million", [3500000, 3.5]),
        ("3,5 Mio. Euro", [3500000, 3.5]),
        ("2k", [2000, 2]),
        ("$1.2m", [1200000, 1.2]),
        ("1万2000円", [12000, 1, 2000]),
        ("one hundred and two hundred", [100, 200]),
        ("one half, two half chickens", [0.5, 2, 0.5]),
        ("五万一次付清", [50001, 50000]),
        ("one two", [1, 2]),
        ("Total due once, to someone often", []),
        ("10.0.0.1", []),
        ("Mila", []),
        ("9" * 5000, []),
    ],
    ids=lambda case: str(case)[:20],
)
def test_every_plausible_reading_and_no_other(text, expected):
    assert values(text) == expected


def test_an_ambiguous_number_follows_the_conventions_or_comes_twice():
    assert values("1.234", POINT) == [1.234]
    assert values("1.234 7.50", COMMA) == [1234, 7.5]
    assert values("1.234 7,50") == [1234, 7.5]
    assert read("1,234") == [("1,234", 1234), ("1,234", 1.234)]
    assert values("1.234 kg") == [1.234, 1234]
    assert values("€1.234") == [1234, 1.234]


@pytest.mark.parametrize(
    "locale",
    [
        "en_US",
        "en_IN",
        "de_DE",
        "de_CH",
        "de_AT",
        "fr_FR",
        "pt_BR",
        "sv",
        "ru",
        "ar_EG",
        "fa",
        "he",
    ],
)
def test_amounts_as_babel_writes_them(locale):
    chance = random.Random(locale)
    for _ in range(40):
        amount = Decimal(chance.randint(-(10 ** chance.randint(1, 11)), 10**7)) / 100
        for text in (
            format_currency(amount, "EUR", locale=locale, numbering_system="default"),
            format_currency(amount, "USD", locale=locale, format_type="accounting"),
            format_decimal(amount, locale=locale, numbering_system="default"),
        ):
            found = values(text)
            assert float(amount) in found, text
            if amount % 1:
                assert {abs(value) for value in found} == {float(abs(amount))}, text


@pytest.mark.parametrize(
    ("language", "lead"),
    [
        ("en", "with"),
        ("de", "mit"),
        ("fr", "avec"),
        ("es", "hasta"),
        ("it", "sono"),
        ("pt", "são"),
        ("nl", "voor"),
        ("sv", "för"),
        ("pl", "dla"),
        ("tr", "için"),
        ("ru", "всего"),
        ("zh", "共计"),
        ("ja", "合計"),
    ],
)
def test_numbers_that_are_spelled_out(language, lead):
    chance, engine = random.Random(language), RbnfEngine.for_language(language)
    for _ in range(60):
        number = chance.randrange(1, 10 ** chance.randint(1, 7))
        words = engine.format_number(number).text.replace("\u00ad", "")
        assert read(f"{lead}: {words}.")[0] == (words, number)
    compact = format_compact_decimal(
        2_500_000, format_type="long", locale=language, fraction_digits=1
    )
    assert values(f"{lead}: {compact}")[0] == 2_500_000


def test_any_text_gives_spans_in_order():
    chance = random.Random(0)
    parts = [*"0123456789" * 2, *" .,-/'()\n$½⁄٫٣年月日十万İ\ud800", "May", "two", "2014", "k", "V"]
    for _ in range(400):
        text = "".join(chance.choices(parts, k=chance.randint(0, 30)))
        for found in (find_numbers(text), find_dates(text)):
            assert all(0 <= it.start < it.end <= len(text) for it in found)
            assert [it.start for it in found] == sorted(it.start for it in found)
