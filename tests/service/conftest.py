import pytest


@pytest.fixture
def state_directory(tmp_path):
    return tmp_path / "state"
