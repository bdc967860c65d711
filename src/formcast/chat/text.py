"""Text on its way to tokens: whether it can be encoded, and the control tokens that it spells."""

import re
from collections.abc import Callable, Iterable, Mapping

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


def control_names(vocabulary: Vocabulary) -> dict[int, str]:
    """The spelling of each special token and end token that has one."""
    pieces, ids = vocabulary.tokens, (*vocabulary.special_ids, *vocabulary.eos_ids)
    return {token: pieces[token].decode(errors="replace") for token in ids if pieces[token]}


def control_splitter(vocabulary: Vocabulary) -> Callable[[str], list[tuple[int | None, str]]]:
    """Splits a text at its control tokens: "a<s>b" gives `[(None, "a"), (id of <s>, "b")]`."""
    ids = {name: token for token, name in control_names(vocabulary).items()}
    longest_first = sorted(ids, key=len, reverse=True)
    pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def split(text: str) -> list[tuple[int | None, str]]:
        parts = pattern.split(text)
        return list(zip([None, *map(ids.get, parts[1::2])], parts[::2], strict=True))

    return split


def as_plain_text(
    tokens: Iterable[int],
    controls: Mapping[int, str],
    text: str,
    encode: Callable[[str], list[int]],
) -> list[int]:
    """The `tokens` of `text`, with each control token that it spells encoded as characters."""
    plain: list[int] = []
    for token in tokens:
        if token in controls and controls[token] in text:
            plain += [part for character in controls[token] for part in encode(character)]
        else:
            plain.append(token)
    return plain
