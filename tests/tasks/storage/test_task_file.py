import json
import os
import random
import zipfile
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from formcast import FileError, OptionError, Quote, Task, grammars, models
from formcast.outputs import grammar_for
from formcast.tasks.storage import task_file
from formcast.tasks.storage.stored_types import restore_type, store_type
from tests.tasks.helpers import blank, tiny, tiny_network
from tests.tasks.invoices import Invoice, invoices

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

[(TEXT, ANSWER)] = invoices(1, seed=5)


@pytest.fixture(scope="module")
def task(bytewise):
    return Task(tiny(bytewise), Invoice, "Mind the dates.", invoices(32), max_tokens=300)


@pytest.fixture(scope="module")
def saved(task, tmp_path_factory):
    task.save(path := tmp_path_factory.mktemp("tasks") / "invoices.task")
    return path


def test_a_loaded_task_answers_as_before_without_learning(task, saved, monkeypatch):
    monkeypatch.setattr("formcast.tasks.training.learn", None)
    before, after = task.run(TEXT), Task.load(saved, model=task.model).run(TEXT)
    assert after.value == ANSWER.model_dump(mode="json")
    assert (after.fields, after.confidence) == (before.fields, before.confidence)
    assert Task.load(saved, model=task.model, output_type=Invoice)(TEXT) == ANSWER


def test_a_file_loads_the_model_that_it_names(bytewise, tmp_path):
    tiny_network(bytewise).save_pretrained(tmp_path / "model")
    bytewise.save_pretrained(tmp_path / "model")
    labels = grammars.choice({"a": "apples", "b": "bricks"})
    task = Task(models.transformers(str(tmp_path / "model")), labels, examples=[("pears", "a")])
    task.save(tmp_path / "fruit.task")
    loaded = Task.load(tmp_path / "fruit.task")
    assert loaded.probabilities("plums") == pytest.approx(task.probabilities("plums"), abs=1e-3)


def test_another_model_learns_again_and_says_so(bytewise, saved):
    with pytest.warns(UserWarning, match="another model, so it learns again"):
        loaded = Task.load(saved, model=tiny(bytewise, seed=1), output_type=Invoice)
    assert loaded(TEXT) == ANSWER


def test_a_release_that_learns_differently_learns_again(task, saved, monkeypatch):
    monkeypatch.setattr(task_file, "METHOD", 0)
    with pytest.warns(UserWarning, match="learns differently"):
        assert Task.load(saved, model=task.model)._learned is None


@pytest.mark.filterwarnings("ignore:.*learns again")
def test_a_file_of_format_1_opens_whole(bytewise):
    loaded = Task.load(Path(__file__).parents[2] / "release/format_1.task", model=blank(bytewise))
    assert loaded("lamps for Ivy, 7 of them") == {"buyer": "Ivy", "count": 7}
    assert (loaded._instructions, loaded._defaults.max_tokens) == ("Read the order.", 50)
    assert next(it.spans for it in loaded._examples) == {"/buyer": (10, 13)}


def test_a_model_that_is_trained_further_is_learned_on_anew(bytewise):
    network = tiny_network(bytewise)
    task = Task(models.transformers(network, tokenizer=bytewise), Literal["cat", "dog"])
    task("purr")
    network.load_state_dict(tiny_network(bytewise, seed=1).state_dict())
    fresh = Task(models.transformers(network, tokenizer=bytewise), Literal["cat", "dog"])
    assert task.probabilities("purr") == pytest.approx(fresh.probabilities("purr"), abs=1e-3)


def test_a_damaged_file_gets_a_clear_error(task, saved, tmp_path):
    data, rng, path = saved.read_bytes(), random.Random(0), tmp_path / "damaged.task"
    flipped = (
        data[:at] + bytes([data[at] ^ 255]) + data[at + 1 :]
        for at in rng.sample(range(200, 2000), 3)
    )
    for damaged in (b"", b'{"type": "object"}', data[: len(data) // 2], *flipped):
        path.write_bytes(damaged)
        with pytest.raises(FileError, match=r"damaged\.task is not a task file, or is damaged"):
            Task.load(path, model=task.model)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"format": 2}, FileError, "format 2.*upgrade"),
        ({"examples": 3}, FileError, "damaged"),
        ({"type": {"kind": "token"}}, FileError, "its type cannot be read"),
        ({"model": {"loader": "from_function", "name": "x"}}, OptionError, "give one with model="),
    ],
)
def test_a_file_is_data_and_is_checked(saved, tmp_path, change, error, message):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "new.task", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(
                name, json.dumps(json.loads(data) | change) if name == "task.json" else data
            )
    with pytest.raises(error, match=message):
        Task.load(tmp_path / "new.task")


def test_saving_replaces_only_a_task_file_and_keeps_it_private(task, tmp_path):
    (tmp_path / "notes.csv").write_text("the only copy")
    with pytest.raises(FileError, match="not a task file"):
        task.save(tmp_path / "notes.csv")
    task.save(path := tmp_path / "mine")
    path.chmod(0o600)
    task.save(path)
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_saving_does_not_replace_a_pipe(task, tmp_path):
    os.mkfifo(path := tmp_path / "pipe.task")
    with pytest.raises(FileError, match="not a task file"):
        task.save(path)
    assert path.is_fifo()


class Colour(Enum):
    RED = 1
    BLUE = "blue"


class Part(BaseModel):
    code: Quote = Field(pattern=r"^\d{3}$")
    price: Decimal
    size: Annotated[str, grammars.regex("[SML]")]


def lookup(city: str):
    """Finds a city."""


@pytest.mark.parametrize(
    "kind",
    [
        Part,
        Colour,
        bool,
        grammars.json_schema(Invoice, whitespace="compact", key_order="any"),
        grammars.regex("[a-z]+"),
        grammars.lark('start: "a"+', max_ignored=3),
        grammars.gbnf('root ::= "a" | "b"'),
        grammars.reasoning(list[int], max_tokens=9),
        grammars.tools([lookup], parallel=False, answer=int),
    ],
)
def test_a_stored_type_allows_the_same_texts(kind):
    grammar = grammar_for(kind)
    assert restore_type(store_type(grammar)).has_same_texts(grammar)


def test_a_type_that_only_code_can_build_has_to_be_given(bytewise, tmp_path):
    kind, model = grammars.regex("a+") + "!", blank(bytewise)
    Task(model, kind).save(tmp_path / "t.task")
    with pytest.raises(OptionError, match="output_type="):
        Task.load(tmp_path / "t.task", model=model)
    assert Task.load(tmp_path / "t.task", model=model, output_type=kind).grammar == kind


def test_an_option_that_is_code_is_refused(bytewise, tmp_path):
    with pytest.raises(OptionError, match="stop_when"):
        Task(blank(bytewise), stop_when=len).save(tmp_path / "t.task")
