import pytest

from formcast.tasks.mentions import Conventions, conventions_of_examples, conventions_of_text


@pytest.mark.parametrize(
    ("text", "mark", "order"),
    [
        ("", None, None),
        ("1.234 04/06/2018 2018-06-04", None, None),
        ("7,25 and 13/06/2018", ",", "DMY"),
        ("1,234.50 06/13/18", ".", "MDY"),
        ("7,25 7.25 13/06/2018 06/13/2018", None, None),
        ("1.10 Die Miete ist für Mai bis 10.30 Uhr fällig", ",", "DMY"),
        ("Total RM1,234", ".", "DMY"),
        ("Summe mit der Steuer: 1.234 CHF", ".", "DMY"),
        ("Thank you for the order", ".", None),
        ("Thank you for the €1.234", None, "DMY"),
        ("Gracias por los $1,234", None, "DMY"),
        ("El Paso, Los Angeles, Chicago IL", None, None),
        ("Nach Ziffer 3.2 ist die Miete von 1.500 fällig", ",", "DMY"),
        ("Austin, TX 78701", None, "MDY"),
        ("Sent May 7, 2014", None, "MDY"),
        ("合計 1,234 24/05/07", ".", "YMD"),
    ],
)
def test_what_a_text_shows(text, mark, order):
    assert conventions_of_text(text) == Conventions(mark, order)


def test_the_text_fills_in_only_what_is_not_known():
    assert conventions_of_text("7,25", Conventions(None, "MDY")) == Conventions(",", "MDY")
    assert conventions_of_text("7,25", Conventions(".")).decimal_mark == "."


def test_examples_decide_by_their_answers():
    german, american = ("1.234 on 04/06/2018", [1234, "2018-06-04"]), ("04/06/18", ["2018-04-06"])
    assert conventions_of_examples([german]) == Conventions(",", "DMY")
    assert conventions_of_examples([american]) == Conventions(None, "MDY")
    assert conventions_of_examples([german] * 9 + [american]) == Conventions(",", "DMY")
    assert conventions_of_examples([german, american]) == Conventions(",", None)


def test_examples_that_fit_any_convention_decide_nothing():
    examples = [("12 on 04/04/2018", iter([12, "2018-04-04"])), ("7,25", [3]), ("", [])]
    assert conventions_of_examples(examples) == Conventions()
