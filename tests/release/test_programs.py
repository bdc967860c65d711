"""Programs written for release 64e9aad, which every later release runs unchanged.

Each file in `programs` holds the Python examples of one page of that release's manual, in order.
They are data: nothing formats or updates them.
"""

import sys
import types
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py.txt"))

pytestmark = pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")


def programs(*, extras):
    chosen = [path for path in PROGRAMS if ("_extras" in path.name) == extras]
    return [pytest.param(path, id=path.name.removesuffix(".py.txt")) for path in chosen]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("program")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return lambda path: exec(compile(path.read_text("utf-8"), str(path), "exec"), vars(module))


@pytest.mark.parametrize("program", programs(extras=False))
def test_a_released_program_runs(program, run):
    run(program)


@pytest.mark.extras
@pytest.mark.parametrize("program", programs(extras=True))
def test_a_released_program_with_extras_runs(program, run, tmp_path):
    from tests.backends.contract import files

    (tmp_path / "smollm2.gguf").symlink_to(files.smol_gguf())
    (tmp_path / "gpt2.bin").symlink_to(files.gpt2_ggml())
    run(program)
