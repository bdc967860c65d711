import pytest

from formcast.cli.jobs.template import PromptTemplate
from formcast.files.input_file import open_input
from formcast.files.tables.row import TableOptions
from formcast.files.tables.table import Table


@pytest.fixture
def load(tmp_path):
    """Saves a file and reads it: each row's cells, or its error."""

    def load(name, content, template="{text}", encoding=None, **layout):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_input(path, encoding) as file:
            rows = Table(file, PromptTemplate(template).columns, TableOptions(**layout))
            found = list(rows)
        assert rows.count == len(found)
        return [row.fault(rows.columns) or row.cells for row in found]

    return load


@pytest.fixture
def remarks(caplog):
    """Gives what the readers have logged since it was last called."""

    def taken():
        text = "\n".join(caplog.messages)
        caplog.clear()
        return text

    return taken
