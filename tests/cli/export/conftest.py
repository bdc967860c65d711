import json
from pathlib import Path

import pytest


@pytest.fixture
def export(formcast):
    """Exports a job's lines, which are given without their row and job, and gives the result."""

    def export(target, lines, tail=""):
        with Path("out.jsonl").open("w") as file:
            for row, line in enumerate(lines):
                print(json.dumps({"row": row, "job": "5d0c9a41b7e2", **line}), file=file)
            file.write(tail)
        return formcast("export", "out.jsonl", target)

    return export
