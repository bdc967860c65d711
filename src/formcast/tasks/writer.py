"""`Writer`: the model writes the whole answer under the type's masks. It serves any type."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from formcast.api.call import Attempt, Refusal, events_of
from formcast.api.events import Event
from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.api.request_builder import RequestBuilder
from formcast.errors import FormcastError, OutputError
from formcast.ir import Grammar
from formcast.outputs.quotes import quote_spans
from formcast.sampling import RngKey
from formcast.tasks import demonstrations
from formcast.tasks.answers import Answer, leaves, pointer
from formcast.tasks.codecs import Codec, JsonCodec
from formcast.tasks.confidence import Transcript, Weighed, json_answer, transcript_of
from formcast.tasks.description import describe, outline, paragraph
from formcast.tasks.documents import Text
from formcast.tasks.examples import Examples
from formcast.tasks.fitting import Once, fit_power
from formcast.tasks.prompts import AnswerPrompter, ChatPrompter, Shot, encode
from formcast.tasks.schema_view import SchemaView

HELD_OUT = 24
"""The examples that are answered, to put the confidence on a true scale."""

_SHOWN_EXAMPLES = 3
_UNGROUNDED = 0.5
"""What a string or a number keeps of its confidence if the text does not have it."""


class Writer:
    def __init__(
        self,
        model: Model,
        grammar: Grammar | None,
        codec: Codec,
        instructions: str,
        examples: Examples,
        options: Options,
        overruled: Collection[str] = (),
    ) -> None:
        """`overruled` are keys whose values another solver replaces, so they do not count here."""
        self._model, self._codec, self._options = model, codec, options
        self._examples, self._overruled = examples, overruled
        self._builder = RequestBuilder(model, grammar)
        self._in_chat = model.backend.tokenizer.has_chat_template
        header, shots = self._wording(instructions)
        kind = ChatPrompter if self._in_chat else AnswerPrompter
        self._prompter = kind(
            model, header, shots, reserve=model.context_length // 4, builder=self._builder
        )
        self._power = Once(self._learn)

    @property
    def room(self) -> int:
        return self._prompter.room

    def prompts(self, text: Text) -> list[Context]:
        return [self.context(text, self._options)]

    def context(self, text: Text, options: Options) -> Context:
        nearest = self._examples.nearest(text, _SHOWN_EXAMPLES)
        shots = [Shot(it.text, self._shown(it.answer)) for it in nearest]
        return self._prompter.context(text, shots, options=options)

    def solve(self, texts: Sequence[Text], options: Options) -> list[Answer]:
        """Without `logprobs` nobody will see the confidences, so they are not put on a scale."""
        power = self._power() if options.logprobs else 1.0
        return [answer.raised(power) for answer in self._write(texts, options)]

    def _wording(self, instructions: str) -> tuple[str, list[Shot]]:
        """The header, and demonstrations if there are no examples to show the pattern."""
        codec = self._codec
        if not isinstance(codec, JsonCodec):
            return paragraph(instructions, describe(codec.grammar)), []
        is_record = bool(codec.view.properties)
        shots = [
            Shot(Text(text), json.dumps(answer), outline(SchemaView.of(schema)))
            for schema, text, answer in demonstrations.WRITTEN
            if isinstance(answer, dict) == is_record and not self._examples
        ]
        return paragraph(instructions, outline(codec.view)), shots

    def _shown(self, answer: Any) -> Any:
        return self._codec.shown(answer)

    def _learn(self) -> float:
        fitting = Examples(
            it for it in self._examples if len(encode(self._model, it.text.content)) <= self.room
        )
        tried = fitting.sample(HELD_OUT)
        longest = max(
            (len(encode(self._model, self._codec.shown(it.answer))) for it in tried), default=0
        )
        # An answer twice as long as any example's is wrong, however it goes on.
        options = replace(self._options, max_tokens=self._options.max_tokens or 2 * longest + 64)
        answers = self._write([it.text for it in tried], options)
        right = [
            self._stated(it.value) == self._stated(wanted)
            for it, (_, wanted) in zip(answers, tried, strict=True)
        ]
        return fit_power([answer.confidence for answer in answers], right)

    def _write(self, texts: Sequence[Text], options: Options) -> list[Answer]:
        options = replace(options, logprobs=True, progress=False)
        attempts = self._attempts(texts, options)
        events = events_of(self._model, attempts, len(texts), options, alone=False, streamed=False)
        with closing(events):
            answers = {it.number: self._answer(it, texts[it.number]) for it in events}
        return [answers[number] for number in range(len(texts))]

    def _attempts(self, texts: Sequence[Text], options: Options) -> Iterator[Attempt | Refusal]:
        for number, text in enumerate(texts):
            try:
                prepared = self._builder.build(self.context(text, options), options)
            except FormcastError as error:
                yield Refusal(number, error)
            else:
                yield Attempt(number, prepared.changed(key=RngKey(text.seed)))

    def _answer(self, event: Event, text: Text) -> Answer:
        done, prepared = event.completion, event.prepared
        assert done is not None
        # Validators may reject what one part of a text gives, and take the whole.
        is_whole = isinstance(done.error, OutputError) and done.finish_reason in (
            "complete",
            "closed",
        )
        if prepared is None or (done.error is not None and not is_whole):
            return Answer(None, 0.0, usage=done.usage, written=done, error=done.error)
        answer = self._read(transcript_of(done.text, done.tokens or (), prepared.reader), text)
        return replace(answer, usage=done.usage, finish=done.finish_reason, written=done)

    def _read(self, transcript: Transcript, text: Text) -> Answer:
        return read_answer(transcript.content, self._codec, text, self._overruled)

    def _stated(self, value: Any) -> dict[str, Any]:
        """A key that is left out says the same as a null."""
        return {
            p: leaf for p, leaf in leaves(value) if leaf is not None and _counts(p, self._overruled)
        }


def read_answer(
    content: Weighed, codec: Codec, text: Text, overruled: Collection[str] = ()
) -> Answer:
    if isinstance(codec, JsonCodec):
        return grounded(json_answer(content), codec, text, overruled)
    return Answer.scalar(codec.parsed(content.text), content.least())


def grounded(
    answer: Answer, codec: JsonCodec, text: Text, overruled: Collection[str] = ()
) -> Answer:
    """With each quote's span, and less confidence in the values that the text does not have."""
    fields = dict(answer.fields)
    taken: set[tuple[int, int]] = set()
    for place, quote in codec.quotes(answer.value):
        # A quote that is given twice stands for its next occurrence, if it has one.
        if spans := list(quote_spans(text.content, quote)):
            taken.add(span := next((it for it in spans if it not in taken), spans[0]))
            fields[place] = replace(fields[place], span=span)
    content = text.content.casefold()
    numbers = {
        float(it.replace(",", "")) for it in re.findall(r"[0-9][0-9,]*(?:\.[0-9]+)?", content)
    }
    for place, one in fields.items():
        match one.value:
            case bool() | None | list() | dict():
                continue
            case str(string) if string.casefold() in content:
                continue
            case int(number) | float(number) if abs(number) in numbers:
                continue
        if not text.images:
            fields[place] = replace(one, confidence=one.confidence * _UNGROUNDED)
    confidence = math.prod(it.confidence for p, it in fields.items() if _counts(p, overruled))
    return replace(answer, fields=fields, confidence=confidence)


def _counts(place: str, overruled: Collection[str]) -> bool:
    return not any(f"{place}/".startswith(f"{pointer(key)}/") for key in overruled)
