"""`formcast serve`: loads a model, and serves it until it is told to stop."""

import gc
import logging
import os
import signal
from pathlib import Path
from typing import Annotated

from typer import Option

from formcast.cli.console import tell
from formcast.cli.settings import DEFAULT_MODEL, load_model
from formcast.errors import OptionError
from formcast.server.settings import MAX_REQUESTS, Settings

KEY_VARIABLE = "FORMCAST_API_KEY"


def serve(
    model: Annotated[
        str, Option(metavar="NAME", help="A hub name, a folder or a .gguf file.")
    ] = DEFAULT_MODEL,
    device: Annotated[str | None, Option(help="cpu, cuda or mps. [default: the best]")] = None,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, Option(metavar="KEY", help=f"Guards all but /health. [env: {KEY_VARIABLE}]")
    ] = None,
    name: Annotated[
        str | None, Option(help="The one name that requests may give. [default: any]")
    ] = None,
    max_requests: Annotated[
        int, Option(min=1, metavar="N", help="Running or waiting; more get a 429.")
    ] = MAX_REQUESTS,
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="The most for any output.")
    ] = None,
    cache_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="For all requests. [default: by memory]")
    ] = None,
    show_type: Annotated[bool, Option(help="Describe each output's type to the model.")] = True,
) -> None:
    """Serve a model to OpenAI's clients."""
    from formcast.server import listener
    from formcast.server.app import create_app

    settings = Settings(
        # Clients have no need to know where a file lies.
        name=name or (Path(model).resolve().name if os.path.exists(model) else model),
        any_name=name is None,
        api_key=_checked_key(os.environ.get(KEY_VARIABLE) if api_key is None else api_key),
        max_requests=max_requests,
        max_tokens=max_tokens,
        show_type=show_type,
    )
    with listener.bind(host, port) as socket:
        url = listener.url_of(socket)
        if settings.api_key is None and not listener.is_loopback(socket):
            tell(f"warning: anyone who can reach {url} may use it. Set --api-key or {KEY_VARIABLE}")
        sizes = {} if cache_tokens is None else {"cache_tokens": cache_tokens}
        app = create_app(load_model(model, device, **sizes), settings)

        def on_ready() -> None:
            # A collection that walked all of torch's objects would pause every stream.
            gc.freeze()
            tell(f"serving {settings.name} at {url}/v1")

        logging.basicConfig(format="formcast: %(message)s")
        server = listener.Server(app, on_ready)
        # Having finished its requests, uvicorn passes the signal on, and that is no failure.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, server.handle_exit)
        server.run([socket])


def _checked_key(key: str | None) -> str | None:
    """An empty key is most likely a variable that was never set, and must not open the server."""
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise OptionError(
            "the API key is empty, or cannot be sent in a header: give printable ASCII with no "
            f"space at its ends, or leave out --api-key and {KEY_VARIABLE}"
        )
    return key
