"""The check that every tokenizer makes of a text."""

from formcast.errors import ModelError


def encodable(text: str) -> str:
    """`text` itself, if it has a UTF-8 form."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ModelError(
            f"the text holds a lone surrogate, {text[error.start]!r}, at index {error.start}\n"
            'Decode its source with the right encoding, or with errors="replace"'
        ) from None
    return text
