"""`SamplingParams`: how one request turns logits into a token."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SamplingParams:
    """Penalties and biases apply first, then the mask, the temperature, top-k, top-p and min-p."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: tuple[tuple[int, float], ...] = ()

    @property
    def adjusts_logits(self) -> bool:
        """Whether the likeliest token may be another than the model's own."""
        shifts = self.presence_penalty or self.frequency_penalty or self.logit_bias
        return bool(shifts) or self.repetition_penalty != 1
