"""From logits to tokens: a `Query` for each position in, an `Answer` out.

Each query has its own settings, so that the rows of unrelated callers can share a pass. Logits
in main memory are sampled with NumPy (`host.py`), and others where they are (`device.py`).
"""

from formcast.sampling.params import SamplingParams
from formcast.sampling.penalties import Penalties
from formcast.sampling.query import Answer, Mask, Pick, Query
from formcast.sampling.rng import RngKey
from formcast.sampling.sampler import sample

__all__ = ["Answer", "Mask", "Penalties", "Pick", "Query", "RngKey", "SamplingParams", "sample"]
