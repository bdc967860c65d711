"""Models in this process: from a call to requests for the engine, and from outputs to values.

    model.py, session.py  what users hold
    producer.py           a generator's calls
    context.py            a prompt as tokens
    request_builder.py    a context, a type and options as a request
    attempts.py           runs a call's requests, and tries again where validators reject a text
    output_parser.py      the engine's output as a `Completion`; `streams.py` gives it in chunks

`choices.py`, `scoring.py` and `hidden_states.py` read given texts and generate nothing. All of this
runs on the caller's thread.
"""

from formcast.local.model import Model
from formcast.local.session import Session

__all__ = ["Model", "Session"]
