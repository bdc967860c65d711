"""A chat template for each shape of tool call and reasoning, and models that follow a script."""

import re
from functools import cache

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast

from formcast import Generator, models

ASK = [{"role": "user", "content": "Go on."}]

_MARKER = re.compile(r"<\|[\w\"]+\|>|\[[A-Z_]{4,}\]")
_CHAT = """\
{% if tools %}<|user|>TOOLS<|end|>{% endif %}
{% for m in messages %}
{% if m.role == 'assistant' %}<|bot|>THOUGHTS{{ m.content or '' }}
{%- if m.tool_calls %}OPEN{% for c in m.tool_calls %}{% set name = c.function.name %}
{%- set arguments = c.function.arguments %}CALL{% endfor %}CLOSE{% endif %}<|end|>
{%- else %}<|user|>{{ m.role }}: {{ m.content }}<|end|>{% endif %}
{% endfor %}
{% if add_generation_prompt %}<|bot|>PROMPT{% endif %}"""
_EACH = "{% for key, value in arguments.items() %}"
_RAW = "{{ value if value is string else value | tojson }}"
_THOUGHTS = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"


def template(call="", open="", close="", prompt="", thoughts="", tools="{{ tools | tojson }}"):
    parts = {"CALL": call, "OPEN": open, "CLOSE": close, "PROMPT": prompt, "THOUGHTS": thoughts}
    parts["TOOLS"] = tools
    # Jinja trims a line break after a block, so the parts write theirs as expressions.
    return re.sub("|".join(parts), lambda key: parts[key[0]].replace("\n", "{{ '\\n' }}"), _CHAT)


def _comma(text=", "):
    return f"{{% if not loop.last %}}{text}{{% endif %}}"


_TAGGED = f"<do={{{{ name }}}}>\n{_EACH}<arg={{{{ key }}}}>\n{_RAW}\n</arg>\n{{% endfor %}}</do>"
_BARE = """{% macro bare(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{ \
{%- for k, x in v | dictsort %}{{ k }}:{{ bare(x) }}{{ '' if loop.last else ',' }}{% endfor %}}\
{% elif v is sequence %}[{% for x in v %}{{ bare(x) }}{{ '' if loop.last else ',' }}{% endfor %}]\
{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"""
_CHANNELS = """\
{% if tools %}<|start|>system<|message|>{{ tools | tojson }}<|end|>{% endif %}
{% for m in messages %}
{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>
{%- endif %}
{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}
<|start|>assistant to=functions.{{ f.name }}<|channel|>commentary json<|message|>
{{- f.arguments | tojson }}<|call|>
{%- elif m.role == 'assistant' %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}
{{- '<|return|>' if loop.last else '<|end|>' }}
{%- else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}
{% endfor %}
{% if add_generation_prompt %}<|start|>assistant{% endif %}"""

CALLING = {
    "hermes": template(
        '<tool_call>\n{"name": "{{ name }}", "arguments": {{ arguments | tojson }}}\n</tool_call>'
    ),
    "bare json": template(
        '{"name": "{{ name }}", "parameters": {{ arguments | tojson }}}' + _comma("; ")
    ),
    "json list": template(
        '{"n": "{{ loop.index }}", "tool": "{{ name }}", "with": {{ arguments | tojson }}}'
        + _comma(),
        "<|act|>[",
        "]<|acted|>",
    ),
    "name then json": template(
        "<|do|>{{ c.id }}<|name|>{{ name }}<|with|>{{ arguments | tojson }}", "<|calls|>"
    ),
    "json as text": template("<|do|>{{ name + '<|with|>' + arguments }}"),
    "named by id": template("<|do|>{{ c.id }}<|with|>{{ arguments | tojson }}"),
    "tagged": template(_TAGGED),
    "tagged with kinds": template(
        f"<|do|>{{{{ name }}}}{_EACH}<|arg|>{{{{ key }}}} text={{{{ value is string }}}}<|is|>"
        f"{_RAW}<|argued|>{{% endfor %}}<|done|>"
    ),
    "tagged python": template(
        f"<do>{{{{ name }}}}{_EACH}<k>{{{{ key }}}}</k><v>{{{{ value }}}}</v>{{% endfor %}}</do>"
    ),
    "python": template(
        f"{{{{ name }}}}({_EACH}{{{{ key }}}}={{{{ '%r' | format(value) }}}}{_comma()}"
        f"{{% endfor %}}){_comma()}",
        "<|calls|>[",
        "]<|called|>",
    ),
    "quoted by a token": _BARE + template("<|do|>{{ name }}{{ bare(arguments) }}<|done|>"),
    "channels": _CHANNELS,
}
THINKING = template(_TAGGED, thoughts=_THOUGHTS)
OPENED = template(
    _TAGGED,
    thoughts=_THOUGHTS,
    prompt="<think>\n{% if enable_thinking is false %}</think>\n{% endif %}",
)
PLAIN = template(tools="").replace("{% if tools %}<|user|><|end|>{% endif %}", "")


@cache
def tokenizer_for(source):
    """A token for each byte, and a special one for each of the template's markers."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(BPE({char: token for token, char in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    markers = ["<|eos|>", *sorted(set(_MARKER.findall(source)))]
    core.add_special_tokens([AddedToken(marker, normalized=False) for marker in markers])
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|eos|>", chat_template=source)


class Actor:
    """A model that wants to say its lines, one an output, and that keeps the prompts it saw."""

    def __init__(self, source, *lines):
        self.tokenizer, self.lines, self.prompts = tokenizer_for(source), list(lines), []
        self.model = models.from_function(self._logits, self.tokenizer, context_length=50_000)
        self._prompt, self._script = None, []

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def run(self, output_type=None, prompt=ASK, **options):
        return Generator(self.model, output_type).run(prompt, **self.options(**options))

    def options(self, **options):
        """For a call in which the next line is said."""
        self._prompt = None
        return {"temperature": 0, "max_tokens": 400, "shortcuts": (), "logprobs": True, **options}

    def _logits(self, tokens):
        if self._prompt is None:
            self._prompt = len(tokens)
            self.prompts.append(self.tokenizer.decode(tokens))
            self._script = self.encode(self.lines.pop(0)) if self.lines else []
        logits = np.zeros(len(self.tokenizer), np.float32)
        logits[self.tokenizer.eos_token_id] = 5
        logits[self._script[len(tokens) - self._prompt :][:1]] = 10
        return logits


def call(name, arguments, id="a1B2c3D4e"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls):
    return {"role": "assistant", "content": "", "tool_calls": list(calls)}


def own_words(source, reply):
    """What the template writes for `reply`, less the token that ends the turn."""
    render = tokenizer_for(source).apply_chat_template
    prompt = render(ASK, add_generation_prompt=True, tokenize=False)
    return render([*ASK, reply], tokenize=False).removeprefix(prompt).rpartition("<|")[0]
