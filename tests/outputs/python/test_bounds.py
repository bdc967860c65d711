from datetime import date, timedelta
from decimal import Decimal

import pydantic
import pytest

from formcast import LimitError
from formcast.outputs import grammar_for
from tests.outputs.helpers import bounded, checked, read


@pytest.mark.parametrize(("low", "high"), [(-130, 48), (7, 7), (0, 100), (-100, -9), (10, 999)])
def test_integer_keys_cover_exactly_their_range(low, high):
    grammar = grammar_for(dict[bounded(int, ge=low, le=high), None])
    allowed = [key for key in range(-200, 1100) if grammar.matches(f'{{"{key}": null}}')]
    assert allowed == list(range(low, high + 1))


@pytest.mark.parametrize("name", ["ge", "gt", "le", "lt"])
@pytest.mark.parametrize("bound", ["0", "-0.05", "0.9", "1", "-10", "9.09", "10.5", "-1.01"])
def test_decimal_strings_cover_exactly_their_range(name, bound):
    output_type = bounded(Decimal, **{name: Decimal(bound)})
    sizes = [Decimal(n).scaleb(-places) for places in (0, 1, 2) for n in range(0, 1100, 1 + places)]
    texts = [f'"{sign}{size:f}"' for size in [*sizes, abs(Decimal(bound))] for sign in ("", "-")]
    takes = pydantic.TypeAdapter(output_type).validator.isinstance_python
    expected = [text for text in texts if takes(text[1:-1])]
    assert list(filter(grammar_for(output_type).matches, texts)) == expected


def test_a_bounded_decimal_keeps_all_its_digits_in_a_string():
    grammar = grammar_for(bounded(Decimal, ge=0, max_digits=18, decimal_places=8))
    assert read(grammar, '"1234567890.12345678"') == Decimal("1234567890.12345678")


@pytest.mark.parametrize("kind", [int, checked(int), Decimal | float])
def test_an_optional_type_with_a_bound_may_be_null(kind):
    assert read(grammar_for(bounded(kind | None, ge=1)), "null") is None


def test_a_decimal_bound_is_never_rounded_outward():
    grammar = grammar_for(bounded(Decimal, le=Decimal("9999999999999999.99")))
    assert grammar.matches('"9999999999999999.99"')
    assert not any(map(grammar.matches, ["10000000000000000", "1e16"]))
    grammar = grammar_for(bounded(Decimal, ge=Decimal("10000000000000000.01")))
    assert not any(map(grammar.matches, ["10000000000000000", "1e16"]))
    with pytest.raises(LimitError, match="over 300 digits"):
        grammar_for(bounded(Decimal, le=Decimal("1e99999")))


def test_a_large_float_in_cents_is_whole():
    grammar = grammar_for(bounded(float, multiple_of=0.01))
    assert [read(grammar, text) for text in ("7999999.99", "9836874")] == [7999999.99, 9836874]
    assert not grammar.matches("9836874.54")
    assert grammar_for(bounded(float, multiple_of=0.01, ge=0, le=100)).notes == ()


def test_dates_cover_exactly_their_range():
    first, last = date(2019, 11, 29), date(2020, 3, 1)
    grammar = grammar_for(bounded(date, ge=first, lt=last))
    days = [date(2019, 1, 1) + timedelta(days=n) for n in range(800)]
    assert [d for d in days if grammar.matches(f'"{d}"')] == [d for d in days if first <= d < last]
