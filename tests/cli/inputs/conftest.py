import pytest

from formcast.cli.inputs.files import open_input
from formcast.cli.inputs.rows import Input, Layout
from formcast.cli.inputs.template import Template


@pytest.fixture
def load(tmp_path):
    """Saves a file and reads it: each row's cells, or its error."""

    def load(name, content, template="{text}", encoding=None, **layout):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_input(path, encoding) as file:
            rows = Input(file, Template(template).columns, Layout(**layout))
            found = list(rows)
        assert rows.count == len(found)
        return [row.error or row.cells for row in found]

    return load
