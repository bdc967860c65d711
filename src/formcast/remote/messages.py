"""A prompt as the messages of a request, and a rough count of its tokens."""

import base64
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from formcast.api.prompts import Prompt
from formcast.chat.images import Image, take_images
from formcast.chat.messages import Message, is_text, normalized, text_of, with_text
from formcast.errors import OptionError
from formcast.remote.connection import Json

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]{{1,3}}|[^\W_{_IDEOGRAPHS}]{{1,20}}")


def messages_of(prompt: Prompt) -> list[Json]:
    """A `str` is the user's message, since most servers take nothing but chats."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    bare, images = take_images(prompt)
    urls = [_data_url(image) for image in reversed(images)]
    messages = [_sendable(message, urls) for message in normalized(bare)]
    if messages[-1]["role"] == "assistant":
        raise OptionError(
            "a remote model cannot go on with the assistant's own message: end the chat with a "
            "user's message or a tool's result"
        )
    return messages


def with_instruction(messages: Sequence[Json], instruction: str) -> list[Json]:
    """`messages` with the instruction after the system message, or else after the user's last.

    No system message is added, since some chat templates refuse one.
    """
    if not instruction:
        return list(messages)
    users = (place for place, message in enumerate(messages) if message["role"] == "user")
    place = 0 if messages[0]["role"] == "system" else max(users, default=0)
    told = with_text(messages[place], after=f"\n\n{instruction}")
    return [*messages[:place], told, *messages[place + 1 :]]


def fewest_tokens(messages: Sequence[Message]) -> int:
    """Tokenizers give a word at least one token, and three Chinese characters too."""
    return sum(len(_WORD.findall(text_of(message.get("content")))) for message in messages)


def _sendable(message: Message, image_urls: list[str]) -> Json:
    """With only the protocol's own keys, since some servers refuse any other."""
    content: Any = message.get("content")
    if is_text(content):
        content = text_of(content)
    else:
        content = [
            {"type": "image_url", "image_url": {"url": image_urls.pop()}}
            if part == {"type": "image"}
            else part
            for part in content
        ]
    sent = {"role": message["role"], "content": content}
    if calls := message.get("tool_calls"):
        sent["tool_calls"] = [
            it
            | {"function": it["function"] | {"arguments": json.dumps(it["function"]["arguments"])}}
            for it in calls
        ]
    key = "tool_call_id" if message["role"] == "tool" else "name"
    return sent | ({key: message[key]} if key in message else {})


def _data_url(image: Image) -> str:
    """The pixels alone are sent: a file may hold the place where it was taken, or lie sideways."""
    pixels, file = image.pixels(), io.BytesIO()
    # PNG keeps print sharp, but would make a photograph larger than servers accept.
    kind = "png" if pixels.width * pixels.height <= 2_000_000 else "jpeg"
    pixels.save(file, kind, quality=92)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
