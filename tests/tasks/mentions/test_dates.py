import datetime
import random

import pytest
from babel.dates import format_date

from formcast.tasks.mentions import Conventions, find_dates


def values(text, order=None):
    return [it.value for it in find_dates(text, Conventions(date_order=order))]


@pytest.mark.parametrize(
    "spelling",
    [
        "2014-05-07",
        "2014/5/7",
        "2014. 5. 7",
        "20140507",
        "7.V.2014",
        "7. Mai 2014",
        "May 7th, 2014",
        "MAY 07,2014",
        "May 7 '14",
        "May 7 14:30:00 2014",
        "7-MAY-14",
        "7 May 14",
        "07MAY2014",
        "07may14",
        "2014-May-07",
        "7 de mayo de 2014",
        "7 мая 2014",
        "7 ΜΑΪΟΥ 2014",
        "7th of May 2014",
        "7th day of May, 2014",
        "seventh of May 2014",
        "7 May\n2014",
        "May\r\n  7, 2014",
        "7 mag-\ngio 2014",
        "2014年5月7日",
        "二〇一四年五月七日",
        "平成26年5月7日",
        "2014년 5월 7일",
        "٧ مايو ٢٠١٤",
        "7 พ.ค. 2557",
    ],
)
def test_a_date_with_one_reading(spelling):
    text = f"Date: {spelling}; paid"
    found = find_dates(text, Conventions(date_order="MDY"))
    assert [(text[it.start : it.end], it.value) for it in found] == [(spelling, "2014-05-07")]


@pytest.mark.parametrize(
    "text",
    [
        "7 May",
        "May 2014",
        "May 7-14",
        "7 May 14:30",
        "May 7, 12.50",
        "May 7, 20 people",
        "31/02/2020",
        "29 Feb 2023",
        "4999-01-10",
        "1435/07/08",
        "12345678",
        "120140507",
        "10.1.12.14",
        "01-23-12-11-10",
        "1.5-2.10",
        "3 boxes 2014",
        "2 Marsh 2014",
        "the score was 3 out 10",
    ],
)
def test_what_is_no_date(text):
    assert values(text) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2014-05-07T10:30:00+02:00", ["2014-05-07"]),
        ("25/12/201410:30", ["2014-12-25"]),
        ("25/12/2014-31/12/2014", ["2014-12-25", "2014-12-31"]),
        ("25.12.14-31.12.14", ["2014-12-25", "2014-12-31"]),
        ("June 3, 2014 May 10, 2015", ["2014-06-03", "2015-05-10"]),
        ("3 June 14 10 May 15", ["2014-06-03", "2015-05-10"]),
        ("May 7-9, 2014", ["2014-05-07", "2014-05-09"]),
        ("7-9 May 2014", ["2014-05-07", "2014-05-09"]),
        ("1er FEVRIER 1987, Sept. 3, 2001", ["1987-02-01", "2001-09-03"]),
        ("twenty-first of May 2014", ["2014-05-21"]),
        ("31/12/87", ["1987-12-31"]),
        ("25 12 2014", ["2014-12-25"]),
        ("25122014", ["2014-12-25"]),
    ],
)
def test_dates_among_their_neighbours(text, expected):
    assert values(text) == expected


def test_an_ambiguous_date_follows_the_conventions_or_comes_for_each_reading():
    assert values("04/06/2018", "MDY") == ["2018-04-06"]
    assert values("04/06/18", "YMD") == ["2004-06-18"]
    assert values("31/12/2020", "MDY") == ["2020-12-31"]
    assert values("04/06/2018 to 04/25/2018") == ["2018-04-06", "2018-04-25"]
    assert values("04/06/2018") == ["2018-06-04", "2018-04-06"]
    assert values("04/06/2018 $5") == ["2018-04-06", "2018-06-04"]
    assert values("04/04/2018") == ["2018-04-04"]


LOCALES = (
    "en_US en_GB de de_AT fr es it pt nl sv da nb fi pl cs ro hu tr id ms ca vi ru uk bg el "
    "ar ar_SY he hi th zh ja ko"
)


@pytest.mark.parametrize("locale", LOCALES.split())
def test_dates_as_babel_writes_them(locale):
    chance = random.Random(locale)
    for month in range(1, 13):
        date = datetime.date(chance.randint(1950, 2049), month, chance.randint(1, 28))
        for length in ("short", "medium", "long", "full"):
            text = format_date(date, length, locale)
            assert date.isoformat() in values(text, "YMD" if locale == "ko" else None), text
            if length in ("long", "full"):
                assert values(text)[0] == date.isoformat(), text
