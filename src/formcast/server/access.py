"""Who may use the server: whoever has its key or, if it has none, any program but a web page.

Listening on loopback does not keep pages out, since the user's own browser runs them. Any page can
POST `text/plain` to 127.0.0.1, and the browser then names the page's site in `Origin`. A site can
also point its own name at 127.0.0.1 (DNS rebinding) and read the replies, and `Host` then has that
name. So a server with no key checks both headers.
"""

import ipaddress
import re
import secrets
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from formcast.errors import OptionError
from formcast.server.errors import ApiError
from formcast.server.settings import ServerSettings

ANY = "*"

_HOST = re.compile(r"(?:(?P<name>[\w.-]+?)\.?|\[(?P<address>[0-9a-f:.]+)\])(?::\d+)?", re.ASCII)
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def guards(settings: ServerSettings) -> list[Middleware]:
    """CORS is outermost, since a preflight has no key, and a page should see why it is refused."""
    guard = Middleware(_Guard, settings)
    if not settings.allowed_origins:
        return [guard]
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.allowed_origins,
        allow_methods=["GET", "POST"],
        allow_headers=[ANY],
        allow_private_network=True,
        expose_headers=["Retry-After"],
    )
    return [cors, guard]


def parse_origin(url: str) -> str:
    """The value of `--allow-origin`, as a browser would write it in `Origin`."""
    if url == ANY:
        return ANY
    scheme, _, host = url.lower().removesuffix("/").partition("://")
    if not scheme or _name_in(host) is None:
        raise OptionError(
            f"--allow-origin {url!r} is no origin: give a page's scheme, host and port with no "
            "path, such as http://localhost:3000"
        )
    return f"{scheme}://{host.removesuffix(_USUAL_PORTS.get(scheme, ''))}"


def parse_host(host: str) -> str:
    """The value of `--allow-host`, in lower case and without a port."""
    if (name := ANY if host == ANY else _name_in(host)) is None:
        raise OptionError(f"--allow-host {host!r} is no host's name: give one such as llm.internal")
    return name


class _Guard:
    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (self._app if refusal is None else refusal.response())(scope, receive, send)

    def _refusal(self, scope: Scope) -> ApiError | None:
        headers, settings = Headers(scope=scope), self._settings
        if settings.api_key is not None:
            # A load balancer must be able to ask for /health.
            if scope["path"] == "/health" or _has_key(headers, settings.api_key):
                return None
            message = "the API key is missing or wrong: send it as Authorization: Bearer KEY"
            return ApiError(message, status=401, code="invalid_api_key")

        host, origin = headers.get("host"), headers.get("origin")
        if host is not None and not _is_our_host(host, settings.allowed_hosts):
            message = (
                f"this server has no key, and does not answer to the name {host[:200]!r}: "
                "start it with --allow-host for that name, or with --api-key"
            )
            return ApiError(message, status=403, code="host_not_allowed")
        if origin is not None and not {origin, ANY} & settings.allowed_origins:
            message = (
                f"this server has no key, and takes no request from a page of {origin[:200]!r}: "
                "start it with --allow-origin for that site"
            )
            return ApiError(message, status=403, code="origin_not_allowed")
        return None


def _has_key(headers: Headers, key: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    is_right = secrets.compare_digest(given.strip().encode("latin-1"), key.encode())
    return is_right and scheme.lower() == "bearer"


def _is_our_host(host: str, allowed: Collection[str]) -> bool:
    """An address, or `localhost`, is safe: no site can point those at this machine through DNS."""
    if (name := _name_in(host)) is None:
        return False
    if ANY in allowed or name in allowed or f".{name}".endswith(".localhost"):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _name_in(host: str) -> str | None:
    """The name or address in a host such as `Example.com:8000` or `[::1]`."""
    match = _HOST.fullmatch(host.lower())
    return None if match is None else match["name"] or match["address"]
