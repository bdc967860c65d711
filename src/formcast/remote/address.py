"""`Address`: a server's base URL, and the key that may go to it and nowhere else."""

import ipaddress
import os
import re
from typing import Any
from urllib.parse import urlsplit

from formcast.errors import OptionError

KEY_VARIABLE = "FORMCAST_REMOTE_KEY"

_OPENAI_ORIGINS = ("https://api.openai.com", "https://api.openai.com:443")
_SHORTEST_SECRET = 8
_EXAMPLE = "such as http://127.0.0.1:11434/v1"


class Address:
    """Neither its `repr` nor its pickle holds the key."""

    __slots__ = ("_key", "_sends_no_key", "base_url")

    def __init__(self, base_url: str, api_key: str | None = None) -> None:
        self.base_url = normal_url(base_url)
        self._sends_no_key = api_key == ""
        if api_key is None:
            api_key = os.environ.get(KEY_VARIABLE) or None
        if api_key is None and self.is_openai:
            api_key = os.environ.get("OPENAI_API_KEY")
        self._key = _checked_key("" if api_key is None else api_key)

    @property
    def is_openai(self) -> bool:
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc}" in _OPENAI_ORIGINS

    @property
    def has_key(self) -> bool:
        return bool(self._key)

    @property
    def may_use_proxy(self) -> bool:
        """A proxy could read the key in plain HTTP, and would take loopback for its own."""
        parts = urlsplit(self.base_url)
        return parts.scheme == "https" and not _is_loopback(parts.hostname or "")

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}

    def redacted(self, text: str) -> str:
        """A server's words without the key, which some servers repeat in their errors."""
        if len(self._key) >= _SHORTEST_SECRET:
            return text.replace(self._key, "[key]")
        # A stand-in such as "x" must not garble the words that it happens to be part of.
        return re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", "[key]", text) if self._key else text

    def __repr__(self) -> str:
        return f"Address({self.base_url!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Address, (self.base_url, "" if self._sends_no_key else None)


def normal_url(base_url: object) -> str:
    """The one spelling of a base URL. No error repeats the URL, which may hold a secret."""
    try:
        parts = urlsplit(base_url.strip() if isinstance(base_url, str) else "")
        is_http = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_http = False
    if not is_http:
        raise OptionError(f"the base URL is no HTTP address: give one {_EXAMPLE}")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise OptionError(
            "the base URL holds a password or a query, which would end up in logs and task files: "
            f"give the plain address, {_EXAMPLE}, and the key in api_key or ${KEY_VARIABLE}"
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def _checked_key(key: object) -> str:
    """An HTTP library's own error for a bad header would quote the key."""
    if not isinstance(key, str) or not (key.isascii() and key.strip().isprintable()):
        raise OptionError("the key is not one line of ASCII text: copy it again")
    return key.strip()


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified
