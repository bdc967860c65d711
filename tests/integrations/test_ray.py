import json
import os
import re
import signal
from functools import partial
from pathlib import Path

import pydantic
import pytest

from formcast import OptionError, Task, grammars, integrations, models
from tests.backends.contract import files
from tests.backends.helpers import byte_tokenizer
from tests.remote.fake import Fails
from tests.scripted import scripted
from tests.tasks.helpers import blank, erratic

pytestmark = pytest.mark.extras

WORD = grammars.regex("[a-z]{12}")


class Parcel(pydantic.BaseModel):
    size: int = pydantic.Field(ge=1, le=9, alias="Size")


class Never(pydantic.BaseModel):
    fine: bool

    @pydantic.field_validator("fine")
    @classmethod
    def refuse(cls, value):
        raise ValueError("never good enough")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    return files.write_tiny_gguf(path, files.train_sentencepiece())


def dataset(ray, rows, blocks):
    return ray.data.from_items(rows, override_num_blocks=blocks)


def by_id(result):
    return sorted(result.take_all(), key=lambda row: row["id"])


def load_and_note(path, folder):
    with open(folder / "loads", "a") as loads:
        print(os.getpid(), file=loads)
    return models.llamacpp(path)


def prompt_or_die(folder, row):
    """Kills its own actor, once, in the middle of a block."""
    if row["id"] == 25 and not (folder / "killed").exists():
        (folder / "killed").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGKILL)
    return row["prompt"]


def test_a_real_model_is_loaded_by_name_as_in_the_docs(ray):
    page = (Path(__file__).parents[2] / "docs" / "integrations.md").read_text()
    [block] = [b for b in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "import ray" in b]
    namespace = {}
    exec(block, namespace)
    rows = namespace["labelled"].take_all()
    assert len(rows) == 2
    assert {json.loads(row["output"]) for row in rows} <= {"billing", "shipping", "other"}


def test_seeded_results_do_not_depend_on_the_partitioning(ray, tiny):
    rows = [{"id": index, "prompt": f"Parcel {index % 10}"} for index in range(30)]
    run = partial(integrations.ray.generate, model=tiny, output_type=WORD, seed=3, key="id")
    together = by_id(run(dataset(ray, rows, 1), actors=1))
    apart = by_id(run(dataset(ray, rows[::-1], 7), actors=2, rows_per_call=4))
    assert together == apart
    assert len({row["output"] for row in together}) == 30


def test_killing_an_actor_loses_and_repeats_no_row(ray, tiny, tmp_path):
    rows = [{"id": index, "prompt": f"Parcel {index}"} for index in range(60)]
    run = partial(integrations.ray.generate, output_type=WORD, seed=1, actors=2, rows_per_call=4)
    calm = by_id(run(dataset(ray, rows, 6), tiny))
    load, prompt = partial(load_and_note, tiny, tmp_path), partial(prompt_or_die, tmp_path)
    found = by_id(run(dataset(ray, rows, 6), load, prompt=prompt))

    assert [row["id"] for row in found] == list(range(60))
    assert found == calm
    assert all(WORD.matches(json.loads(row["output"])) for row in found)
    # Each actor loaded the model once: the two of the pool, and the dead one's successor.
    loads = (tmp_path / "loads").read_text().split()
    assert (tmp_path / "killed").read_text() in loads
    assert len(loads) == len(set(loads)) <= 3


def test_a_failed_row_is_a_row_with_an_error(ray, tiny):
    texts = ["A parcel", None, "long " * 1000, "Another", "boom"]
    rows = [{"id": i, "text": text, "tags": {"a": [i]}} for i, text in enumerate(texts)]

    def prompt(row):
        return {}["boom"] if row["text"] == "boom" else row["text"]

    result = integrations.ray.generate(
        dataset(ray, rows, 1),
        tiny,
        Parcel,
        prompt=prompt,
        prefix="p_",
        actors=1,
        max_tokens=60,
        on_limit="close",
    )
    found = by_id(result)
    assert [{name: row[name] for name in rows[0]} for row in found] == rows
    kinds = [row["p_error"] and row["p_error"].split(":")[0] for row in found]
    assert kinds == [None, "OptionError", "ContextLengthError", None, "KeyError"]
    for row in found:
        if row["p_error"] is None:
            assert 1 <= Parcel.model_validate_json(row["p_output"]).size <= 9
        else:
            assert row["p_output"] is row["p_finish_reason"] is None


