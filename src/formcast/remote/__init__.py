"""Models behind a server. No server takes our masks, so each reply is checked here instead.

    producer.py     a call's outputs: ask, check the reply, and ask again if it fails
    contracts.py    for each kind of type: how to show it, how to constrain to it, how to check it
    constraints.py  the forms in which servers take a type, the strongest first
    server.py       which kind of server this is, and what to do when it refuses a request
    protocols.py    requests and replies as OpenAI's protocol spells them, or Ollama's
    connection.py   HTTP, with its time-outs and retries

Requests run on one event loop in the background. Checks and validators run on the caller's thread.
"""

from formcast.remote.model import RemoteModel

__all__ = ["RemoteModel"]
