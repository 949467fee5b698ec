import pytest

from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.study.options import IngestOptions


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", /, **options):
        if isinstance(content, str | bytes):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
            content = tmp_path / name
        return read_series(IngestOptions.read({"series": content, **options}))

    return read
