"""Checks tool calls against real chat templates, with a model that follows a script.

    python bench/templates.py FOLDER

FOLDER holds `.jinja` files, such as llama.cpp's `models/templates`. Each gets a tokenizer of single
bytes and of its markers. For each, the table says how its calls are read, and whether

- call: a model that wants to write a call as the template does may, and gives its arguments;
- result: the call and a result that is no string are both in the next prompt;
- session: sixteen turns with calls and reasoning have the tokens of the chat rendered at once.
"""

import argparse
import json
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast

from formcast import FormcastError, Generator, ToolCall, grammars, models
from formcast.chat.conversation import Conversation
from formcast.masks.sequences import common_length
from formcast.tools.template_style import TemplateStyle

MARKER = re.compile(r"<\|[^<>\s]+>|<[^<>\s]+\|>|<｜[^<>\s]+｜>|\[/?[A-Z_]{4,}\]")
EMPTY_BLOCK = re.compile(r"\A\s*(<think>)?\s*</think>")
ASK = [{"role": "user", "content": "Book Zoë a room."}]
ARGUMENTS = {"guest": "Zoë Ng", "meals": ["tea"], "nights": 2, "quiet": True, "room": "101"}


def book(guest: str, meals: list[str], nights: int, quiet: bool, room: str) -> None:
    """Books a room."""


TOOLS = grammars.tools([book])


def calling(arguments: dict | str) -> dict:
    call = {"id": "a1B2c3D4e", "type": "function"}
    call["function"] = {"name": "book", "arguments": arguments}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def tokenizer_of(template: str) -> PreTrainedTokenizerFast:
    core = Tokenizer(BPE({c: n for n, c in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens([AddedToken(m, normalized=False) for m in MARKER.findall(template)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def own_call(tokenizer: PreTrainedTokenizerFast) -> str | None:
    """The call as the template writes it, with its end. `None` if it writes none."""

    def after_question(*replies: dict) -> str:
        text = tokenizer.apply_chat_template(
            [*ASK, *replies],
            TOOLS.reader.tools(),
            add_generation_prompt=not replies,
            tokenize=False,
        )
        return text.rpartition(ASK[0]["content"])[2]

    try:
        prompt = after_question()
        answer = after_question({"role": "assistant", "content": "Done."})
        try:
            turn = after_question(calling(ARGUMENTS))
        except TypeError:
            turn = after_question(calling(json.dumps(ARGUMENTS, ensure_ascii=False)))
    except Exception:
        return None
    # The last word after an answer ends a turn, even where it does not look like a marker.
    end = answer.rpartition("Done.")[2].split()[-1:]
    tokenizer.add_tokens(MARKER.findall(answer + turn), special_tokens=True)
    if end and not MARKER.search(end[0]):
        tokenizer.add_special_tokens({"eos_token": end[0]})
    shared = prompt[: common_length([*map(ord, prompt)], [*map(ord, turn)])]
    if shared != prompt:
        # The prompt opens or closes a block of reasoning, in another way than history shows it.
        shared = re.sub(r"<[^<>]*\Z", "", shared)
        turn = EMPTY_BLOCK.sub("", turn.removeprefix(shared))
        opened = re.search(r"(<think>|<\|START_THINKING\|>|steps:)\s*\Z", prompt)
        closers = {"<think>": "</think>", "steps:": "[BEGIN FINAL RESPONSE]"}
        turn = (closers.get(opened[1], "<|END_THINKING|>") if opened else "") + turn
    return turn.removeprefix(prompt).rstrip() if "Zo" in turn else None


def check(template: str) -> dict[str, str]:
    tokenizer = tokenizer_of(template)
    said = own_call(tokenizer)
    fallback = f"<tool_call>{json.dumps({'name': 'book', 'arguments': ARGUMENTS})}</tool_call>"
    script, starts = [], []

    def logits(tokens: list[int]) -> np.ndarray:
        starts[:] = starts or [len(tokens)]
        wishes = np.zeros(len(tokenizer), np.float32)
        wishes[[*script[len(tokens) - starts[0] :], tokenizer.eos_token_id][0]] = 1
        return wishes

    model = models.from_function(logits, tokenizer, context_length=100_000)
    format = model.chat_format()
    style = format.calls and format.calls.style
    if style is None or said is None:
        is_open = format.reasoning and model.session(ASK).text.rstrip().endswith("<think>")
        said = "</think>" * bool(is_open) + fallback
    script += tokenizer.encode(said, add_special_tokens=False)
    done = Generator(model, TOOLS).run(ASK, temperature=0, max_tokens=900, shortcuts=())
    is_right = done.value == [ToolCall("book", ARGUMENTS)]

    result = {"role": "tool", "content": {"code": "K7"}}
    reply = {"role": "assistant", "reasoning_content": "Hm.", "content": "Done."}
    chat = Conversation(format, tools=TOOLS.reader.tools()).extended(ASK)
    tokens = chat.tokens()
    for turn in [[calling(ARGUMENTS), result], [reply, *ASK]] * 8:
        earlier, chat = chat, chat.extended(turn)
        tokens = chat.tokens_after(earlier, tokens)
    text = tokenizer.decode(tokens)
    kind = "named" if not isinstance(style, TemplateStyle) else "keyed" if style.keyed else "json"
    return {
        "calls": kind if style else "described",
        "call": verdict(is_right and done.token_ids == script[: len(done.token_ids)]),
        "result": verdict("Ng" in text and "K7" in text),
        "session": verdict(tokens == chat.tokens()),
    }


def verdict(is_right: bool) -> str:
    return "ok" if is_right else "FAILED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    warnings.filterwarnings("ignore", "the model's format")
    totals: Counter[str] = Counter()
    for path in sorted(parser.parse_args().folder.glob("*.jinja")):
        try:
            row = " ".join(f"{k}={v}" for k, v in check(path.read_text("utf-8")).items())
            totals[row] += 1
        except FormcastError as error:
            row = f"refused: {error}".partition("\n")[0][:110]
            totals["refused"] += 1
        print(f"{path.stem:52}{row}")
    for row, count in totals.most_common():
        print(f"{count:3} {row}")


if __name__ == "__main__":
    main()
