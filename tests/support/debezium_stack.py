"""PostgreSQL, a broker and Kafka Connect with Debezium, run by scripts/debezium."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.broker import find_free_ports
from tests.support.processes import wait_until

ROOT = Path(__file__).parents[2]
CONFIG_DIRECTORY = ROOT / "config" / "debezium"


class DebeziumStack:
    def __init__(self):
        self.postgres_port, self.connect_port, self.kafka_port, _ = find_free_ports(4)
        self.kafka_address = f"127.0.0.1:{self.kafka_port}"

    def run_sql(self, database, sql):
        """Return the output rows as lists of text. Each statement is its own transaction."""
        url = f"postgresql://postgres@127.0.0.1:{self.postgres_port}/{database}"
        command = ["psql", url, "--no-psqlrc", "--quiet", "--tuples-only", "--no-align"]
        result = subprocess.run(
            [*command, "--set", "ON_ERROR_STOP=1"], input=sql, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return [line.split("|") for line in result.stdout.splitlines()]

    @contextmanager
    def run_connector(self, database, properties):
        """Run the guide's connector, with `properties` replaced, for `database`."""
        config = json.loads((CONFIG_DIRECTORY / "connector.json").read_text())
        names = ("database.dbname", "topic.prefix", "slot.name", "publication.name")
        config |= dict.fromkeys(names, database) | {"database.port": str(self.postgres_port)}
        base_url = f"http://127.0.0.1:{self.connect_port}/connectors"
        with httpx.Client(base_url=base_url, trust_env=False, timeout=120) as connect:
            response = connect.put(f"/{database}/config", json=config | properties)
            assert response.is_success, response.text
            try:
                query = (
                    f"SELECT 1 FROM pg_replication_slots WHERE slot_name = '{database}' AND active"
                )
                wait_until(lambda: self.run_sql(database, query), timeout_seconds=120)
                yield
            finally:
                connect.delete(f"/{database}")


@pytest.fixture(scope="session")
def debezium_stack(tmp_path_factory):
    if missing_tools := [tool for tool in ("java", "mvn", "psql") if not shutil.which(tool)]:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test(f"{', '.join(missing_tools)} not found: install Java 25, Maven and PostgreSQL")
    stack, log_path = DebeziumStack(), tmp_path_factory.mktemp("debezium") / "output.log"
    command = [ROOT / "scripts" / "debezium"]
    for name in ("postgres", "kafka", "connect"):
        command += [f"--{name}-port", str(getattr(stack, f"{name}_port"))]
    with log_path.open("w") as log_file:
        process = subprocess.Popen(command, stdout=log_file, stderr=log_file)

    def is_ready():
        assert process.poll() is None, f"scripts/debezium exited:\n{log_path.read_text()}"
        return "is ready" in log_path.read_text()

    try:
        wait_until(is_ready, timeout_seconds=900)  # The first run downloads the JARs.
        yield stack
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(120)
