"""`Writer`: has the model generate what a draft lacks, and reads its reply."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.errors import BudgetError, OutputError
from formcast.ir import Grammar
from formcast.outputs.quotes import Unwrapped
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.answers.codecs import CallsCodec, ChoiceCodec, Codec, JsonCodec, has_reasoning
from formcast.tasks.examples import Examples
from formcast.tasks.generation.draft import Draft
from formcast.tasks.generation.grounding import aligned, before_loop, grounded
from formcast.tasks.generation.pinning import known_first, pinned_grammar
from formcast.tasks.generation.token_confidence import scored_answer
from formcast.tasks.language_model import LanguageModel, Reply, Request
from formcast.tasks.prompts import demonstrations
from formcast.tasks.prompts.prompter import AnswerPrompter, ChatPrompter, Shot
from formcast.tasks.schema.description import describe, listing, outline, paragraph
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.documents import Document
from formcast.tools.calls import ToolCall

_SHOWN_EXAMPLES = 3
_INSTRUCTION = "Extract this from the text."


class Writer:
    def __init__(
        self,
        model: LanguageModel,
        grammar: Grammar | None,
        codec: Codec,
        instructions: str,
        examples: Examples,
    ) -> None:
        self._model, self._grammar, self._codec, self._examples = model, grammar, codec, examples
        self.is_plain_json = isinstance(codec, JsonCodec) and not has_reasoning(grammar)
        self._in_chat = model.has_chat_template
        kind = ChatPrompter if self._in_chat else AnswerPrompter
        prompter = partial(kind, model, reserve=model.context_length // 4, grammar=grammar)
        is_bare_choice = model.scorer is None and isinstance(codec, ChoiceCodec) and not examples
        shots = _label_demonstrations() if is_bare_choice else []
        self.prompter = self._for_short_texts = prompter(self._header(instructions), shots)
        if shots := self._demonstrations():
            self._for_short_texts = prompter(paragraph(instructions, outline(codec.view)), shots)

    def write(
        self, drafts: Sequence[Draft], options: Options, *, verbatim: bool = False
    ) -> list[Draft]:
        """Returns the drafts for which the model wrote an answer.

        With `verbatim`, a quote must keep the text's line breaks, and no output is tried again.
        """
        options, pending = replace(options, logprobs=True, progress=False), drafts
        while pending := [draft for draft in pending if not draft.known.is_complete]:
            replies = self._model.generate([self._request(d, verbatim) for d in pending], options)
            for draft, reply in zip(pending, replies, strict=True):
                self._read(draft, reply)
            may_retry = self.is_plain_json and not verbatim
            pending = [draft for draft in pending if may_retry and self._prepare_retry(draft)]
        return [draft for draft in drafts if draft.written]

    def prompt(self, document: Document, known: Answer = UNKNOWN) -> Prompt:
        nearest = self._examples.nearest(document, _SHOWN_EXAMPLES)
        shots = [Shot(example.document, self._shown(example.value, known)) for example in nearest]
        prompter = self._for_short_texts if document.is_short else self.prompter
        return prompter.prompt(document, shots)

    def _request(self, draft: Draft, verbatim: bool) -> Request:
        document, pinned = draft.part.document, None
        if draft.is_pinned or draft.known is not UNKNOWN:
            pinned = pinned_grammar(draft.known, self._codec.view)
        draft.is_pinned = pinned is not None
        draft.prompt = self.prompt(document, draft.known if pinned else UNKNOWN)
        source = document.text if verbatim else Unwrapped(document.text)
        return Request(draft.prompt, pinned or self._grammar, source or None, document.seed)

    def _read(self, draft: Draft, reply: Reply) -> None:
        done, reader = reply
        draft.replies.append(done)
        # An output that only a validator rejects is whole, and revision may yet correct it.
        is_whole = done.finish_reason in ("complete", "closed")
        is_usable = done.error is None or (isinstance(done.error, OutputError) and is_whole)
        if reader is not None and is_usable:
            draft.written, draft.written_text = scored_answer(done, reader, self._codec)
            draft.answer = aligned(draft.written, self._codec, draft.stated)

    def _prepare_retry(self, draft: Draft) -> bool:
        """An output that spent its budget on a loop, or on white space, gets another try."""
        error, view = draft.replies[-1].error, self._codec.view
        if not isinstance(error, BudgetError):
            return False
        if start := before_loop(error.text, view, draft.stated):
            start = grounded(start, view, draft.stated).map_spans(draft.part.in_whole)
            before, draft.known = draft.known, draft.known.filled_from(start)
            return draft.known != before
        is_mostly_space = 2 * len("".join(error.text.split())) < len(error.text)
        if is_mostly_space and len(draft.replies) == 1 and not draft.is_pinned:
            draft.is_pinned = True
            return True
        return False

    def _header(self, instructions: str) -> str:
        codec = self._codec
        if isinstance(codec, JsonCodec):
            if self._examples:
                return paragraph(instructions, outline(codec.view))
            return paragraph(instructions or _INSTRUCTION, describe(codec.grammar))
        if not isinstance(codec, CallsCodec):
            return paragraph(instructions, describe(codec.grammar))
        # A chat's template shows the tools in the model's own way.
        tools = (f"Tool {name}: {outline(tool.view)}" for name, tool in codec.tools.items())
        return instructions if self._in_chat else paragraph(instructions, *tools)

    def _demonstrations(self) -> list[Shot]:
        """Built-in demonstrations show the pattern, if there are no examples to do so.

        Each is a single sentence with a small answer. For a page or a list of rows, they make a
        model worse than no demonstration does.
        """
        if self._examples or not isinstance(self._codec, JsonCodec):
            return []
        view = self._codec.view
        lists = [field for field in Slot.of(view).fields if field.is_list]
        if any(field.kind is Kind.ROWS or field.item.is_quote for field in lists):
            return []
        return [
            Shot(Document(text), json.dumps(answer), outline(SchemaView.of(schema)))
            for schema, text, answer in demonstrations.GENERATED
            if isinstance(answer, dict) == bool(view.properties)
        ]

    def _shown(self, value: Any, known: Answer) -> Any:
        codec = self._codec
        if isinstance(codec, CallsCodec) and self._in_chat and codec.is_calls(value):
            return {"tool_calls": [ToolCall(call["name"], call["arguments"]) for call in value]}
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
