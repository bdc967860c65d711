"""The signs and codes of currencies, and the conventions of the places that use them."""

import regex

from formcast.tasks.mentions.readings import Conventions

CURRENCY = r"(?:\p{Lu}{0,2}\p{Sc}|(?<!\p{L})(?:USD|EUR|GBP|CHF|[ACNS][AUZG]D|INR|MYR|RM|R[sp]\.?))"
"""A pattern for a currency that may stand between a sign and its digits, as in -$5 or RM-0.02."""

# The dollar and the euro are not here: each is written in several ways.
_CONVENTIONS = {
    r"£|GBP|₹|INR|Rs\.?|RM|MYR|CHF|AUD|NZD|SGD|HKD|HK\$|AED|₪|ILS|฿|THB": Conventions(".", "DMY"),
    r"R\$|BRL|Rp\.?|IDR|zł|PLN|Kč|CZK|₽|RUB|₴|UAH|₺|TRY|₫|VND|DKK|NOK|ARS|CLP": Conventions(
        ",", "DMY"
    ),
    r"SEK|HUF": Conventions(",", "YMD"),
    r"[¥￥₩円]|JPY|CNY|RMB|KRW": Conventions(".", "YMD"),
}
_BESIDE_DIGITS = {
    regex.compile(rf"(?<!\p{{L}})(?:{signs})(?:\s?\d|(?<=\d\s?(?:{signs}))(?!\p{{L}}))"): usual
    for signs, usual in _CONVENTIONS.items()
}
EURO = regex.compile(r"€|(?<!\p{L})(?i:eur|euros?)(?!\p{L})")
DOLLAR = regex.compile(r"\$|(?<!\p{L})USD(?!\p{L})")


def conventions_of_currency(text: str) -> Conventions:
    """The conventions that go with the text's currencies, if those agree."""
    found = [usual for pattern, usual in _BESIDE_DIGITS.items() if pattern.search(text)]
    return found[0] if len(found) == 1 else Conventions()
