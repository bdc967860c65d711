import json
import random
import re
from typing import Annotated

import pytest
from pydantic import ConfigDict, Field, RootModel, TypeAdapter

from formcast import GrammarError, LimitError, grammars
from tests.syntax.helpers import disagreements, random_pattern, texts


def text_matching(pattern):
    return Annotated[str, Field(pattern=pattern)]


def differences(output_type, samples):
    """The strings on which the grammar and pydantic differ."""
    takes = TypeAdapter(output_type).validator.isinstance_python

    def build():
        try:
            return grammars.json_schema(output_type)
        except GrammarError as error:
            if "unsatisfiable" in str(error):
                raise GrammarError("no text matches") from error
            raise

    quoted = [json.dumps(sample, ensure_ascii=False) for sample in samples]
    return disagreements(build, lambda text: takes(json.loads(text)), quoted)


@pytest.mark.parametrize(
    "pattern",
    [
        r"^[^]]+$",
        r"^[]a]+$",
        r"^\[[^]]+\]$",
        r"^[\U0001F600-\U0001F64F]+$",
        r"^[^\x{1F600}-\x{1F64F}]+$",
        r"^[a-z&&[^aeiou]]+$",
        r"^[a-z--k]$",
        r"^[a[\]k]]$",
        r"^[[:alpha:]]+$",
        r"\<a\>",
        r"\b{start-half}k|a\b{end}",
        r"(?m)^a$",
        "(?x)^ a [ k ] { 1 , 2 } # no more \\\n | \\ $",
        r"^\a?\w+$",
        r"^(?-u:\w)\W?$",
        r"^\D[^\d\s]$",
        r"(?i)^k[a-c]?$",
        r"^a(?i)k|É",
        r"^(?<name>a)++a$",
        r"^\p{L}\PL?$",
        r"^.(?s:.)$",
    ],
)
def test_a_pattern_means_what_it_does_to_pydantic(pattern):
    samples = texts("akKKé[] \n\u2028😀\u0558", 3)
    assert differences(text_matching(pattern), samples) == []


@pytest.mark.parametrize("compiled", [False, True])
def test_random_patterns_agree_with_pydantic(compiled):
    rng, samples = random.Random(0), texts("aB \n", 4)
    atoms = ["a", "b", " ", ".", "[^]a]", r"\n", r"\S", "(?i:b)", "(?s:.)"]
    assertions = ["^", "$", "(?m:^)", "(?m:$)", r"\A", r"(?a:\b)" if compiled else r"(?-u:\b)"]
    groups = ["(", "(?=", "(?!", "(?>"] if compiled else ["(", "(?i:"]
    for _ in range(150):
        pattern = random_pattern(
            rng, 3, atoms=atoms, assertions=assertions, groups=groups, suffixes=("", "", "?", "+")
        )
        try:
            found = differences(
                text_matching(re.compile(pattern) if compiled else pattern), samples
            )
        except GrammarError as error:
            assert compiled, error  # noqa: PT017
            assert "empty" in str(error)  # noqa: PT017
        else:
            assert found == [], pattern


def test_the_unicode_tables_are_pydantic_s_own():
    blocks = [*range(0x500, 0x900), *range(0x1C80, 0x1D00), *range(0x10D00, 0x10F00)]
    assert differences(text_matching(r"^\p{L}$"), map(chr, blocks)) == []


def test_a_model_may_choose_python_s_dialect():
    class Code(RootModel):
        model_config = ConfigDict(regex_engine="python-re")
        root: text_matching(r"^(?!a)\w[a[]?$")

    assert differences(Code, texts("ab[\n", 3)) == []
    assert differences(text_matching(re.compile("^a b", re.VERBOSE)), texts("ab ", 3)) == []


def test_very_many_classes_are_past_the_limit():
    with pytest.raises(LimitError, match="SYNTAX_STEPS"):
        grammars.json_schema(text_matching("".join(f"[a{n}]" for n in range(4000))))


def test_digits_are_ascii():
    grammar = grammars.json_schema(text_matching(r"^\d[\d.]\\d$"))
    assert grammar.matches(r'"12\\d"')
    assert not grammar.matches(r'"1٢\\d"')
    assert not grammar.matches(r'"١2\\d"')
