"""What the server's operator chooses."""

from dataclasses import dataclass, field

MAX_REQUESTS = 2048
"""Twice the connections that one client of the official SDK opens at most."""


@dataclass(frozen=True, slots=True)
class ServerSettings:
    name: str
    """What replies call the model."""
    any_name: bool = True
    """Whether a request may call it something else."""
    api_key: str | None = field(default=None, repr=False)
    allowed_origins: frozenset[str] = frozenset()
    """The sites whose pages may use the server."""
    allowed_hosts: frozenset[str] = frozenset()
    """The names that a server with no key answers to, beside `localhost` and addresses."""
    max_requests: int = MAX_REQUESTS
    """The most requests that may be running or waiting."""
    max_tokens: int | None = None
    """The most tokens of one output, whatever a request asks for."""
    show_type: bool = True
    """Whether the model is told the output's type, where a request does not say."""
