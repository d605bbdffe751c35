import pytest

from semiquant_ext.runs.folder import RunFolder


@pytest.fixture
def folder(tmp_path):
    with RunFolder.claim(tmp_path / "run", {"seed": 0}) as folder:
        yield folder


@pytest.fixture
def store(folder):
    return folder.store("starts")
