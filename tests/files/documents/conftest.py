import pytest

import formcast


@pytest.fixture
def read(tmp_path):
    """Saves a document, and gives its text."""

    def read(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return formcast.read_document(path, **options)

    return read
