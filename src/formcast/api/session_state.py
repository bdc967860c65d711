"""`SessionState`: a session's text and tokens so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from formcast.api.loaded_model import LoadedModel
from formcast.api.prompts import Context, Prompt, context_of
from formcast.backends.protocol import Message
from formcast.engine.request import GenerationRequest, Output
from formcast.errors import OptionError


class Overhang(NamedTuple):
    """What the model has written beyond the text that it gave. Only free text goes on with it."""

    data: bytes
    """What may begin a stop string, and the start of a character."""
    context: Context
    """The session's context with `data`, in the tokens that the model chose."""


@dataclass(frozen=True, slots=True)
class SessionState:
    """Immutable, so that a fork shares it and a failed call leaves it as it was."""

    model: LoadedModel
    prompt: Prompt
    tools: list[dict[str, Any]] | None
    opening: str
    """The prompt as text; for messages, as the chat template writes them."""
    context: Context
    rest: str = ""
    """All that has been generated or appended since."""
    generated: int = 0
    overhang: Overhang | None = None

    @classmethod
    def of(
        cls, model: LoadedModel, prompt: Prompt, tools: list[dict[str, Any]] | None = None
    ) -> SessionState:
        context = context_of(prompt, model.backend, tools)
        if isinstance(prompt, str):
            return cls(model, prompt, tools, prompt, context)
        spelled = model._index.spell(context.source or context.tokens)
        return cls(model, _copied(prompt), tools, spelled.decode(errors="replace"), context)

    @property
    def text(self) -> str:
        return self.opening + self.rest

    def with_text(self, text: str) -> SessionState:
        if not text:
            return self
        if isinstance(self.prompt, str) and not self.rest and not self.generated:
            return self.of(self.model, self.prompt + text)
        tokens = self.model._index.rewritten(self.context.tokens, add=text)
        context = replace(self.context, tokens=tokens, last=text[-1], written=True)
        if isinstance(self.prompt, str):
            context = replace(context, quotable=self.text + text)
        return replace(self, context=context, rest=self.rest + text, overhang=None)

    def with_messages(self, messages: Sequence[Message]) -> SessionState:
        if isinstance(self.prompt, str):
            raise OptionError(
                "this session began with a str, so it cannot take messages: "
                "append a str, or begin the session with messages"
            )
        reply = [{"role": "assistant", "content": self.rest}] if self.rest else []
        state = self.of(self.model, [*self.prompt, *reply, *messages], self.tools)
        return replace(state, generated=self.generated)

    def with_tools(self, tools: list[dict[str, Any]] | None) -> SessionState:
        """The chat template written again with `tools`, if the model's turn has not begun."""
        if tools is None or tools == self.tools or isinstance(self.prompt, str) or self.rest:
            return self
        return replace(self.of(self.model, self.prompt, tools), generated=self.generated)

    def with_output(self, request: GenerationRequest, output: Output) -> SessionState:
        """This state and then the text of an output that started from it."""
        detokenizer, text = output.detokenizer, output.text
        if detokenizer.healed:
            # The prompt's token stands, or the next call would spend its budget in the same way.
            return replace(self, context=replace(self.context, written=False))
        if not (output.length or detokenizer.text or detokenizer.cut):
            return self
        new, withheld = detokenizer.lead + text, detokenizer.text[len(text) :]
        last, tokens = new[-1:] or self.context.last, request.prompt.tokens + output.tokens
        context = replace(self.context, tokens=tokens, last=last, written=False)
        overhang = None
        if (data := withheld.encode() + detokenizer.unfinished) and not detokenizer.cut:
            overhang = Overhang(data, replace(context, last=withheld[-1:] or last))
        if (cut := detokenizer.cut + len(withheld)) or detokenizer.unfinished:
            tokens = self.model._index.rewritten(tokens, cut=cut, hidden=request.stops.hidden)
            context = replace(context, tokens=tokens, written=bool(cut))
        return replace(
            self,
            context=context,
            rest=self.rest + new,
            generated=self.generated + output.length,
            overhang=overhang,
        )


def _copied(value: Any) -> Any:
    """Messages in containers of their own, which the caller cannot change any more."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(item) for item in value]
    return value
