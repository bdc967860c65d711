import gc
import random
import weakref

import pytest

from formcast import OptionError, ToolCall, grammars, models
from formcast.chat.conversation import Conversation
from tests.chat.templates import (
    ASK,
    CALLING,
    OPENED,
    PLAIN,
    THINKING,
    Actor,
    call,
    calling,
    own_words,
    template,
    tokenizer_for,
)

LOOP = "{% for m in messages %}"
FORGETFUL = template(
    "<|do|>{{ name }}{{ arguments | tojson }}",
    thoughts="{% set later = messages[loop.index :] | map(attribute='role') %}"
    "{% if m.reasoning_content and 'user' not in later %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}",
)
STEADY = {
    "plain": PLAIN,
    "tagged": THINKING,
    "channels": CALLING["channels"],
    "forgetful": FORGETFUL,
}
COUNTING = {
    "numbered": PLAIN.replace(LOOP, LOOP + "{{ loop.index }}"),
    "total first": "{{ messages | length }}" + PLAIN,
    "the thirtieth": PLAIN.replace(LOOP, LOOP + "{{ '!' if loop.index == 30 }}"),
    "every seventh": PLAIN.replace(LOOP, LOOP + "{{ '!' if loop.index % 7 == 0 }}"),
    "odd and even": PLAIN.replace(LOOP, LOOP + "{{ loop.index % 2 if m.content == 'Reply 9' }}"),
    "the last ten": PLAIN.replace(LOOP, "{% for m in messages[-10:] %}"),
    "numbered calls": CALLING["named by id"],
}


def lamp(on: bool):
    """Switches the lamp."""


def exchange(chance, number):
    thoughts = {"reasoning_content": f"hm {number}"} if chance.random() < 0.7 else {}
    if chance.random() < 0.3:
        return [calling(call("lamp", {"on": True})) | thoughts, {"role": "tool", "content": number}]
    reply = {"role": "assistant", "content": f"Reply {number}"} | thoughts
    if number == 3:  # An odd count, so that later replies stand at other places.
        return [reply, *ASK, *ASK]
    return [reply, {"role": "user", "content": f"<|end|> {number}"}]


@pytest.mark.parametrize("name", STEADY | COUNTING)
def test_a_growing_chat_has_the_tokens_of_the_whole(name):
    format, chance = Actor((STEADY | COUNTING)[name]).model.chat_format(), random.Random(0)
    chat = Conversation(format, tools=grammars.tools([lamp]).reader.tools()).extended(ASK)
    tokens = chat.tokens()
    for number in range(24):
        earlier, chat = chat, chat.extended(exchange(chance, number))
        tokens = chat.tokens_after(earlier, tokens)
        assert tokens == chat.tokens()


def test_a_late_turn_renders_no_more_than_an_early_one(monkeypatch):
    actor, sizes = Actor(THINKING, *["Yes."] * 40), []
    render = actor.tokenizer.apply_chat_template

    def counted(messages, **options):
        sizes[-1] += len(messages)
        return render(messages, **options)

    session = actor.model.session(ASK)
    monkeypatch.setattr(actor.tokenizer, "apply_chat_template", counted)
    for _ in range(40):
        sizes.append(0)
        session.generate(**actor.options())
        session.append(ASK)
    assert sizes[-1] == sizes[10]
    whole = [*ASK, *[{"role": "assistant", "content": "Yes."}, *ASK] * 40]
    assert session.text == render(whole, add_generation_prompt=True, tokenize=False)


@pytest.mark.parametrize("source", [CALLING["python"], CALLING["channels"], PLAIN], ids="abc")
def test_a_session_keeps_calls_as_calls_and_equals_plain_history(source):
    made = own_words(
        CALLING["hermes"] if source == PLAIN else source, calling(call("lamp", {"on": True}))
    )
    answer = own_words(source, {"role": "assistant", "content": "true"})
    actor, tools = Actor(source, made, answer, answer), grammars.tools([lamp], answer=bool)
    session, result = actor.model.session(ASK), {"role": "tool", "content": {"lit": True}}
    done = session.run(tools, **actor.options())
    assert done.value == [ToolCall("lamp", {"on": True})]
    session.append([result])
    assert session.generate(tools, **actor.options()) is True
    assert actor.run(tools, [*ASK, done.message, result]).value is True
    assert actor.prompts[1] == actor.prompts[2]
    assert actor.prompts[1].count(made) == 1


def test_a_session_finishes_its_reasoning_and_keeps_it_apart():
    actor = Actor(OPENED, "abcd", "ef</think>7", "8")
    session = actor.model.session(ASK)
    assert session.generate(**actor.options(max_tokens=2)) == ""
    assert session.generate(int, **actor.options()) == 7
    session.append(" or ")
    assert session.generate(int, **actor.options()) == 8
    session.append(ASK)
    assert "<|bot|><think>abef</think>7 or 8<|end|>" in session.text


def test_a_session_takes_a_templates_variables_and_a_begun_reply():
    actor = Actor(OPENED, "7", " blue.")
    options = actor.options(chat_template_kwargs={"enable_thinking": False})
    assert actor.model.session(ASK).run(int, **options).text == "7"
    session = actor.model.session([*ASK, {"role": "assistant", "content": "It is"}])
    session.generate(**actor.options())
    session.append(ASK)
    assert "<|bot|>It is blue.<|end|>" in session.text


def test_a_format_does_not_keep_its_model_alive():
    tokenizer = tokenizer_for(THINKING)
    model = models.from_function(lambda tokens: [0.0] * len(tokenizer), tokenizer)
    model.chat_format()
    kept = weakref.ref(model.backend.tokenizer)
    del model
    gc.collect()
    gc.collect()
    assert kept() is None


class Released:
    """A tokenizer with no more than the protocol's members."""

    def __init__(self, inner):
        for name in models.Tokenizer.__dict__.keys() | {"vocabulary", "has_chat_template"}:
            if not name.startswith("_"):
                setattr(self, name, getattr(inner, name))
        self.strips_leading_space = inner.strips_leading_space


def test_the_format_is_read_through_a_tokenizer_that_gives_only_tokens():
    made = own_words(THINKING, calling(call("lamp", {"on": True})))
    actor = Actor(OPENED, f"Hm.</think>{made}")
    actor.model.backend.tokenizer = Released(actor.model.backend.tokenizer)
    actor.model = models.Model(actor.model.backend)
    done = actor.run(grammars.tools([lamp]))
    assert (done.value, done.reasoning) == ([ToolCall("lamp", {"on": True})], "Hm.")
    actor.run(prompt=[*ASK, {"role": "assistant", "content": "It is"}], max_tokens=1)
    assert actor.prompts[-1].endswith("<|bot|>It is")
    with pytest.raises(OptionError, match="takes no chat_template_kwargs"):
        actor.run(chat_template_kwargs={"enable_thinking": False})
