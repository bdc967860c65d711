"""Turns a task's `Result` into the `Completion` that the caller gets."""

from dataclasses import replace

from formcast.api.completion import Completion
from formcast.errors import FormcastError
from formcast.tasks.answers.answer import Field, Result
from formcast.tasks.answers.codecs import Codec
from formcast.tasks.language_model import Scorer


def completion_of(
    result: Result, codec: Codec, scorer: Scorer | None, familiarity: float
) -> Completion:
    """`familiarity`, from `Novelty`, multiplies every confidence."""
    done = replace(result.generation or _validated(result, codec, scorer), usage=result.usage)
    if done.error:
        return replace(done, confidence=0.0, fields={})
    fields, confidence = {}, result.answer.joint_confidence * familiarity
    for pointer, leaf in result.answer.leaves():
        own = min(leaf.confidence, 1.0) * familiarity
        confidence = min(confidence, own)
        shown = own if result.is_scored else None
        fields[pointer] = Field(leaf.value, shown, leaf.span, leaf.alternatives)
    return replace(done, confidence=confidence if result.is_scored else None, fields=fields)


def _validated(result: Result, codec: Codec, scorer: Scorer | None) -> Completion:
    """Writes out an answer that the task put together, and checks it against the type."""
    try:
        text, value = codec.validate(result.answer.value)
    except FormcastError as error:
        return Completion(getattr(error, "text", ""), "error", error=error)
    return Completion(
        text,
        result.finish_reason,
        scorer.tokenize(text) if scorer else [],
        reasoning=result.reasoning,
        _value=value,
        message=codec.message(text),
    )
