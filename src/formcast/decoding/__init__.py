"""The one decoding loop, and the calls that users make on it. Start reading at `loop.py`."""

from formcast.decoding.completion import Chunk, Completion, Usage
from formcast.decoding.generator import Generator
from formcast.decoding.session import Session

__all__ = ["Chunk", "Completion", "Generator", "Session", "Usage"]
