"""`formcast fit`, `formcast evaluate` and `formcast run --task`."""

import shutil
from pathlib import Path

import pytest

from formcast import Task, grammars, models
from formcast.cli import settings
from formcast.cli.tasks.served import TaskFiles
from formcast.tasks import Report, training
from tests.server.serving import save_tiny_model

TEAMS = ["--choice", "billing", "--choice", "shipping"]
TICKETS = [(f"Refund my payment {n}", "billing") for n in range(5)]
TICKETS += [(f"Where is parcel {n}?", "shipping") for n in range(5)]
FIT = ["fit", *TEAMS, "--examples", "tickets.csv", "--output", "teams.task"]


def write(name, pairs):
    Path(name).write_text("text,answer\n" + "".join(f"{text},{team}\n" for text, team in pairs))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    save_tiny_model(folder := tmp_path_factory.mktemp("tiny"))
    return folder


@pytest.fixture(scope="module")
def saved(tiny):
    task = Task(models.transformers(tiny), grammars.choice(["billing", "shipping"]), None, TICKETS)
    task.save(tiny / "teams.task")
    return tiny / "teams.task"


@pytest.fixture
def task(formcast, saved):
    """The option for a task file in the working folder."""
    shutil.copy(saved, "teams.task")
    write("tickets.csv", TICKETS)
    return ["--task", "teams.task"]


def test_fit_saves_a_task_that_runs_with_no_other_option(formcast, tiny, monkeypatch):
    write("tickets.csv", TICKETS)
    Path("tickets.csv").chmod(0o600)
    result = formcast(*FIT, "--model", tiny)
    assert result.status == 0
    assert result.out.startswith("Cross-validated on 10 examples")
    assert "could be accepted unread" in result.out
    assert Path("teams.task").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in Path().iterdir()) == ["teams.task", "tickets.csv"]

    monkeypatch.setattr(training, "learn", None)
    lines = formcast("run", "--task", "teams.task", "--input", "tickets.csv").lines
    assert [line["output"] for line in lines] == [team for _, team in TICKETS]
    assert lines[0]["meta"]["schema"]["enum"] == ["billing", "shipping"]


def test_a_task_file_is_as_private_as_the_documents_that_its_examples_name(formcast, tiny):
    Path("letter.txt").write_text("Refund my payment")
    Path("letter.txt").chmod(0o600)
    Path("tickets.csv").write_text("file,answer\nletter.txt,billing\n")
    Path("tickets.csv").chmod(0o644)
    assert formcast(*FIT, "--model", tiny).status == 0
    assert Path("teams.task").stat().st_mode & 0o777 == 0o600


def test_fit_does_not_report_on_what_it_learned_from(formcast, tiny):
    words = ["apple", "zebra", "quick", "month", "fjord", "glyph"]
    write("tickets.csv", zip(words, 3 * TEAMS[1::2], strict=True))
    [figures] = formcast(*FIT, "--model", tiny, "--json").lines
    report = Task.load("teams.task").evaluate()
    assert (figures["method"], figures["texts"]) == ("cross-validated", 6)
    assert figures["f1"] < 1  # These labels can only be learned by heart.
    assert (figures["f1"], figures["fields"][""]["recall"]) == (report.f1, report.recall)


@pytest.mark.parametrize("output", ["tickets.csv", "notes.task", ".", "no/teams.task"])
def test_fit_refuses_a_bad_output_before_it_loads_a_model(formcast, monkeypatch, output):
    monkeypatch.setattr(settings, "load", None)
    write("tickets.csv", TICKETS)
    Path("notes.task").write_text("Buy milk")
    result = formcast(*FIT, "--output", output)
    assert (result.status, output in result.err) == (1, True)
    assert Path("notes.task").read_text() == "Buy milk"


def test_a_later_file_of_examples_corrects_an_earlier_one(formcast, tiny):
    write("tickets.csv", TICKETS[:1])
    write("more.csv", [(TICKETS[0][0], "shipping")])
    result = formcast(*FIT, "--examples", "more.csv", "--model", tiny)
    assert (result.status, "no figures" in result.err) == (0, True)
    assert Task.load("teams.task")(TICKETS[0][0]) == "shipping"


def test_evaluate_leaves_out_the_texts_that_the_task_learned_from(formcast, task):
    new = [("Refund my payment 7", "billing"), ("Where is parcel 8?", "billing")]
    write("test.csv", [("REFUND  my payment 1", "billing"), *TICKETS[5:], *new])
    result = formcast("evaluate", *task, "--examples", "test.csv", "--json", "--precision", "0.5")
    [figures] = result.lines
    assert "left out 6 examples" in result.err
    assert (figures["method"], figures["texts"], figures["whole"]) == ("held out", 2, 0.5)
    assert figures["threshold"]["accepted"] == 1
    confusion = {"field": "", "expected": '"billing"', "given": '"shipping"', "count": 1}
    assert figures["confusions"] == [confusion]


