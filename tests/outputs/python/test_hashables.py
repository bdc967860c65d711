from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator
from typing_extensions import TypeAliasType

from formcast import GrammarError, grammars
from tests.outputs.helpers import read


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]

    @model_validator(mode="after")
    def unchanged(self):
        return self


class Fish(BaseModel, frozen=True):
    kind: Literal["fish"]


def tagged(union):
    return Annotated[union, Field(discriminator="kind")]


Pet = TypeAliasType("Pet", Cat | Fish)


@pytest.mark.parametrize("item", [tagged(Cat | Dog), Dog, Annotated[list, BeforeValidator(list)]])
def test_a_set_of_what_has_no_hash_is_refused(item):
    with pytest.raises(GrammarError, match="hashable"):
        grammars.json_schema(frozenset[item])


@pytest.mark.parametrize("item", [tagged(Cat | Dog | Fish), Pet])
def test_only_the_hashable_branches_of_a_union_go_in_a_set(item):
    grammar = grammars.json_schema(tuple[set[item], item])
    fish, cat = '{"kind": "fish"}', '{"kind": "cat"}'
    assert read(grammar, f"[[{fish}], {cat}]") == ({Fish(kind="fish")}, Cat(kind="cat"))
    assert not grammar.matches(f"[[{cat}], {cat}]")


def test_a_validator_may_make_an_item_hashable():
    grammar = grammars.json_schema(set[Annotated[list[int], AfterValidator(tuple)]])
    assert read(grammar, "[[1]]") == {(1,)}
