import pytest

from tests import chain


@pytest.fixture
def path(tmp_path):
    return chain.spline_problem(tmp_path / "problem")


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"
