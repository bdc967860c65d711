"""`Dialect`: what one kind of server takes beyond the part of OpenAI's protocol that all share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from formcast.api.options import Options
from formcast.errors import OptionError
from formcast.remote import protocols
from formcast.remote.connection import Json

_SHARED_FIELDS = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
    "logit_bias": "logit_bias",
    "stop_at": "stop",
}
_OPEN_FIELDS = _SHARED_FIELDS | {
    name: name for name in ("top_k", "min_p", "repetition_penalty", "chat_template_kwargs")
}
_VLLM_FIELDS = _OPEN_FIELDS | {"min_tokens": "min_tokens"}
_LLAMA_FIELDS = _OPEN_FIELDS | {"repetition_penalty": "repeat_penalty"}

_PLAIN_SAMPLING = {"top_p": 1.0, "min_p": 0.0, "top_k": 0}
_STRUCTURED_OUTPUTS = {it: ("structured_outputs", it) for it in ("choice", "regex", "grammar")}
_DEFAULTS = Options()


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    option_fields: Mapping[str, str]
    """The request's field for each option that the server can follow."""
    notations: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Where in a request a "choice", a "regex" or a GBNF "grammar" goes, if the server takes it."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    """Fields for every request. Most turn off the server's own defaults for sampling."""
    takes_any_root: bool = True
    """Whether a schema may describe something other than an object."""
    takes_any_keyword: bool = True
    """If not, a strict schema has to keep to OpenAI's subset."""
    follows_tool_choice: bool = True
    usual_context: int = 16_384
    """The context length to assume if the server does not tell."""
    protocol: protocols.WireFormat = protocols.OPENAI

    def fields_for(self, options: Options) -> Json:
        """The options as fields of a request. Refuses one that the server would ignore."""
        fields = {"temperature": options.temperature, **self.constants}
        for name in _VLLM_FIELDS:
            if (value := getattr(options, name)) == getattr(_DEFAULTS, name):
                continue
            if name not in self.option_fields:
                raise OptionError(f"{self.name} does not take {name}: leave it out")
            fields[self.option_fields[name]] = dict(value) if name == "logit_bias" else value
        if options.recorded:
            # With no alternatives, llama.cpp's server gives no log-probabilities at all.
            fields |= {"logprobs": True, "top_logprobs": max(options.top_logprobs, 1)}
        return fields


GENERIC = Dialect("this server", _SHARED_FIELDS, takes_any_root=False)
OPENAI = Dialect(
    "OpenAI",
    _SHARED_FIELDS | {"max_tokens": "max_completion_tokens"},
    takes_any_root=False,
    takes_any_keyword=False,
    usual_context=128_000,
)
OLLAMA = Dialect(
    "Ollama",
    {option: its for option, its in _LLAMA_FIELDS.items() if option != "logit_bias"},
    # Its default penalty would push a model away from the very words that it has to copy.
    constants=_PLAIN_SAMPLING | {"repeat_penalty": 1.0},
    follows_tool_choice=False,
    usual_context=4096,
    protocol=protocols.OLLAMA,
)
BY_OWNER = {
    "formcast": Dialect("Formcast", _VLLM_FIELDS, _STRUCTURED_OUTPUTS, {"show_type": False}),
    "llamacpp": Dialect(
        "llama.cpp's server", _LLAMA_FIELDS, {"grammar": ("grammar",)}, _PLAIN_SAMPLING
    ),
    "vllm": Dialect("vLLM", _VLLM_FIELDS, _STRUCTURED_OUTPUTS, _PLAIN_SAMPLING),
    "sglang": Dialect("SGLang", _VLLM_FIELDS, {"regex": ("regex",), "grammar": ("ebnf",)}),
    "openai": OPENAI,
}
"""By the `owned_by` in a server's list of models."""
