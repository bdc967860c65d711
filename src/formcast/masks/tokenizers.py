"""Reads the raw bytes of each token out of a tokenizer, without importing its library."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from formcast.errors import ModelError
from formcast.masks.turn_ends import turn_ends

_TURN_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<end_of_turn>")
_TEXT_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|eos|>", "[EOS]", "<EOS>")
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# Decoder steps under which the decoded text is just its tokens' bytes, concatenated.
_EXACT_DECODERS = {"ByteFallback", "ByteLevel", "Fuse", "Metaspace", "Replace", "Strip"}
_SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


class Tokens(NamedTuple):
    """The arguments of a `Vocabulary`. A special token's bytes are its text; gaps are empty."""

    tokens: list[bytes]
    eos_ids: list[int]
    special_ids: list[int]


def read_tokenizer(tokenizer: Any, chat_template: Any = None) -> Tokens:
    """Reads a transformers tokenizer, a `tokenizers.Tokenizer` or a `tiktoken.Encoding`.

    `chat_template` takes the place of the tokenizer's own.
    """
    if hasattr(tokenizer, "token_byte_values"):
        return _with_named_ends(*_read_tiktoken(tokenizer))
    if hasattr(tokenizer, "to_str"):
        return _with_named_ends(*_read_pipeline(tokenizer))
    if hasattr(tokenizer, "all_special_ids"):
        return _read_transformers(
            tokenizer, chat_template or getattr(tokenizer, "chat_template", None)
        )
    raise _unreadable(f"a {type(tokenizer).__name__} is not a tokenizer that Formcast knows")


def mistral_core(tokenizer: Any) -> Any:
    """The inner mistral-common tokenizer of a transformers wrapper, or `None` for any other."""
    wrapper = getattr(getattr(tokenizer, "tokenizer", None), "instruct_tokenizer", None)
    return getattr(wrapper, "tokenizer", None)


def pipeline_steps(part: Mapping[str, Any] | None) -> Iterator[Mapping[str, Any]]:
    """The steps of a serialized normalizer, pre-tokenizer or decoder, out of their sequences."""
    if part is None:
        return
    if part["type"] != "Sequence":
        yield part
        return
    for key in ("normalizers", "pretokenizers", "decoders"):
        for step in part.get(key, ()):
            yield from pipeline_steps(step)


def _read_transformers(tokenizer: Any, template: Any) -> Tokens:
    if hasattr(tokenizer, "backend_tokenizer"):
        pieces, special = _read_pipeline(tokenizer.backend_tokenizer)
    elif core := mistral_core(tokenizer):
        pieces, special = _read_mistral(core, set(tokenizer.all_special_ids))
    else:
        pieces, special = _read_python_tokenizer(tokenizer)
    special.update(token for token in tokenizer.all_special_ids if token in pieces)

    ends = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    if template:
        ends += _named(pieces, special, tuple(end for end in _TURN_ENDS if end in str(template)))
        names = {pieces[token].decode(errors="replace"): token for token in special}
        source = template if isinstance(template, str) else None
        render = partial(tokenizer.apply_chat_template, chat_template=source, tokenize=False)
        known = [name for name, token in names.items() if token in ends]
        ends += [names[end] for end in turn_ends(render, names, known)]
    return Tokens(_by_id(pieces), list(dict.fromkeys(ends)), sorted(special))


def _read_tiktoken(encoding: Any) -> tuple[dict[int, bytes], set[int]]:
    pieces = {encoding.encode_single_token(piece): piece for piece in encoding.token_byte_values()}
    special = {
        encoding.encode(name, allowed_special="all")[0]: name.encode()
        for name in encoding.special_tokens_set
    }
    return pieces | special, set(special)


def _read_mistral(core: Any, special: set[int]) -> tuple[dict[int, bytes], set[int]]:
    """Reads Mistral's Tekken, which gives each token's bytes, or its SentencePiece tokenizer."""
    spell = _sentencepiece({"▁": " "}, byte_fallback=True)

    def piece(token: int) -> bytes:
        if token in special or not hasattr(core, "id_to_byte_piece"):
            return spell(core.id_to_piece(token))
        return bytes(core.id_to_byte_piece(token))

    return {token: piece(token) for token in range(core.n_words)}, special | {core.unk_id}


def _read_pipeline(tokenizer: Any) -> tuple[dict[int, bytes], set[int]]:
    """Reads a `tokenizers.Tokenizer` from its JSON form."""
    try:
        spec = json.loads(tokenizer.to_str())
    except Exception as error:  # The library raises nothing more specific.
        raise _unreadable(f"it cannot be serialized ({error})") from error
    model = spec["model"]
    if model["type"] == "Unigram":
        names = {token: name for token, (name, _) in enumerate(model["vocab"])}
        unknown = model.get("unk_id")
    else:
        names = {token: name for name, token in model["vocab"].items()}
        unknown = model["vocab"].get(model.get("unk_token"))

    spell = _spelling(spec)
    pieces = {token: spell(name) for token, name in names.items()}
    special = set() if unknown is None else {unknown}
    for added in spec["added_tokens"]:
        token, text = added["id"], added["content"]
        if added["special"]:
            pieces[token] = text.encode()
            special.add(token)
        elif names.get(token) != text:
            # An added token is matched in the text itself, not in the byte-level alphabet.
            pieces[token] = text.encode() if spell is _byte_level else spell(text)
    return pieces, special