@pytest.mark.parametrize("examples", [[], ["--examples", "tickets.csv"]])
def test_evaluate_cross_validates_where_no_text_is_new(formcast, task, examples):
    assert formcast("evaluate", *task, *examples).out.startswith("Cross-validated on 10 examples")


def test_evaluate_with_a_type_learns_nothing(formcast, tiny):
    write("tickets.csv", TICKETS)
    given = [*TEAMS, "--model", tiny]
    lines = formcast("run", *given, "--input", "tickets.csv", "--text", "text").lines
    right = sum(line["output"] == line["input"]["answer"] for line in lines)
    [figures] = formcast("evaluate", *given, "--examples", "tickets.csv", "--json").lines
    assert figures["whole"] == right / 10


def test_no_job_resumes_under_another_task(formcast, task, tiny):
    job = ["run", *task, "--input", "tickets.csv", "--output", "out.jsonl"]
    formcast(*job)
    before = Path("out.jsonl").read_bytes()
    Path("teams.task").rename("moved.task")
    assert "(0 in this run" in formcast(*job, "--task", "moved.task").err
    formcast(*FIT, "--model", tiny, "--instructions", "Route it.")
    assert (formcast(*job).status, Path("out.jsonl").read_bytes()) == (1, before)


def test_a_task_that_is_fitted_anew_while_its_model_loads_is_not_run(
    formcast, task, tiny, monkeypatch
):
    def load(_):
        Task(model := models.transformers(tiny), grammars.choice(TEAMS[1::2])).save("teams.task")
        return model

    monkeypatch.setattr(settings, "load", load)
    result = formcast("run", *task, "--input", "tickets.csv")
    assert (result.out, "changed while it was being loaded" in result.err) == ("", True)


def test_the_threshold_that_is_shown_accepts_the_least_sure_text_that_it_counts(
    formcast, task, monkeypatch
):
    monkeypatch.setattr(Report, "threshold", lambda *_: (0.8769, 0.5))
    assert "50% of texts could be accepted unread: those with a confidence of 0.876 or more" in (
        formcast("evaluate", *task).out
    )


def test_a_tasks_own_budget_holds_unless_the_command_gives_another(formcast, tiny):
    word = grammars.regex("[a-z]{1,40}!")
    Task(models.transformers(tiny), word, max_tokens=3, on_limit="close").save("word.task")
    Path("a.txt").write_text("Hello")
    run = ["run", "--task", "word.task", "--text-file", "a.txt"]
    [short], [long] = formcast(*run).lines, formcast(*run, "--max-tokens", "9").lines
    assert len(short) <= 3 < len(long)


def test_a_task_whose_model_has_moved_is_given_its_new_place(formcast, tiny):
    shutil.copytree(tiny, "here")
    write("tickets.csv", TICKETS)
    formcast(*FIT, "--model", "here")
    Path("here").rename("there")
    job = ["run", "--task", "teams.task", "--input", "tickets.csv"]
    assert "give its path with --model" in formcast(*job).err
    result = formcast(*job, "--model", "there")
    assert (result.status, "learns again" in result.err) == (0, False)


def test_served_tasks_have_their_own_models_and_share_them_where_they_can(formcast, task, tiny):
    shutil.copy("teams.task", "twin.task")
    shutil.copytree(tiny, "other")
    Task(models.transformers("other"), bool).save("other.task")
    paths = [Path(f"{name}.task") for name in ("teams", "twin", "other")]
    own, served = TaskFiles(paths, settings.RunSettings(None)).load()
    assert [it.task.model is own for it in served.values()] == [True, True, False]
    files = TaskFiles(paths, settings.RunSettings("other"))
    own, served = files.load()
    assert {it.task.model for it in served.values()} == {own}
    assert files.model_name(None) == "other-model"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--input", "tickets.csv", "--examples", "tickets.csv"], "leave out --examples"),
        (["run", "Hello"], "--task needs"),
        (["run", "--input", "tickets.csv", "--task", "tickets.csv"], "is not a task file"),
        (["evaluate", "--precision", "95"], "give a number above 0, up to 1"),
        (["serve", "--task", "teams.task"], "both be served as 'teams'"),
    ],
)
def test_options_that_cannot_work_are_told_at_once(formcast, task, monkeypatch, arguments, message):
    monkeypatch.setattr(settings, "load", None)
    result = formcast(arguments[0], *task, *arguments[1:])
    assert (result.status, message in result.err) == (1, True)
