"""`SamplingParams`: how one request turns logits into a token."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from formcast.arguments import Rule, number, whole


def _biases(value: Any) -> Any:
    """JSON has only strings for keys, so an id may be written as one."""
    if not isinstance(value, Mapping):
        return None
    ids = [whole(0).parse(int(k) if isinstance(k, str) and k.isdecimal() else k) for k in value]
    biases = [-1e30 if bias == -math.inf else _FINITE.parse(bias) for bias in value.values()]
    return None if None in (*ids, *biases) else tuple(zip(ids, biases, strict=True))


_FINITE = number(math.isfinite, "a number")
_PENALTY = number(lambda x: -2 <= x <= 2, "a number from -2 to 2 (0 is no penalty)")
_DIVISOR = number(lambda x: x > 0, "a number above 0 (1 is no penalty)")
_BIASES = Rule(_biases, "a dict from token ids to numbers, such as {13: -100}")


@dataclass(frozen=True, slots=True)
class SamplingParams:
    """Penalties and biases apply first, then the mask, the temperature, top-k, top-p and min-p."""

    temperature: Annotated[float, number(lambda x: x >= 0, "a number, 0 (greedy) or more")] = 1.0
    top_k: Annotated[int | None, whole(1)] = None
    top_p: Annotated[float, number(lambda x: 0 < x <= 1, "a number above 0, up to 1")] = 1.0
    min_p: Annotated[float, number(lambda x: 0 <= x <= 1, "a number from 0 to 1")] = 0.0
    repetition_penalty: Annotated[float, _DIVISOR] = 1.0
    presence_penalty: Annotated[float, _PENALTY] = 0.0
    frequency_penalty: Annotated[float, _PENALTY] = 0.0
    logit_bias: Annotated[tuple[tuple[int, float], ...], _BIASES] = ()

    @property
    def adjusts_logits(self) -> bool:
        """Whether the likeliest token may be another than the model's own."""
        shifts = self.presence_penalty or self.frequency_penalty or self.logit_bias
        return bool(shifts) or self.repetition_penalty != 1
