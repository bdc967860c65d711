"""`SessionState`: a session's text and tokens so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from formcast.api.prompts import Context, Prompt, context_of
from formcast.backends.protocol import Message
from formcast.engine.sequence import Row
from formcast.errors import OptionError

if TYPE_CHECKING:
    from formcast.api.model import Model


class Overhang(NamedTuple):
    """What the model has written beyond the text that it gave. Only free text goes on with it."""

    data: bytes
    """What may begin a stop string, and the start of a character."""
    context: Context
    """The story's context with `data`, in the tokens that the model chose."""


@dataclass(frozen=True, slots=True)
class SessionState:
    """Immutable, so that a fork shares it and a failed call leaves it as it was."""

    model: Model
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
        cls, model: Model, prompt: Prompt, tools: list[dict[str, Any]] | None = None
    ) -> SessionState:
        context = context_of(prompt, model.backend, tools)
        if isinstance(prompt, str):
            return cls(model, prompt, tools, prompt, context)
        spelled = model._lexicon.spell(context.source or context.tokens)
        return cls(model, _copied(prompt), tools, spelled.decode(errors="replace"), context)

    @property
    def text(self) -> str:
        return self.opening + self.rest

    def with_text(self, text: str) -> SessionState:
        if not text:
            return self
        if isinstance(self.prompt, str) and not self.rest and not self.generated:
            return self.of(self.model, self.prompt + text)
        tokens = self.model._lexicon.rewritten(self.context.tokens, add=text)
        context = replace(self.context, tokens=tokens, last=text[-1], written=True)
        return replace(self, context=context, rest=self.rest + text, overhang=None)

    def with_messages(self, messages: Sequence[Message]) -> SessionState:
        if isinstance(self.prompt, str):
            raise OptionError(
                "this session began with a str, so it cannot take messages: "
                "append a str, or begin the session with messages"
            )
        reply = [{"role": "assistant", "content": self.rest}] if self.rest else []
        story = self.of(self.model, [*self.prompt, *reply, *messages], self.tools)
        return replace(story, generated=self.generated)

    def with_tools(self, tools: list[dict[str, Any]] | None) -> SessionState:
        """The chat template written again with `tools`, if the model's turn has not begun."""
        if tools is None or tools == self.tools or isinstance(self.prompt, str) or self.rest:
            return self
        return replace(self.of(self.model, self.prompt, tools), generated=self.generated)

    def with_output(self, row: Row) -> SessionState:
        """This story and then the text that a row which started from it has given."""
        transcript, text = row.transcript, row.text
        if transcript.healed:
            # The prompt's token stands, or the next call would spend its budget in the same way.
            return replace(self, context=replace(self.context, written=False))
        if not (row.length or transcript.text or transcript.cut):
            return self
        new, withheld = transcript.lead + text, transcript.text[len(text) :]
        last = new[-1:] or self.context.last
        context = replace(self.context, tokens=row.tokens[:], last=last, written=False)
        overhang = None
        if (data := withheld.encode() + transcript.unfinished) and not transcript.cut:
            overhang = Overhang(data, replace(context, last=withheld[-1:] or last))
        if (cut := transcript.cut + len(withheld)) or transcript.unfinished:
            tokens = self.model._lexicon.rewritten(row.tokens, cut=cut, hidden=row.hidden)
            context = replace(context, tokens=tokens, written=bool(cut))
        return replace(
            self,
            context=context,
            rest=self.rest + new,
            generated=self.generated + row.length,
            overhang=overhang,
        )


def _copied(value: Any) -> Any:
    """Messages in containers of their own, which the caller cannot change any more."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(item) for item in value]
    return value