def _read_python_tokenizer(tokenizer: Any) -> tuple[dict[int, bytes], set[int]]:
    """A transformers tokenizer that is not built on the `tokenizers` library."""
    names = {token: name for name, token in tokenizer.get_vocab().items()}
    added = tokenizer.added_tokens_decoder
    special = {token for token, entry in added.items() if entry.special}
    spell: Callable[[str], bytes]
    if (model := getattr(tokenizer, "sp_model", None)) is not None:
        spell = _sentencepiece({"▁": " "}, byte_fallback=True)
        reserved = {
            model.id_to_piece(piece)
            for piece in range(model.get_piece_size())
            if model.is_control(piece) or model.is_unknown(piece)
        }
        special.update(token for token, name in names.items() if name in reserved)
    elif hasattr(tokenizer, "byte_decoder"):
        spell = _byte_level
    elif {name for token, name in names.items() if token not in added} == set(map(chr, range(256))):
        spell = partial(str.encode, encoding="latin-1")
    else:
        raise _unreadable(f"{type(tokenizer).__name__} does not say which bytes its tokens are")
    pieces = {
        token: name.encode() if token in added else spell(name) for token, name in names.items()
    }
    return pieces, special


def _spelling(spec: Mapping[str, Any]) -> Callable[[str], bytes]:
    """How the name of a token in this tokenizer becomes its bytes."""
    model = spec["model"]
    decoders = list(pipeline_steps(spec["decoder"]))
    splitters = list(pipeline_steps(spec["pre_tokenizer"]))
    kinds = {step["type"] for step in decoders + splitters}
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise _unreadable(f"this {model['type']} tokenizer marks words and drops the spaces")
    if inexact := {step["type"] for step in decoders} - _EXACT_DECODERS:
        raise _unreadable(f"its {min(inexact)} decoder rewrites the text")
    if "ByteLevel" in kinds:
        return _byte_level

    marks = {step["replacement"]: " " for step in decoders + splitters if "replacement" in step}
    for step in pipeline_steps(spec["normalizer"]):
        if step["type"] == "Replace" and step["pattern"] == {"String": " "} and step["content"]:
            marks[step["content"]] = " "
    for step in decoders:
        if step["type"] == "Replace":
            if "String" not in step["pattern"]:
                raise _unreadable("its decoder rewrites the text with a regex")
            marks[step["pattern"]["String"]] = step["content"]
    if not marks and kinds & _SPACE_DROPPERS:
        raise _unreadable(f"this {model['type']} tokenizer drops the spaces between words")
    return _sentencepiece(marks, "ByteFallback" in kinds or bool(model.get("byte_fallback")))


def _sentencepiece(marks: Mapping[str, str], byte_fallback: bool) -> Callable[[str], bytes]:
    def spell(name: str) -> bytes:
        if byte_fallback and (byte := _BYTE_PIECE.fullmatch(name)):
            return bytes.fromhex(byte[1])
        for mark, text in marks.items():
            name = name.replace(mark, text)
        return name.encode()

    return spell


# GPT-2's alphabet: printable bytes stand for themselves, and the rest count up from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(0x100 + n): byte for n, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}


def _byte_level(name: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, name))
    except KeyError:  # The decoder takes a name outside the alphabet as text.
        return name.encode()


def _with_named_ends(pieces: dict[int, bytes], special: set[int]) -> Tokens:
    """For a tokenizer that names no end token, looks for usual names such as `<|endoftext|>`."""
    return Tokens(_by_id(pieces), _named(pieces, special, _TEXT_ENDS + _TURN_ENDS), sorted(special))


def _named(pieces: dict[int, bytes], special: set[int], names: tuple[str, ...]) -> list[int]:
    ids = {pieces[token]: token for token in special}
    return [ids[name.encode()] for name in names if name.encode() in ids]


def _by_id(pieces: dict[int, bytes]) -> list[bytes]:
    return [pieces.get(token, b"") for token in range(max(pieces, default=-1) + 1)]


def _unreadable(reason: str) -> ModelError:
    return ModelError(
        f"cannot read the tokenizer's tokens as bytes: {reason}\n"
        "Use a byte-level BPE, SentencePiece or tiktoken tokenizer, or list the bytes yourself: "
        "Vocabulary(tokens, eos_ids=[...])"
    )
