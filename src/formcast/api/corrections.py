"""What a model is told when it is asked again after a reply that was rejected."""

from formcast.backends.protocol import Message
from formcast.errors import OutputError

_MOST_CHARACTERS = 2000


def correction(reply: str, error: OutputError) -> list[Message]:
    """The two messages that follow the prompt: the reply, and what is wrong with it."""
    complaint = (
        f"That answer cannot be used: {str(error)[:_MOST_CHARACTERS]}\n"
        "Correct it, and give the whole answer again."
    )
    return [{"role": "assistant", "content": reply}, {"role": "user", "content": complaint}]
