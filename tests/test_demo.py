import re
import runpy
from pathlib import Path

from formcast import models

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_demo_reads_unseen_pdfs(smol, monkeypatch, capsys):
    monkeypatch.setattr(models, "transformers", lambda name: smol)
    monkeypatch.setattr("sys.argv", ["invoice.py"])
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / "invoice.py"), run_name="__main__")
    printed = capsys.readouterr().out
    _, _, f1 = re.findall(r"([\d.]+)%", re.search(r"^all .*", printed, re.M)[0])
    assert float(f1) >= 85
    assert re.search(r"^/issued +'2024-\d\d-\d\d' +\d+% sure  from '", printed, re.M)
