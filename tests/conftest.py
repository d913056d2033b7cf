from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support.crash_simulation", "tests.support.rule_replica")
pytest_plugins = ["tests.support.kafka_fixtures", "tests.support.debezium_stack"]

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def get_data_path():
    """Return a function that gives a public data set's path, or skips the test if it is missing."""

    def find_data_file(name):
        if not (DATA_DIRECTORY / name).exists():
            pytest.skip(f"the public data set {name} is not in {DATA_DIRECTORY}")
        return DATA_DIRECTORY / name

    return find_data_file


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests that share servers on one xdist worker, and the others by file."""
    for item in items:
        needs_broker = "broker" in item.fixturenames or item.path.match("service/kafka/*")
        group = "debezium" if "debezium_stack" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group("kafka" if needs_broker else group))
