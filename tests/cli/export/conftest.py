import json
from pathlib import Path

import pytest

from formcast import grammars


@pytest.fixture
def export(formcast):
    """Exports a job's lines, which are given without their row and job, and gives the result.

    With `output_type`, the first line carries its schema, as in a job of this release.
    """

    def export(target, lines, *options, tail="", output_type=None):
        first = {}
        if output_type is not None:
            schema = grammars.json_schema(output_type).reader.schema()
            first = {"meta": {"format": 1, "schema": schema, "text": "text"}}
        with Path("out.jsonl").open("w") as file:
            for row, line in enumerate(lines):
                whole = {"row": row, "job": "5d0c9a41b7e2", **line, **({} if row else first)}
                print(json.dumps(whole), file=file)
            file.write(tail)
        return formcast("export", "out.jsonl", target, *options)

    return export