def test_an_actor_keeps_to_its_share_and_fails_a_row_that_its_budget_cuts(ray):
    def load():
        model = reciter()
        held.append(model)
        return model

    def prompt(row):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
        assert held[0].stats().cache_tokens == reciter().stats().cache_tokens // 2
        return row["prompt"]

    def reciter():
        return scripted(byte_tokenizer(), "a[1]", "b[100, 200, 300]")

    held, rows = [], dataset(ray, [{"id": 0, "prompt": "a"}, {"id": 1, "prompt": "b"}], 1)
    run = partial(integrations.ray.generate, prompt=prompt, actors=1, max_tokens=8)
    short, long = by_id(run(rows, load, list[int]))
    assert (short["output"], short["error"]) == ("[1]", None)
    assert long["output"] is None
    assert long["error"].startswith("BudgetError")


def test_a_rejected_value_is_an_error_and_a_column_may_hold_messages(ray, tiny):
    rows = [{"id": 0, "prompt": [{"role": "user", "content": "Fine?"}]}]
    [row] = by_id(integrations.ray.generate(dataset(ray, rows, 1), tiny, Never, actors=1))
    assert re.match("OutputError.*never good enough", row["error"], re.DOTALL)


def test_a_model_that_cannot_load_ends_the_job(ray, tmp_path):
    rows = dataset(ray, [{"prompt": "a"}], 1)
    with pytest.raises(ray.exceptions.RayError, match="cannot read the model"):
        integrations.ray.generate(rows, tmp_path / "absent.gguf", int, actors=1).take_all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": "text"}, "'text' is no column"),
        ({"key": "id"}, "'id' is no column"),
        ({"prefix": "old_"}, "'old_output' already"),
        ({"actors": 0}, "actors=0"),
        ({"seed": [1]}, "one int"),
        ({"samples": 2}, "repeat the rows"),
        ({"temprature": 0}, "temprature"),
        ({"top_p": 7}, "top_p"),
        ({"model": 7}, "each actor loads its own"),
        ({"dataset": []}, "ray.data.Dataset"),
    ],
)
def test_bad_arguments_are_refused_before_any_actor_starts(ray, arguments, message):
    rows = dataset(ray, [{"prompt": "a", "old_output": 1}], 1)
    with pytest.raises(OptionError, match=message):
        integrations.ray.generate(**{"dataset": rows, "model": "gpt2", **arguments})


def test_a_remote_model_fails_a_bad_row_alone_and_the_whole_run_when_it_is_down(ray, fake):
    rows = dataset(ray, [{"id": n, "prompt": text} for n, text in enumerate(["7", "x"])], 1)
    answered = integrations.ray.generate(rows, "tiny", int, base_url=fake.url, actors=1)
    fake.plays(lambda body: body["messages"][0]["content"][0])
    good, bad = by_id(answered)
    assert (good["output"], bad["error"][:11]) == ("7", "OutputError")
    fake.plays(Fails(401))
    with pytest.raises(Exception, match="needs a key"):
        answered.take_all()


def test_a_task_that_each_actor_would_have_to_learn_again_is_refused(ray, tmp_path):
    examples = [("Pay me", "billing"), ("Late parcel", "shipping")]
    task = Task(erratic(byte_tokenizer()), grammars.choice(["billing", "shipping"]), None, examples)
    task.save(path := tmp_path / "teams.task")
    rows = dataset(ray, [{"text": "Pay"}], 1)
    with pytest.raises(OptionError, match="names no model"):
        integrations.ray.run_task(rows, path)
    other = integrations.ray.run_task(rows, path, model=lambda: blank(byte_tokenizer()), actors=1)
    with pytest.raises(Exception, match="each actor would have to learn again"):
        other.take_all()
