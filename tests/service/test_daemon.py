"""Runs `streamer run` as a subprocess, with real signals, files and sockets."""

import json
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tests.support.processes import ServiceProcess, run_streamer, wait_until
from tests.support.stepped_service import make_orders


def get_rules(service):
    return service.http.get("/v1/rules").raise_for_status().json()


def test_sigkill_under_load_loses_no_acknowledged_event_and_repeats_no_seq(state_directory):
    seqs_by_client, stop_event = {name: [] for name in "abc"}, threading.Event()

    def run_client(name):
        """Post one new basket per request, and retry each until it is acknowledged."""
        while not stop_event.is_set():
            key = f"{name}-{len(seqs_by_client[name])}"
            with suppress(httpx.TransportError, httpx.HTTPStatusError):
                events, headers = [{"id": key, "items": ["p", "q"]}], {"Idempotency-Key": key}
                response = service.http.post("/v1/events", json=events, headers=headers)
                seqs_by_client[name].append(response.raise_for_status().json()["seq"])
                continue
            stop_event.wait(0.05)

    def wait_for_receipts():
        target_counts = {
            name: len(client_seqs) + 20 for name, client_seqs in seqs_by_client.items()
        }
        wait_until(
            lambda: all(len(seqs_by_client[name]) > target_counts[name] for name in seqs_by_client)
        )

    with ServiceProcess(state_directory) as service, ThreadPoolExecutor() as pool:
        generation = service.get_status()["generation"]
        clients = pool.map(run_client, seqs_by_client)
        try:
            for _ in range(3):
                wait_for_receipts()
                service.kill()
                service.start()
            wait_for_receipts()
        finally:
            stop_event.set()
        list(clients)
        status = service.get_status()
    assert (status["generation"], status["baskets"]) == (
        generation,
        sum(map(len, seqs_by_client.values())),
    )
    assert set().union(*seqs_by_client.values()) == set(range(1, status["seq"] + 1))
    assert all(client_seqs == sorted(set(client_seqs)) for client_seqs in seqs_by_client.values())


def test_service_on_full_disk_rejects_events_serves_queries_and_recovers(state_directory):
    def set_file_size_limit(size_bytes):
        resource.prlimit(
            service.process.pid, resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY)
        )

    with ServiceProcess(state_directory) as service:
        service.post_events(make_orders(10))
        expected_rules = get_rules(service)
        set_file_size_limit(150_000)
        response = service.http.post("/v1/events", json=make_orders(10_000, ["r", "s"], start=10))
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert service.http.get("/readyz").status_code == 503
        assert service.http.get("/healthz").status_code == 200
        assert "cannot be stored" in service.get_status()["problem"]
        assert get_rules(service) == expected_rules

        set_file_size_limit(resource.RLIM_INFINITY)
        wait_until(lambda: service.get_status()["ready"])
        assert get_rules(service) == expected_rules
        assert service.post_events(make_orders(1, start=10)) == {
            "accepted": 1,
            "seq": 2,
            "expired": 0,
        }
        assert service.get_status()["baskets"] == 11
        assert "streamer_write_failures_total 1.0" in service.http.get("/metrics").text


def test_sighup_reloads_thresholds_and_ignores_invalid_config(state_directory, tmp_path):
    def reload_config(text, expected_log_text):
        config_file.write_text(text)
        service.send_signal(signal.SIGHUP)
        wait_until(lambda: expected_log_text in service.read_log())

    config_file = tmp_path / "streamer.toml"
    config_file.write_text("min_count = 4\nwindow = 100")
    with ServiceProcess(state_directory, "--config", config_file) as service:
        service.post_events(make_orders(3))
        resume_headers = {"Last-Event-ID": f"{service.get_status()['generation']}:1"}
        assert get_rules(service)["total"] == 0

        reload_config("min_count = 3\nwindow = 100\nconsequents = ['q']", "min_count from 4 to 3")
        with service.http.stream("GET", "/v1/updates", headers=resume_headers) as stream:
            data = next(line for line in stream.iter_lines() if line.startswith("data:"))
        update = json.loads(data.removeprefix("data:"))
        assert (update["seq"], [rule["consequent"] for rule in update["added"]]) == (2, [["q"]])

        reload_config("min_cuont = 1", "did you mean min_count")
        reload_config("min_count = 3\nwindow = 1\nconsequents = ['q']", "window requires a restart")
        status = service.get_status()
        assert (status["seq"], status["baskets"], status["rules"]) == (2, 3, 1)

        service.post_events(make_orders(1, ["not:x"], start=3))
        reload_config(
            "min_count = 3\nwindow = 100\nabsent = ['x']", "absent reserves the name 'not:x'"
        )
        assert service.get_status()["settings"] == status["settings"]
        assert service.post_events(make_orders(1, start=4))["accepted"] == 1


def test_service_lifecycle_with_backup_and_restore_preserves_baskets(state_directory, tmp_path):
    """A second instance, a live backup, a clean stop, an incompatible setting and a restore."""
    backup_file = tmp_path / "backup"
    with ServiceProcess(state_directory, "--window", "30d", "--log-format", "json") as service:
        service.post_events(make_orders(40))
        second_instance = run_streamer("run", "--state", state_directory, "--listen", "127.0.0.1:0")
        assert second_instance.returncode == 1, second_instance.stderr
        assert "another streamer" in second_instance.stderr
        result = run_streamer("backup", backup_file, "--state", state_directory)
        assert result.returncode == 0, result.stderr
        service.post_events([*make_orders(10, start=40), {"op": "delete", "id": "o-17"}])
        generation = service.get_status()["generation"]

        assert service.stop() == 0
        assert {file.name for file in state_directory.iterdir()} == {"state.db", "state.db-seq"}
        assert b"o-17" not in (state_directory / "state.db").read_bytes()
        lines = [json.loads(line) for line in service.read_log().splitlines()]
        assert lines[-1]["message"].startswith("stopped with 49 baskets")

        assert service.start("--window", "30", wait=False).wait() == 1
        assert "would drop 19 of the 49 stored baskets" in service.read_log()
        assert "Traceback" not in service.read_log()

        result = run_streamer("restore", backup_file, "--state", state_directory, "--force")
        assert result.returncode == 0, result.stderr
        status = service.start("--window", "30", "--confirm-change").get_status()
        assert (status["baskets"], status["rules"]) == (30, 2)
        assert status["generation"] != generation


def test_run_with_invalid_setting_fails_before_creating_state(state_directory):
    result = run_streamer("run", "--state", state_directory, "--min-support", "25")
    assert result.returncode == 1, result.stderr
    assert "min_count" in result.stderr
    assert not state_directory.exists()
    assert "--state DIR" in run_streamer("run").stderr
