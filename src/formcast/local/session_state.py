"""`SessionState`: a session's text and tokens so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from formcast.api.prompts import Prompt
from formcast.chat.binding import bind, named_style
from formcast.chat.conversation import Conversation
from formcast.chat.messages import REASONING, Message, joined_reply, reply_message
from formcast.engine.request import Output
from formcast.errors import OptionError
from formcast.ir import Reader
from formcast.local.context import Context, chat_context, context_of, extended
from formcast.local.loaded_model import LoadedModel
from formcast.local.request_builder import PreparedRequest


class Withheld(NamedTuple):
    """Output that was generated but not yet shown. A next call for free text continues from it."""

    data: bytes
    """The possible start of a stop string, and any unfinished character."""
    context: Context
    """The session's context with `data`, in the tokens that the model chose."""


class _Chat(NamedTuple):
    """A chat up to the model's turn."""

    conversation: Conversation
    tokens: list[int]
    """The template's tokens, in which each image is still one placeholder."""


@dataclass(frozen=True, slots=True)
class SessionState:
    """Immutable, so that a fork shares it and a failed call leaves it as it was."""

    model: LoadedModel
    prompt: str | _Chat
    context: Context
    rest: str = ""
    """All that has been generated or appended since the prompt."""
    reply: Message | None = None
    """In a chat, `rest` as the assistant's message: with its reasoning and its calls apart."""
    generated: int = 0
    withheld: Withheld | None = None

    @classmethod
    def of(cls, model: LoadedModel, prompt: Prompt) -> SessionState:
        if isinstance(prompt, str):
            return cls(model, prompt, context_of(prompt, model))
        conversation = extended(Conversation(model.chat_format()), _copied(prompt), model)
        tokens = conversation.tokens()
        return cls(model, _Chat(conversation, tokens), chat_context(conversation, tokens, model))

    @property
    def text(self) -> str:
        if isinstance(self.prompt, str):
            return self.prompt + self.rest
        return self.model.token_index.spell(self.prompt.tokens).decode(errors="replace") + self.rest

    def with_text(self, text: str) -> SessionState:
        if not text:
            return self
        if isinstance(self.prompt, str) and not self.rest and not self.generated:
            return self.of(self.model, self.prompt + text)
        tokens = self.model.token_index.rewritten(self.context.tokens, add=text)
        context = replace(self.context, tokens=tokens, last_char=text[-1], user_wrote_last=True)
        if isinstance(self.prompt, str):
            return self._followed_by(text, Reader(), replace(context, quotable=self.text + text))
        format, ending = self.prompt.conversation.format, self.context.ending(self.model)
        return self._followed_by(
            text, bind(None, format, self.context.place, ending).reader, context
        )

    def with_messages(self, messages: Sequence[Message]) -> SessionState:
        if isinstance(self.prompt, str):
            raise OptionError(
                "this session began with a str, so it cannot take messages: "
                "append a str, or begin the session with messages"
            )
        earlier, tokens = self.prompt
        chat = earlier
        if self.reply is not None and earlier.begun is not None:
            *before, begun = earlier.messages
            chat = replace(chat, messages=(*before, joined_reply(begun, self.reply)))
        elif self.reply is not None:
            chat = replace(chat, messages=(*chat.messages, self.reply))
        chat = extended(chat, _copied(messages), self.model)
        return self._at(chat, chat.tokens_after(earlier, tokens))

    def for_call(self, reader: Reader, variables: Mapping[str, Any] | None) -> SessionState:
        """The chat written again for a call's tools and variables, if the turn has not begun.

        Tools stay on offer in later turns, so that the prompt and its cache stay as they are.
        """
        if isinstance(self.prompt, str) or self.rest:
            return self
        old = self.prompt.conversation
        chat = replace(old, format=self.model.chat_format(variables))
        if (tools := reader.tools()) is not None:
            chat = replace(chat, tools=tools, style=named_style(reader))
        return self if chat == old else self._at(chat, chat.tokens())

    def with_output(self, prepared: PreparedRequest, output: Output) -> SessionState:
        """This state and then the text of an output that started from it."""
        request = prepared.request
        detokenizer, text = output.detokenizer, output.text
        if detokenizer.healed:
            # The budget ended within the healed token. Keep the prompt's own token, and mark it so
            # that the next call does not spend its budget on healing it again.
            return replace(self, context=replace(self.context, user_wrote_last=False))
        if not (output.length or detokenizer.text or detokenizer.cut):
            return self
        new, held_back = detokenizer.lead + text, detokenizer.text[len(text) :]
        last, tokens = new[-1:] or self.context.last_char, request.prompt.tokens + output.tokens
        context = replace(self.context, tokens=tokens, last_char=last, user_wrote_last=False)
        withheld = None
        if (data := held_back.encode() + detokenizer.unfinished) and not detokenizer.cut:
            withheld = Withheld(data, replace(context, last_char=held_back[-1:] or last))
        if (cut := detokenizer.cut + len(held_back)) or detokenizer.unfinished:
            tokens = self.model.token_index.rewritten(tokens, cut=cut, hidden=request.stops.hidden)
            context = replace(context, tokens=tokens, user_wrote_last=bool(cut))
        state = self._followed_by(new, prepared.reader, context)
        return replace(state, generated=self.generated + output.length, withheld=withheld)

    def _at(self, chat: Conversation, tokens: list[int]) -> SessionState:
        context = chat_context(chat, tokens, self.model)
        return SessionState(self.model, _Chat(chat, tokens), context, generated=self.generated)

    def _followed_by(self, text: str, reader: Reader, context: Context) -> SessionState:
        """This state and then `text`, which `reader` reads and `context` ends with."""
        reply = self.reply
        if not isinstance(self.prompt, str) and text:
            message = reply_message(reader, text)
            knows_reasoning = self.prompt.conversation.format.reasoning is not None
            if REASONING in message and not knows_reasoning and "tool_calls" not in message:
                # The template has no place for it, so it stays in the text.
                message = reply_message(Reader(), text)
            reply = message if reply is None else joined_reply(reply, message)
            context = replace(context, place=self.context.place_after(text, self.model))
        return replace(self, context=context, rest=self.rest + text, reply=reply, withheld=None)


def _copied(value: Any) -> Any:
    """A copy of the messages' lists and dicts, so that the caller's later edits have no effect."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(item) for item in value]
    return value
