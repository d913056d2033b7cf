"""The Kafka clients load without the engine."""

import subprocess
import sys


def test_kafka_clients_on_import_do_not_load_numba():
    modules = "streamer.client.kafka_event_producer, streamer.client.kafka_update_consumer"
    program = f"import sys, {modules}; print(*sys.modules)"
    assert "numba" not in subprocess.check_output([sys.executable, "-c", program], text=True)
