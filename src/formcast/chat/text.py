"""Checks that a text can be tokenized, and that the model knows all of its tokens."""

from formcast.errors import ModelError
from formcast.masks import Vocabulary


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


def known(tokens: list[int], vocabulary: Vocabulary) -> list[int]:
    """Returns `tokens` if all are in the model's vocabulary. Its tokenizer may have added more."""
    if (largest := max(tokens, default=0)) >= len(vocabulary):
        raise ModelError(
            f"the text holds token {largest}, but the model's ids end at {len(vocabulary) - 1}\n"
            "Use the model's own tokenizer, or call model.resize_token_embeddings"
        )
    return tokens
