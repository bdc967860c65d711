"""Runs the examples of the manual: each page's Python blocks in order, in one namespace.

A comment on the line before a block sets it apart: `<!-- extras -->` if it needs an optional back
end, `<!-- not run: reason -->` if it cannot run in a test.
"""

import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

from tests.conftest import SMOL

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?:^<!-- (?P<mark>[^\n]*) -->\n)?^```(?P<kind>\w*)\n(?P<code>.*?)^```", re.M | re.S
)


def blocks(page, kind, marks=(None,)):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        if block["kind"] == kind and block["mark"] in marks:
            yield text.count("\n", 0, block.start("code")), block["code"]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def pages_with(kind, mark=None):
    return [pytest.param(page, id=page.name) for page in PAGES if any(blocks(page, kind, [mark]))]


def run_python(page, marks, monkeypatch):
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for line, code in blocks(page, "python", marks):
        exec(compile("\n" * line + code, str(page), "exec"), vars(module))


@pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")
@pytest.mark.parametrize("page", pages_with("python"))
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page, [None], monkeypatch)


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")
@pytest.mark.parametrize("page", pages_with("python", "extras"))
def test_the_examples_with_extras_run(page, tmp_path, monkeypatch):
    from tests.backends.contract import files

    (tmp_path / "smollm2.gguf").symlink_to(files.smol_gguf())
    (tmp_path / "gpt2.bin").symlink_to(files.gpt2_ggml())
    monkeypatch.chdir(tmp_path)
    run_python(page, [None, "extras"], monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_the_readme_command_gives_one_of_its_choices():
    (_, code), *_ = (block for block in blocks(PAGES[0], "console") if "--choice" in block[1])
    command = shlex.split(code.replace("\\\n", "").splitlines()[0].removeprefix("$ "))
    done = subprocess.run(
        [sys.executable, "-m", *command, "--model", SMOL],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.strip().strip('"') in command


def test_the_page_of_limits_gives_each_limit():
    from formcast import limits

    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    for name in filter(str.isupper, vars(limits)):
        assert f"| `{name}` | {getattr(limits, name):,} |" in page
