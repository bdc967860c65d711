"""`formcast serve`: loads a model and any tasks, and serves them until it is told to stop."""

import gc
import logging
import os
import signal
from pathlib import Path
from typing import Annotated

from typer import Option

from formcast.cli.commands import options
from formcast.cli.console import tell
from formcast.cli.settings import RunSettings
from formcast.cli.tasks.served import TaskFiles
from formcast.errors import OptionError
from formcast.server.settings import MAX_REQUESTS, ServerSettings

KEY_VARIABLE = "FORMCAST_API_KEY"


def serve(
    task_files: Annotated[
        list[Path] | None,
        Option("--task", metavar="FILE", help="A task that fit saved. Repeatable."),
    ] = None,
    model: options.ModelName = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The server that has the tasks' model.")
    ] = None,
    device: options.Device = None,
    quantize: options.Quantization = None,
    host: Annotated[
        str, Option(help="0.0.0.0 serves other machines, and needs a key.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, Option(metavar="KEY", help=f"Guards all but /health. [env: {KEY_VARIABLE}]")
    ] = None,
    no_key: Annotated[bool, Option("--no-key", help="Listen beyond loopback with no key.")] = False,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="A site whose pages may call it. Repeatable.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A name to answer to with no key. Repeatable."),
    ] = None,
    name: Annotated[
        str | None, Option(help="The one name that requests may give the model. [default: any]")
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
    """Serve a model, and saved tasks, to OpenAI's clients."""
    from formcast.server import access, listener
    from formcast.server.app import create_app

    key = _checked_key(os.environ.get(KEY_VARIABLE) if api_key is None else api_key)
    if no_key and key is not None:
        raise OptionError(f"--no-key is given, and so is --api-key or {KEY_VARIABLE}: keep one")
    if base_url is not None and not task_files:
        raise OptionError("--base-url needs --task, since only a task is served on a remote model")
    chosen = RunSettings(model, device=device, quantize=quantize, base_url=base_url)
    files = TaskFiles(task_files or (), chosen)
    settings = ServerSettings(
        name=files.model_name(name),
        any_name=name is None,
        api_key=key,
        allowed_origins=frozenset(map(access.parse_origin, allow_origin or ())),
        allowed_hosts=frozenset(map(access.parse_host, allow_host or ())) | {host.lower()},
        max_requests=max_requests,
        max_tokens=max_tokens,
        show_type=show_type,
    )
    with listener.bind(host, port) as socket:
        url = listener.url_of(socket)
        if key is None and not no_key and not listener.is_loopback(socket):
            raise OptionError(
                f"anyone who can reach {url} could use the model, since there is no key\n"
                f"Set --api-key or {KEY_VARIABLE}. On a network that you trust, give --no-key"
            )
        sizes = {} if cache_tokens is None else {"cache_tokens": cache_tokens}
        loaded, tasks = files.load(**sizes)
        app = create_app(loaded, settings, tasks)
        names = [*tasks, settings.name] if loaded else [*tasks]

        def on_ready() -> None:
            # A garbage collection that walked all of torch's objects would pause every stream.
            gc.freeze()
            tell(f"serving {', '.join(names)} at {url}/v1")

        logging.basicConfig(format="formcast: %(message)s")
        listener.allow_connections(max_requests)
        server = listener.Server(app, on_ready)
        # uvicorn raises the signal again after its last request. Handling it gives the status 0.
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
