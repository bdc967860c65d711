"""The back ends' `Tokenizer`, over a Hugging Face tokenizer."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, Self, cast

from formcast.backends.mistral_tokenizer import MistralTokenizer
from formcast.chat.encoder import ChatEncoder, no_template_error
from formcast.chat.messages import Message, Tools
from formcast.chat.text import as_plain_text, encodable
from formcast.errors import ModelError, OptionError
from formcast.masks import Vocabulary
from formcast.masks.tokenizers import Tokens, mistral_core, pipeline_steps, read_tokenizer

_PASSED_ON = {"add_generation_prompt", "documents"}
"""The arguments of `apply_chat_template` that are variables of the template."""


class HuggingFaceTokenizer:
    """`width` is the model's number of logits, and `eos_ids` the end tokens that the model names.

    With `for_encoder`, a prompt is a whole text and keeps the end token that the tokenizer adds.
    """

    def __new__(cls, tokenizer: Any = None, **options: Any) -> Self:
        """A tokenizer from mistral-common shares little but its loader, and gets its own class."""
        for candidate in (tokenizer, getattr(tokenizer, "tokenizer", None)):
            if mistral_core(candidate):
                width, eos_ids = options.get("width"), options.get("eos_ids", ())
                vocabulary = _vocabulary(read_tokenizer(candidate), width, eos_ids)
                return cast(Self, MistralTokenizer(candidate, vocabulary))
        return super().__new__(cls)

    def __init__(
        self,
        tokenizer: Any,
        *,
        width: int | None = None,
        eos_ids: Iterable[int] = (),
        for_encoder: bool = False,
    ) -> None:
        # A vision-language model may keep its chat template only on its processor.
        self._given = tokenizer
        if not hasattr(tokenizer, "all_special_ids"):
            tokenizer = _unwrapped(tokenizer)
        self._tokenizer = tokenizer
        self._for_encoder = for_encoder

        tokens, _, special_ids = found = read_tokenizer(tokenizer, self._template)
        self.vocabulary = _vocabulary(found, width, eos_ids)
        self.strips_leading_space = any(
            tokens[token].startswith(b" ") for token in self._encode("a")[:1]
        )
        self._encode_text = _continuing_encoder(tokenizer, self.strips_leading_space)
        self._special = {token: tokens[token].decode(errors="replace") for token in special_ids}
        self._chat: tuple[Any, ChatEncoder] | None = None

    @property
    def has_chat_template(self) -> bool:
        return bool(self._template)

    @property
    def chat_encoder(self) -> ChatEncoder | None:
        if not (template := self._template):
            return None
        # Users set `chat_template` on the tokenizer at any time.
        if self._chat is None or self._chat[0] is not template:
            self._chat = template, self._new_chat_encoder(template)
        return self._chat[1]

    def encode_prompt(self, text: str) -> list[int]:
        tokenizer = self._tokenizer
        encoding = tokenizer(
            encodable(text), return_special_tokens_mask=True, truncation=False, verbose=False
        )
        tokens: list[int] = list(encoding["input_ids"])
        added = list(encoding["special_tokens_mask"])
        if not self._for_encoder:
            # An end token after the prompt would tell the model that the text is over.
            while tokens and added[len(tokens) - 1] and tokens[-1] == tokenizer.eos_token_id:
                tokens.pop()
        if tokens[:2] == [tokenizer.bos_token_id] * 2 and added[0]:
            del tokens[0]
        return tokens or [self._start_token()]

    def encode_chat(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        if (encoder := self.chat_encoder) is None:
            raise no_template_error()
        return encoder(messages, tools)

    def encode_text(self, text: str) -> list[int]:
        # A Unigram model lists its control tokens among its pieces, and finds them in any text.
        tokens = self._encode_text(encodable(text))
        return as_plain_text(tokens, self._special, text, self._encode_text)

    def _encode(self, text: str) -> list[int]:
        return list(
            self._tokenizer.encode(encodable(text), add_special_tokens=False, verbose=False)
        )

    @property
    def _template(self) -> Any:
        """Jinja source, or a dict of several by their names."""
        return getattr(self._given, "chat_template", None) or self._tokenizer.chat_template

    def _render(self, messages: Sequence[Message], tools: Tools = None, **variables: Any) -> str:
        apply = self._tokenizer.apply_chat_template
        if variables.keys() - _PASSED_ON:
            # The function would take these for its own, and `chat_template` for code to run.
            for name in inspect.signature(apply).parameters.keys() & variables.keys() - _PASSED_ON:
                raise OptionError(f"chat_template_kwargs holds {name!r}: leave it out")
        if (template := self._template) is not self._tokenizer.chat_template:
            variables["chat_template"] = template["default"] if type(template) is dict else template
        variables.setdefault("add_generation_prompt", True)
        text: str = apply(messages, tools=tools, tokenize=False, **variables)
        return text

    def _new_chat_encoder(self, template: Any) -> ChatEncoder:
        source = "".join(template.values()) if isinstance(template, dict) else template
        markup_ids = [
            token
            for token, added in self._tokenizer.added_tokens_decoder.items()
            if token < len(self.vocabulary) and added.content.strip() and added.content in source
        ]
        return ChatEncoder(
            self._render, source, self.vocabulary, self._encode, self.encode_text, markup_ids
        )

    def _start_token(self) -> int:
        for token in (self._tokenizer.bos_token_id, *self.vocabulary.eos_ids):
            if token is not None:
                return int(token)
        raise ModelError("the prompt is empty and this model has no start token: give some text")


def _vocabulary(found: Tokens, width: int | None, eos_ids: Iterable[int]) -> Vocabulary:
    tokens, own_eos_ids, special_ids = found
    width = len(tokens) if width is None else width
    return Vocabulary(
        tokens[:width] + [b""] * (width - len(tokens)),
        [token for token in (*eos_ids, *own_eos_ids) if 0 <= token < width],
        [token for token in special_ids if token < width],
    )


def _unwrapped(tokenizer: Any) -> Any:
    """A transformers tokenizer out of a processor, or around a bare `tokenizers.Tokenizer`."""
    if hasattr(getattr(tokenizer, "tokenizer", None), "all_special_ids"):
        return tokenizer.tokenizer
    if hasattr(tokenizer, "to_str"):
        from transformers import PreTrainedTokenizerFast

        tokens, eos_ids, _ = read_tokenizer(tokenizer)
        options: dict[str, Any] = {"eos_token": tokens[eos_ids[0]].decode()} if eos_ids else {}
        wrap: Any = PreTrainedTokenizerFast
        return wrap(tokenizer_object=tokenizer, **options)
    raise ModelError(
        f"the tokenizer is a {type(tokenizer).__name__}, not a Hugging Face tokenizer\n"
        "Load one with transformers.AutoTokenizer.from_pretrained(name)"
    )


def _continuing_encoder(tokenizer: Any, adds_space: bool) -> Callable[[str], list[int]]:
    """Encodes text from the middle of a text. The tokenizer itself is left as it is."""
    if hasattr(tokenizer, "backend_tokenizer"):
        pipeline = tokenizer.backend_tokenizer
        spec = json.loads(pipeline.to_str())
        spec.update(post_processor=None, truncation=None, padding=None)
        for part, key in (("normalizer", "normalizers"), ("pre_tokenizer", "pretokenizers")):
            steps = [_in_mid_text(step) for step in pipeline_steps(spec[part])]
            spec[part] = {"type": "Sequence", key: [step for step in steps if step]}
        for added in spec["added_tokens"]:
            added.update(lstrip=False, rstrip=False)
        inner = type(pipeline).from_str(json.dumps(spec))
        inner.encode_special_tokens = True
        return lambda text: inner.encode(text, add_special_tokens=False).ids

    if adds_space and hasattr(tokenizer, "sp_model"):
        schema = import_module("sentencepiece.sentencepiece_model_pb2")
        proto = schema.ModelProto.FromString(tokenizer.sp_model.serialized_model_proto())
        proto.normalizer_spec.add_dummy_prefix = False
        proto.normalizer_spec.remove_extra_whitespaces = False
        model = type(tokenizer.sp_model)(model_proto=proto.SerializeToString())
        return lambda text: tokenizer.convert_tokens_to_ids(model.encode(text, out_type=str))
    return lambda text: tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)


def _in_mid_text(step: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The step of a tokenizer's pipeline, less what it does to spaces at the ends of a text."""
    match step["type"]:
        case "Prepend" | "Strip" | "WhitespaceSplit":
            return None
        case "Metaspace":
            return {**step, "prepend_scheme": "never"}
        case "ByteLevel":
            return {**step, "add_prefix_space": False}
    return step
