"""The formats of the specification, as patterns.

Validators disagree about borderline strings, so each format has two patterns. The strict one has
strings that every validator accepts, and is used where the format must hold. The loose one has all
that any validator might accept, and is used under a negation.
"""

from functools import cache
from typing import NamedTuple

from formcast.ir import Grammar
from formcast.ir.nodes import Intersection, Repeat, Terminal
from formcast.schema.patterns import Language, searching
from formcast.schema.spelling import CHARACTER

_HEX = "[0-9A-Fa-f]"
_DIGITS = "[0-9]{1,20}"

# RFC 3339, without what Python's parsers refuse: the year 0000 and leap seconds.
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = (
    "(?:(?:0[13578]|1[02])-(?:0[1-9]|[12][0-9]|3[01])"
    "|(?:0[469]|11)-(?:0[1-9]|[12][0-9]|30)"
    "|02-(?:0[1-9]|1[0-9]|2[0-8]))"
)
_DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](?:\.{_DIGITS})?(?:Z|[+-]{_CLOCK})"


def _units(large: str, middle: str, small: str) -> str:
    last = f"{_DIGITS}{small}"
    return (
        f"(?:{_DIGITS}{large}(?:{_DIGITS}{middle}(?:{last})?)?|{_DIGITS}{middle}(?:{last})?|{last})"
    )


_DURATION = f"P(?:{_units(*'YMD')}(?:T{_units(*'HMS')})?|T{_units(*'HMS')}|{_DIGITS}W)"

# RFC 3986.
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_GROUP = f"{_HEX}{{1,4}}"


def _groups(most: int) -> str:
    return f"(?:{_GROUP}(?::{_GROUP}){{0,{most - 1}}})?" if most else ""


_IPV6 = (
    f"(?:(?:(?:{_GROUP}:){{6}}|"
    + "|".join(f"{_groups(before)}::(?:{_GROUP}:){{{5 - before}}}" for before in range(6))
    + f")(?:{_GROUP}:{_GROUP}|{_IPV4})|{_groups(6)}::{_GROUP}|{_groups(7)}::)"
)


def _uri_character(more: str) -> str:
    return f"(?:[A-Za-z0-9._~!$&'()*+,;={more}-]|%{_HEX}{_HEX})"


_HOST = rf"(?:\[(?:{_IPV6}|v{_HEX}+\.[A-Za-z0-9._~!$&'()*+,;=:-]+)\]|{_uri_character('')}*)"
_PATH = f"{_uri_character(':@/')}*"
_NETWORK_PATH = f"//(?:{_uri_character(':')}*@)?{_HOST}(?::[0-9]*)?(?:/{_PATH})?"
_SEGMENTS = f"(?:{_uri_character(':@')}{_PATH})?"
_TAIL = rf"(?:\?{_uri_character(':@/?')}*)?(?:#{_uri_character(':@/?')}*)?"
_SCHEME = "[A-Za-z][A-Za-z0-9+.-]*:"
_URI = f"{_SCHEME}(?:{_NETWORK_PATH}|/?{_SEGMENTS}){_TAIL}"
_URI_REFERENCE = (
    f"(?:(?:{_SCHEME})?(?:{_NETWORK_PATH}|/{_SEGMENTS})|{_SCHEME}{_SEGMENTS}"
    f"|(?:{_uri_character('@')}+(?:/{_PATH})?)?){_TAIL}"
)

# RFC 1123 and RFC 5321.
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
_PLAIN_LABEL = "[A-Za-z0-9]{1,30}(?:-[A-Za-z0-9]{1,30})?"
_WORD = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_DOMAIN_PART = "[A-Za-z0-9]+(?:-+[A-Za-z0-9]+)*"
_EMAIL = (
    rf'(?:{_WORD}(?:\.{_WORD})*|"(?:[ !#-\[\]-~]|\\[ -~])*")'
    rf"@(?:{_DOMAIN_PART}(?:\.{_DOMAIN_PART})*|\[(?:{_IPV4}|IPv6:{_IPV6})\])"
)

_POINTER = "(?:/(?:[^~]|~[01])*)?"
_VARIABLE = r"[A-Za-z0-9_]+(?:\*|:[1-9][0-9]{0,2})?"
_EXPRESSION = rf"\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}}"
_TEMPLATE = f"(?:[A-Za-z0-9._~!$&()*+,;=:@/?#-]|%{_HEX}{_HEX}|{_EXPRESSION})*"

