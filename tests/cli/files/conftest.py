"""A fixture that reads given content as an input file."""

import pytest

from covey_service.cli.files import read
from covey_service.cli.read_options import ReadOptions


@pytest.fixture
def read_content(tmp_path):
    """Writes text or bytes to a file, and reads it with the `ReadOptions` in `options`."""

    def read_content(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(str(tmp_path / name), ReadOptions(**options))

    return read_content
