"""Schemas for the strings that pydantic parses into other things: times, URLs, keys, addresses.

Each allows only strings that pydantic's parser accepts. JSON Schema's format for the type often
allows more, or does not exist.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone
from math import ceil, floor
from typing import Any

from pydantic_core import SchemaValidator

from formcast.schema.formats import format_pattern

Schema = dict[str, Any]

NARROWED = "x-narrowed"
"""The keyword under which a schema says what it leaves out of its type."""

_DATE, _IPV4, _IPV6 = map(format_pattern, ("date", "ipv4", "ipv6"))
_HOURS = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_CLOCK = f"{_HOURS}:[0-5][0-9]"
_OFFSET = f"(?:Z|[+-]{_HOURS})"
_ZONES = {"aware": _OFFSET, "naive": "", None: f"{_OFFSET}?"}
_COUNT = "[0-9]{1,5}"
_DURATION = (
    f"-?P(?=.)(?:{_COUNT}Y)?(?:{_COUNT}M)?(?:{_COUNT}W)?(?:{_COUNT}D)?"
    rf"(?:T(?=.)(?:{_COUNT}H)?(?:{_COUNT}M)?(?:[0-9]{{1,9}}(?:\.[0-9]{{1,6}})?S)?)?"
)
_MAX_SECONDS = 999_999_999
_WHOLE = "(?:0|[1-9][0-9]{0,17})"
_SECOND = timedelta(seconds=1)
_LIMITS = ("ge", "gt", "le", "lt")

# No label starts with "xn--", which would have to be valid Punycode.
_LABEL = "[A-Za-z0-9]{1,30}(?:-[A-Za-z0-9]{1,9}){0,3}"
_LAST_LABEL = "[A-Za-z][A-Za-z0-9]{0,29}(?:-[A-Za-z0-9]{1,9}){0,3}"
_PORT = "(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3})"
_HOST = rf"(?:(?:{_LABEL}\.){{0,6}}{_LAST_LABEL}|{_IPV4})(?::{_PORT})?"
_PATH = "(?:[A-Za-z0-9._~!$&()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*"
_USER = "(?:[A-Za-z0-9._~-]{1,64}(?::[A-Za-z0-9._~-]{1,64})?@)?"
_EMAIL = (
    r"[A-Za-z0-9]{1,20}(?:[._+-][A-Za-z0-9]{1,10}){0,4}"
    rf"@(?:{_LABEL}\.){{1,2}}(?!(?i:arpa|invalid|local|localhost|onion|test)\b)[A-Za-z]{{2,20}}"
)
_INTERFACE_4 = f"{_IPV4}/(?:[12]?[0-9]|3[0-2])"
_INTERFACE_6 = f"{_IPV6}/(?:[1-9]?[0-9]|1[01][0-9]|12[0-8])"


def _base64(extra: str) -> str:
    digit = f"[A-Za-z0-9{extra}]"
    return f"(?:{digit}{{4}})*(?:{digit}[AQgw]==|{digit}{{2}}[AEIMQUYcgkosw048]=)?"


PYDANTIC_FORMATS = {
    "base64": _base64("+/"),
    "base64url": _base64("_-"),
    "fraction": f"-?{_WHOLE}(?:/[1-9][0-9]{{0,17}})?",
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "ipv4interface": _INTERFACE_4,
    "ipv6interface": _INTERFACE_6,
    "ipvanyinterface": f"{_INTERFACE_4}|{_INTERFACE_6}",
    "ipv4network": _INTERFACE_4,
    "ipv6network": _INTERFACE_6,
    "ipvanynetwork": f"{_INTERFACE_4}|{_INTERFACE_6}",
    "email": _EMAIL,
    "name-email": f"[A-Za-z]{{1,30}}(?: [A-Za-z]{{1,30}}){{0,3}} <{_EMAIL}>",
}
"""Patterns for the formats that pydantic's own types name."""

FLOAT_KEY = rf"-?{_WHOLE}(?:\.[0-9]{{1,15}})?"
COMPLEX = rf"{FLOAT_KEY}(?:j|[+-]{_WHOLE}(?:\.[0-9]{{1,15}})?j)?"


def matching(*patterns: str) -> Schema:
    """The strings that each of the patterns matches in full."""
    first, *others = ({"pattern": f"^(?:{pattern})$"} for pattern in patterns)
    return {"type": "string", **first} | ({"allOf": others} if others else {})


def uuid(version: int | None) -> Schema:
    if version is None:
        return {"type": "string", "format": "uuid"}
    return matching(format_pattern("uuid"), f".{{14}}{version}.{{4}}[89abAB].*")


def url(core: Mapping[str, Any]) -> Schema:
    schemes = core.get("allowed_schemes") or ["http", "https", "ftp", "ws", "wss"]
    starts = [
        "file://(?=/)" if scheme == "file" else f"{re.escape(scheme)}://{_USER}{_HOST}"
        for scheme in schemes
    ]
    schema = matching(f"(?:{'|'.join(starts)})(?:[/?]{_PATH})?(?:#{_PATH})?")
    if "max_length" in core:
        # The parser may add a slash after the host.
        schema["maxLength"] = core["max_length"] - 1
    return schema | {NARROWED: f"only ASCII URLs of {', '.join(schemes)} are generated"}


def calendar_date(core: Mapping[str, Any]) -> Schema:
    low, high = _bounds(_with_now(_typed(core), date.today()), timedelta(days=1))
    ranges = list(_between(low and low.isoformat(), high and high.isoformat()))
    return (matching(*ranges) if ranges else {"type": "string"}) | {"format": "date"}


