"""Finds a text's numbers and dates, and keeps the readings that fit its conventions."""

from collections.abc import Callable, Iterable

from formcast.tasks.mentions.characters import plain
from formcast.tasks.mentions.conventions import date_order_of, decimal_mark_of
from formcast.tasks.mentions.currencies import DOLLAR, EURO
from formcast.tasks.mentions.dates import date_readings
from formcast.tasks.mentions.numbers import number_readings
from formcast.tasks.mentions.readings import Conventions, Mention, Reading, by_span

_UNKNOWN = Conventions()


def find_numbers(text: str, conventions: Conventions = _UNKNOWN) -> list[Mention]:
    """The numbers in `text`. A span has the number's sign, but not its currency or unit.

    A whole number's value is an `int`, even for 12.00. A negative one also comes without its sign.
    """
    text = plain(text)
    has_euros = bool(EURO.search(text))

    def is_rarer(reading: Reading) -> bool:
        """1,234 and 1.500 are more often thousands. So is 1.234 with euros, but not without."""
        spelling = text[reading.start : reading.end]
        is_thousands = "," in spelling or "00" in spelling or has_euros
        return (str(reading.assumes) in spelling) == is_thousands

    readings = number_readings(text)
    return _chosen(readings, conventions.decimal_mark, lambda: decimal_mark_of(text), is_rarer)


def find_dates(text: str, conventions: Conventions = _UNKNOWN) -> list[Mention]:
    """The dates in `text` that have a day, a month and a year."""
    text = plain(text)
    has_dollars = bool(DOLLAR.search(text))

    def is_rarer(reading: Reading) -> bool:
        """Most of the world puts the day first, but most texts with dollars do not."""
        is_american = has_dollars and "." not in text[reading.start : reading.end]
        return reading.assumes != ("MDY" if is_american else "DMY")

    readings = date_readings(text)
    return _chosen(readings, conventions.date_order, lambda: date_order_of(text), is_rarer)


def _chosen(
    readings: Iterable[Reading],
    given: str | None,
    shown: Callable[[], str | None],
    is_rarer: Callable[[Reading], bool],
) -> list[Mention]:
    """For each span, the reading under the `given` convention, else the `shown` one, else all."""
    mentions: list[Mention] = []
    for options in by_span(readings):
        if len(options) > 1:
            options = (
                [option for option in options if given and option.assumes == given]
                or [option for option in options if option.assumes and option.assumes == shown()]
                or sorted(options, key=is_rarer)
            )
        mentions += dict.fromkeys(Mention(start, end, value) for start, end, value, _ in options)
    return mentions
