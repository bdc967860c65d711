from datetime import date, datetime, time, timedelta

import pytest

from formcast.files.office.number_formats import format_cell

MOMENT = datetime(2024, 3, 1, 14, 5, 9, 250_000)
ACCOUNTING = r'_(* #,##0.00_);_(* \(#,##0.00\);_(* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (4111111111111111, "General", "4111111111111111"),
        (1.5e-12, "General", "1.5E-12"),
        (-7, "@", "-7"),
        (42, "000000", "000042"),
        (1234567, "000", "1234567"),
        (12345678, "000-00-0000", "012-34-5678"),
        (2.675, "0.00", "2.68"),
        (-0.001, "0.00", "0.00"),
        (0.5, "#.##", ".5"),
        (-1234567.891, "#,##0.00", "-1,234,567.89"),
        (1234567, '0.0,,"M"', "1.2M"),
        (0.075, "0%", "8%"),
        (-5, "$#,##0.00", "-$5.00"),
        (-5, "$#,##0_);[Red]($#,##0)", "($5)"),
        (1234.5, r"#,##0.00\ [$€-407]", "1,234.50 €"),
        (1234.5, "#,##0 EUR", "1,235 EUR"),
        (12, '0 "days"', "12 days"),
        (-3, ACCOUNTING, "(3.00)"),
        (0, ACCOUNTING, "-"),
        (0, '"yes";"yes";"no"', "no"),
        (5551234, r"[<=9999999]###-####;\(###\)\ ###-####", "555-1234"),
        (2125551234, r"[<=9999999]###-####;\(###\)\ ###-####", "(212) 555-1234"),
        (12345, "0.00E+00", "1.23E+04"),
        (0.000999999, "0.00E+00", "1.00E-03"),
        (12345, "##0.0E+0", "12.3E+3"),
        (1.75, "# ?/?", "1 3/4"),
        (0.5, "# ?/8", "4/8"),
        (MOMENT, "mm-dd-yy", "2024-03-01"),
        (MOMENT, "d-mmm-yy", "1-Mar-24"),
        (MOMENT, "DD.MM.YYYY", "01.03.2024"),
        (MOMENT, r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy", "Friday, March 01, 2024"),
        (MOMENT, "m/d/yyyy h:mm AM/PM;@", "3/1/2024 2:05 PM"),
        (MOMENT, "yyyy-mm-ddThh:mm:ss.00", "2024-03-01T14:05:09.25"),
        (MOMENT, "hh:mm mm/dd", "14:05 03/01"),
        (MOMENT, 'yyyy"年"m"月"d"日"', "2024年3月1日"),
        (date(2024, 3, 1), "General", "2024-03-01"),
        (time(0, 1, 59, 999_000), "mm:ss", "02:00"),
        (timedelta(days=1, minutes=5), "[h]:mm", "24:05"),
    ],
)
def test_a_value_is_shown_by_its_format(value, number_format, text):
    assert format_cell(value, number_format) == text
