import pytest

from formcast import Vocabulary
from tests.chat.templates import CALLING, tokenizer_for

EACH = "{% for m in messages %}"
CALLS_ONLY_CLOSED = (
    EACH + "<|who|>{% for c in m.tool_calls %}{{ c.function.arguments }}<|called|>"
    "{% else %}{{ m.content }}<|end|>{% endfor %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("source", "ends"),
    [
        (CALLING["python"], ["<|end|>"]),
        (CALLING["channels"], ["<|return|>", "<|call|>"]),
        (CALLS_ONLY_CLOSED, ["<|end|>"]),
        (EACH + "<|who|>{{ m.content }}<|end|>{% endfor %}<|eos|>", ["<|end|>"]),
        (EACH + "<|who|>{{ m.content }}<|said|><|end|>{% endfor %}", ["<|end|>"]),
        (EACH + "<|who|>{{ m.content }}{% endfor %}", ["<|who|>"]),
        (EACH + "{{ m.content }}\n{% endfor %}", []),
        ("{{ raise_exception('no') }}<|end|>", []),
    ],
    ids=[
        "calls",
        "channels",
        "between calls",
        "before eos",
        "after a closer",
        "the next turn",
        "none",
        "broken",
    ],
)
def test_the_tokens_that_end_a_turn_end_an_output(source, ends):
    vocabulary = Vocabulary.from_tokenizer(tokenizer_for(source))
    assert [vocabulary.tokens[token].decode() for token in vocabulary.eos_ids] == ["<|eos|>", *ends]
