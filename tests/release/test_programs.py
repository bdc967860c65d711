"""The Python examples in the manual of the last release, which run unchanged but for its breaks.

They are read from the repository's history. A page whose examples are all in today's manual too is
left to `test_docs.py`.
"""

import subprocess
import sys
import types
from pathlib import PurePosixPath

import pytest

from tests.test_docs import BLOCK, PAGES, ROOT

RELEASE = "a0f0106"

pytestmark = pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")

# The upgrade step of each break in CHANGELOG.md that an example meets: its old text, and the new.
UPGRADES = {
    '"In summary, ", max_tokens=8': '"In summary, ", max_tokens=8, on_limit="close"',
}


def git(*arguments):
    command = ["git", "-C", ROOT, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


def examples(text, marks):
    blocks = [it for it in BLOCK.finditer(text) if it["kind"] == "python" and it["mark"] in marks]
    return [block["code"] for block in blocks]


def upgraded(text):
    for old, new in UPGRADES.items():
        text = text.replace(old, new)
    return text


def programs(mark):
    """The released pages that have an example with this mark which today's manual lacks."""
    try:
        names = git("ls-tree", "--name-only", RELEASE, "README.md", "docs/").split()
    except (OSError, subprocess.CalledProcessError):
        return [pytest.param([], marks=pytest.mark.skip(reason=f"{RELEASE} is not in this clone"))]
    today = {code for page in PAGES for code in examples(page.read_text("utf-8"), [mark])}
    pages = {
        name: upgraded(git("show", f"{RELEASE}:{name}")) for name in names if name.endswith(".md")
    }
    return [
        pytest.param(examples(text, [None, mark]), id=PurePosixPath(name).name)
        for name, text in pages.items()
        if not today.issuperset(examples(text, [mark]))
    ]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("program")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return lambda program: exec("\n".join(program), vars(module))


@pytest.mark.parametrize("program", programs(None))
def test_a_released_program_runs(program, run):
    run(program)


@pytest.mark.extras
@pytest.mark.parametrize("program", programs("extras"))
def test_a_released_program_with_extras_runs(program, run, tmp_path):
    from tests.backends.contract import files

    (tmp_path / "smollm2.gguf").symlink_to(files.smol_gguf())
    (tmp_path / "gpt2.bin").symlink_to(files.gpt2_ggml())
    run(program)