def clock_time(core: Mapping[str, Any], day: str = "") -> Schema:
    """A `time`, or with the pattern of a `day` before it a `datetime`."""
    zone = core.get("tz_constraint")
    now = datetime.now(UTC) if zone != "naive" else datetime.now()
    core = _with_now(_typed(core), now)
    limits = {key: core[key] for key in _LIMITS if key in core}
    if not limits and not isinstance(zone, int):
        return matching(rf"{day}{_CLOCK}(?:\.[0-9]{{1,9}})?{_ZONES[zone]}")

    # Within one time zone, and in whole seconds, the order of times is that of their texts.
    moments = {
        key: datetime.combine(date(2000, 1, 1), limit) if isinstance(limit, time) else limit
        for key, limit in limits.items()
    }
    offsets = [moment.utcoffset() for moment in moments.values() if moment.tzinfo]
    offset = timedelta(seconds=zone) if isinstance(zone, int) else next(iter(offsets), None)
    suffix = _ZONES[zone]
    if offset is not None and zone != "naive":
        fixed = timezone(offset)
        moments = {k: m.astimezone(fixed) if m.tzinfo else m for k, m in moments.items()}
        suffix = re.escape(datetime.min.replace(tzinfo=fixed).isoformat()[19:]) if offset else "Z"
    low, high = _bounds(
        {k: m.replace(tzinfo=None) for k, m in moments.items()}, timedelta.resolution
    )
    if low and low.microsecond:
        low += _SECOND
    start = 0 if day else 11
    ranges = _between(low and low.isoformat()[start:19], high and high.isoformat()[start:19])
    schema = matching(f"{day}{_CLOCK}{suffix}", *(f"(?:{pattern}).*" for pattern in ranges))
    return schema | {NARROWED: "a time with bounds is generated in whole seconds, in one time zone"}


def date_and_time(core: Mapping[str, Any]) -> Schema:
    return clock_time(core, f"{_DATE}T")


def duration(core: Mapping[str, Any]) -> Schema:
    low, high = _bounds(_typed(core), timedelta.resolution)
    if low is None and high is None:
        return matching(_DURATION)
    least = -_MAX_SECONDS if low is None else max(ceil(low / _SECOND), -_MAX_SECONDS)
    most = _MAX_SECONDS if high is None else min(floor(high / _SECOND), _MAX_SECONDS)
    schema = integer(least, most, "PT", "S")
    return schema | {NARROWED: "a duration with bounds is generated in whole seconds"}


def integer_key(core: Mapping[str, Any]) -> Schema:
    return integer(*_bounds(core, 1))


def integer(low: int | None, high: int | None, before: str = "", after: str = "") -> Schema:
    """An integer from `low` to `high` in a string, its digits between `before` and `after`."""

    def signed(sign: str, bound: int, upward: bool) -> str:
        return sign + before + whole_numbers(bound, upward) + after

    patterns = [f"(?:{before}0|-?{before}[1-9][0-9]{{0,17}}){after}"]
    if low is not None:
        patterns.append(signed("", low, True) if low > 0 else f"[^-].*|{signed('-', -low, False)}")
    if high is not None:
        patterns.append(signed("-", -high, True) if high < 0 else f"-.*|{signed('', high, False)}")
    return matching(*patterns)


def whole_numbers(bound: int, upward: bool) -> str:
    """A pattern for the digits of `bound` and of all greater numbers, or of all smaller ones."""
    width = len(str(bound))
    others = f"[0-9]{{{width + 1},}}" if upward else f"[0-9]{{0,{width - 1}}}"
    return f"(?:{_ordered(str(bound), upward)}|{others})"


def _typed(core: Mapping[str, Any]) -> Mapping[str, Any]:
    """With each bound parsed: pydantic also takes one as text, or a date for a datetime."""
    parse = SchemaValidator({"type": core["type"]}).validate_python
    return {key: parse(value) if key in _LIMITS else value for key, value in core.items()}


def _with_now(core: Mapping[str, Any], now: Any) -> Mapping[str, Any]:
    """Turns the condition of `PastDate`, `FutureDatetime` and the like into a bound."""
    key = {"past": "lt", "future": "gt"}.get(core.get("now_op", ""))
    if key is None:
        return core
    # Leave an hour's margin, so that a future time is still in the future when it is validated.
    later = now + timedelta(hours=1) if key == "gt" and isinstance(now, datetime) else now
    return {key: later, **core}


def _bounds(core: Mapping[str, Any], unit: Any) -> tuple[Any, Any]:
    """The least and the greatest value allowed, each `None` if there is none."""
    lows = [core[key] + unit * (key == "gt") for key in ("ge", "gt") if key in core]
    highs = [core[key] - unit * (key == "lt") for key in ("le", "lt") if key in core]
    return max(lows, default=None), min(highs, default=None)


def _between(low: str | None, high: str | None) -> Iterator[str]:
    if low:
        yield _ordered(low, upward=True)
    if high:
        yield _ordered(high, upward=False)


def _ordered(bound: str, upward: bool) -> str:
    """A pattern for texts shaped like `bound`, such as a date, that sort at or above (below) it."""
    options = [bound]
    for place, char in enumerate(bound):
        if char.isdigit() and char != ("9" if upward else "0"):
            beyond = f"[{int(char) + 1}-9]" if upward else f"[0-{int(char) - 1}]"
            options.append(bound[:place] + beyond + re.sub("[0-9]", "[0-9]", bound[place + 1 :]))
    return "|".join(options)