_RANGES = r"(?:a-z|A-Z|0-9|a-f|A-F|1-9|[ -%'-,./0-Z_-z]|\\[dws.\-\]\\])+"
_PIECE = (
    rf"(?:[^\\^$.|?*+()\[\]{{}}]|\.|\\[dDwWsS\\^$.|?*+()\[\]{{}}/]|\[\^?{_RANGES}-?\])"
    r"(?:[?*+]\??|\{[0-9]{1,2},?\})?"
)
_FLAT_REGEX = rf"(?:{_PIECE}|[|^$])*"
_REGEX = rf"(?:{_PIECE}|[|^$]|\((?:\?:)?{_FLAT_REGEX}\)[?*+]?)*"

_ANY = "[^]*"
_LOOSE_DATE = "[^]{4}-[^]{2}-[^]{2}"
_LOOSE_TIME = r"[^]{2}:[^]{2}:[^]*"
_LOOSE_URI = f"{_SCHEME}{_ANY}"
_ASCII = "only its ASCII forms are generated"


class _Format(NamedTuple):
    since: int
    """The draft that introduced it. A validator of an earlier draft accepts any string for it."""
    strict: str
    loose: str
    caveat: str = ""
    longest: int | None = None


_FORMATS = {
    "date": _Format(7, _DATE, _LOOSE_DATE),
    "time": _Format(7, _TIME, _LOOSE_TIME),
    "date-time": _Format(4, f"{_DATE}T{_TIME}", f"{_LOOSE_DATE}[Tt ]{_LOOSE_TIME}"),
    "duration": _Format(2019, _DURATION, f"[+-]?[Pp]{_ANY}"),
    "email": _Format(4, _EMAIL, f"{_ANY}@{_ANY}"),
    "hostname": _Format(4, _HOSTNAME, "[^ /:@]+", longest=253),
    "ipv4": _Format(4, _IPV4, r"[0-9]+(?:\.[0-9]+){3}"),
    "ipv6": _Format(4, _IPV6, f"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:%{_ANY})?"),
    "uri": _Format(4, _URI, _LOOSE_URI),
    "uri-reference": _Format(6, _URI_REFERENCE, "[^ ]*"),
    "uuid": _Format(
        2019, f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}", "[^]{8}(?:-[^]{4}){3}-[^]*"
    ),
    "json-pointer": _Format(6, _POINTER, _POINTER),
    "relative-json-pointer": _Format(
        7,
        f"(?:0|[1-9]{{1,20}})(?:#|{_POINTER})",
        "[^]+",
        "its number has no digit 0 unless it is 0",
    ),
    "idn-email": _Format(7, _EMAIL, f"{_ANY}@{_ANY}", _ASCII),
    "idn-hostname": _Format(
        7, rf"{_PLAIN_LABEL}(?:\.{_PLAIN_LABEL})*", "[^ /:@]+", f"{_ASCII}, with short labels", 253
    ),
    "iri": _Format(7, _URI, _LOOSE_URI, _ASCII),
    "iri-reference": _Format(7, _URI_REFERENCE, _ANY, _ASCII),
    "uri-template": _Format(6, _TEMPLATE, _ANY, f"{_ASCII}, with plain variable names"),
    "regex": _Format(7, _REGEX, _ANY, "only simple patterns are generated, with no nested groups"),
}


def format_pattern(name: str) -> str:
    """The unanchored ECMA-262 pattern of what is generated for a format."""
    return _FORMATS[name].strict


def format_language(name: str, draft: int) -> Language | None:
    """`None` for a format that the specification does not define, which is an annotation."""
    return _language(name, draft >= _FORMATS[name].since) if name in _FORMATS else None


@cache
def _language(name: str, known: bool) -> Language:
    row = _FORMATS[name]
    pattern = row.loose if known else _ANY
    strict = _strict(row.strict, row.longest)
    loose = strict if pattern == row.strict else searching(f"^(?:{pattern})$")
    return Language(f"format {name!r}", strict, loose, row.caveat)


@cache
def _strict(pattern: str, longest: int | None) -> Grammar:
    grammar = searching(f"^(?:{pattern})$")
    if longest is None:
        return grammar
    return Grammar(Terminal(Intersection((grammar.root, Repeat(CHARACTER, 0, longest)))))
