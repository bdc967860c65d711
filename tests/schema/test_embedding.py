import json
import pickle
from itertools import product
from typing import Annotated, Optional

import pytest
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from formcast import Grammar, GrammarError, Quote, grammars
from tests.outputs.helpers import random_text, read

CODE = grammars.regex("[A-Z]{2,4}")
NESTED = grammars.lark('start: "(" start* ")" | "\\""')


class Part(BaseModel):
    code: CODE = Field(max_length=3)
    spare: CODE | None = None
    others: set[Annotated[str, CODE]] = set()
    shape: NESTED = "()"


@pytest.mark.parametrize(
    "grammar",
    [
        grammars.regex(r'(?s)"?.\\?'),
        grammars.regex(r"(?!\n)[^a]{1,2}\b.?"),
        grammars.text(until='"\n'),
        grammars.choice(["\\", "é\x01", "n"]) + "a",
        grammars.gbnf('root ::= "\\"" root? "\\n"'),
        grammars.json_schema({"type": "string", "maxLength": 1}),
    ],
)
def test_a_string_holds_exactly_the_texts_of_its_grammar(grammar):
    embedded = grammars.json_schema(grammar)
    texts = ["".join(chars) for n in range(5) for chars in product('an"\\\né\x01', repeat=n)]
    valid = [text for text in texts if embedded.matches(json.dumps(text, ensure_ascii=False))]
    assert valid == list(filter(grammar.matches, texts)) != []
    for seed in range(10):
        assert grammar.matches(json.loads(random_text(embedded, seed)[0]))


def test_a_grammar_as_a_field():
    grammar = pickle.loads(pickle.dumps(grammars.json_schema(Part)))
    text = '{"code": "AB", "spare": null, "others": ["CD"], "shape": "(\\"())"}'
    assert read(grammar, text) == Part(code="AB", others={"CD"}, shape='("())')
    for wrong in ('"ABCD"', '"ab"', "null", '"AB", "others": ["CD", "CD"]', '"AB", "shape": "("'):
        assert not grammar.matches(f'{{"code": {wrong}}}')
    with pytest.raises(ValidationError, match="does not match"):
        Part(code="ab")


def test_a_grammar_in_a_union_or_a_schema():
    assert (CODE | None) == (None | CODE) == Optional[CODE]  # noqa: UP045
    assert read(grammars.json_schema(list[CODE | int]), '["AB", 1]') == ["AB", 1]
    by_code = grammars.json_schema(dict[CODE, int])
    assert by_code.matches('{"AB": 1}')
    assert not by_code.matches('{"ab": 1}')
    grammar = pickle.loads(pickle.dumps(grammars.json_schema({"type": "array", "items": CODE})))
    assert grammar.matches('["AB"]')
    assert not grammar.matches('["ab"]')
    assert grammar.reader.schema() == {"type": "array", "items": {"type": "string"}}


def test_a_model_may_still_hold_a_grammar():
    class Job(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        grammar: Grammar

    assert "__get_pydantic_core_schema__" not in dir(Grammar)
    assert Job(grammar=CODE).grammar == CODE


def test_the_notes_of_a_grammar_carry_over():
    spaced = grammars.lark('start: "a"\n%ignore " "', max_ignored=2)
    (note,) = grammars.json_schema(list[spaced]).notes
    assert note.pointer == "#/items"
    assert "at most 2 ignored" in note.message


@pytest.mark.parametrize(
    ("output_type", "message"),
    [
        (list[grammars.token("<end>")], "special token"),
        (list[grammars.json_schema(Quote)], "a quote"),
        (list[grammars.json_schema(set[int])], "uniqueItems"),
        (Annotated[NESTED, Field(max_length=9)], "recursive"),
        (dict[NESTED, int], "recursive"),
    ],
)
def test_what_a_string_cannot_hold_is_refused(output_type, message):
    with pytest.raises(GrammarError, match=f"^#.*{message}"):
        grammars.json_schema(output_type)
