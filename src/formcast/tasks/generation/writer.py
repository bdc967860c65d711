"""`Writer`: the prompt for a generated answer, and the reading of the model's reply."""

from __future__ import annotations

import json
from functools import partial
from typing import Any, NamedTuple

from formcast.api.prompts import Prompt
from formcast.errors import OutputError
from formcast.ir import Grammar
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.answers.codecs import CallsCodec, ChoiceCodec, Codec, JsonCodec
from formcast.tasks.examples import Examples
from formcast.tasks.generation.pinning import known_first
from formcast.tasks.generation.token_confidence import ScoredText, transcript_of
from formcast.tasks.language_model import LanguageModel, Reply
from formcast.tasks.prompts import demonstrations
from formcast.tasks.prompts.prompter import AnswerPrompter, ChatPrompter, Shot
from formcast.tasks.schema.description import describe, listing, outline, paragraph
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.documents import Document

_SHOWN_EXAMPLES = 3
_INSTRUCTION = "Extract this from the text."


class Written(NamedTuple):
    answer: Answer
    json_text: str | None = None
    """The answer as the model wrote it, if it is JSON."""


class Writer:
    def __init__(
        self,
        model: LanguageModel,
        grammar: Grammar | None,
        codec: Codec,
        instructions: str,
        examples: Examples,
    ) -> None:
        self._codec, self._examples = codec, examples
        self._in_chat = model.has_chat_template
        kind = ChatPrompter if self._in_chat else AnswerPrompter
        prompter = partial(kind, model, reserve=model.context_length // 4, grammar=grammar)
        is_bare_choice = model.scorer is None and isinstance(codec, ChoiceCodec) and not examples
        shots = _label_demonstrations() if is_bare_choice else []
        self.prompter = self._for_short_texts = prompter(self._header(instructions), shots)
        if shots := self._demonstrations():
            self._for_short_texts = prompter(paragraph(instructions, outline(codec.view)), shots)

    def prompt(self, document: Document, known: Answer = UNKNOWN) -> Prompt:
        nearest = self._examples.nearest(document, _SHOWN_EXAMPLES)
        shots = [Shot(it.document, self._shown(it.value, known)) for it in nearest]
        prompter = self._for_short_texts if document.is_short else self.prompter
        return prompter.prompt(document, shots)

    def read(self, reply: Reply) -> Written | None:
        """`None` if the output is not whole. One that only validators reject may yet be mended."""
        done, reader = reply
        is_whole = isinstance(done.error, OutputError) and done.finish_reason in (
            "complete",
            "closed",
        )
        if reader is None or (done.error is not None and not is_whole):
            return None
        transcript, codec = transcript_of(done.text, done.tokens or (), reader), self._codec
        if transcript.calls:
            calls = [
                Answer({"name": Answer(name, probability), "arguments": arguments.json_answer()})
                for name, probability, arguments in transcript.calls
            ]
            return Written(Answer(calls))
        if isinstance(codec, CallsCodec):
            codec = codec.answer or Codec(None)
        return _written(transcript.content, codec)

    def _header(self, instructions: str) -> str:
        codec = self._codec
        if isinstance(codec, JsonCodec):
            if self._examples:
                return paragraph(instructions, outline(codec.view))
            return paragraph(instructions or _INSTRUCTION, describe(codec.grammar))
        if not isinstance(codec, CallsCodec):
            return paragraph(instructions, describe(codec.grammar))
        # A chat's template shows the tools in the model's own way.
        tools = (f"Tool {name}: {outline(it.view)}" for name, it in codec.tools.items())
        return instructions if self._in_chat else paragraph(instructions, *tools)

    def _demonstrations(self) -> list[Shot]:
        """They show the pattern, if there are no examples to do so.

        They are single sentences with small answers. For a page or a list of rows, they make a
        model worse than no demonstration does.
        """
        if self._examples or not isinstance(self._codec, JsonCodec):
            return []
        view = self._codec.view
        if any(
            it.kind is Kind.ROWS or (it.is_list and it.item.is_quote) for it in Slot.of(view).fields
        ):
            return []
        return [
            Shot(Document(text), json.dumps(answer), outline(SchemaView.of(schema)))
            for schema, text, answer in demonstrations.WRITTEN
            if isinstance(answer, dict) == bool(view.properties)
        ]

    def _shown(self, value: Any, known: Answer) -> Any:
        codec = self._codec
        if isinstance(codec, CallsCodec) and self._in_chat and codec.is_calls(value):
            return {"tool_calls": codec.tool_calls(value)}
        if known is UNKNOWN:
            return codec.format(value)
        return json.dumps(known_first(value, known), ensure_ascii=False)


def _label_demonstrations() -> list[Shot]:
    """Without them, a chat model replies to a text such as "reset my PIN" and gives no label."""
    pairs = [*demonstrations.LABELLED.items()]
    shots = []
    for start in range(_SHOWN_EXAMPLES):
        (text, label), *others = pairs[start::_SHOWN_EXAMPLES]
        options = sorted((name, "") for name in (label, *(other for _, other in others)))
        shots.append(Shot(Document(text), label, listing("Answer with one of", options)))
    return shots


def _written(content: ScoredText, codec: Codec) -> Written:
    if isinstance(codec, JsonCodec):
        return Written(content.json_answer(), content.text)
    return Written(Answer(codec.parse(content.text), content.least()))
