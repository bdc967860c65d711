"""`RemoteModel`: what users hold of a model behind a server."""

from typing import NoReturn

from formcast.api.model import AnyModel
from formcast.api.origin import Origin
from formcast.arguments import number, whole
from formcast.errors import OptionError
from formcast.remote import background
from formcast.remote.address import Address
from formcast.remote.connection import Connection
from formcast.remote.producer import RemoteProducer, needs_logits
from formcast.remote.server import Server, ServerInfo


class RemoteModel(AnyModel):
    """A model behind a server. Each reply is checked here, so a value is valid or there is none.

    It may be shared between threads. A pickled one has no key, and takes it from the environment.
    """

    name: str
    base_url: str
    origin: Origin
    server: Server

    def __init__(
        self,
        base_url: str,
        name: str | None,
        *,
        api_key: str | None,
        concurrency: int,
        timeout: float,
    ) -> None:
        address = Address(base_url, api_key)
        if not isinstance(name, str | None):
            raise OptionError(f"the model's name is of type {type(name).__name__}: give a str")
        concurrency = whole(1).parsed("concurrency", concurrency)
        timeout = number(lambda x: x > 0, "a number of seconds above 0").parsed("timeout", timeout)
        self.server = Server(Connection(address, concurrency, timeout), name)
        self.name = name or self._info().model
        self.base_url = address.base_url
        self.origin = Origin("remote", self.name, self.base_url)

    @property
    def context_length(self) -> int:
        """The most tokens in a prompt and its output: as the server tells, or as is usual there."""
        info = self._info()
        return info.context_length or info.dialect.usual_context

    def session(self, prompt: object = "") -> NoReturn:
        raise needs_logits("a session", "Keep a list of messages, and add each Completion.message")

    def __repr__(self) -> str:
        return f"<Model {self.name} at {self.base_url}>"

    def producer(self, output_type: object) -> RemoteProducer:
        return RemoteProducer(self.server, output_type)

    def _info(self) -> ServerInfo:
        return background.wait_for(self.server.info())
