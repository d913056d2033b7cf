"""`feed`, `watch`, `status` and `verify` against a real service over HTTP."""

import json
import signal
import subprocess
import sys

import msgspec
import pytest

from streamer.cli.verification import find_discrepancies
from streamer.model.verification_snapshot import VerificationSnapshot
from streamer.settings.client_settings import resolve_http_target, resolve_target
from tests.support.commands import BASKETS, start_command
from tests.support.processes import ServiceProcess, find_free_port, run_streamer, wait_until


def test_status_and_verify_after_feed_report_the_window(service):
    url_flags = ("--url", service.url)
    for _ in range(2):  # Feeding the same file again replaces its baskets.
        assert "Sent 5 events" in run_streamer("feed", "-", *url_flags, input=BASKETS).stdout
    status = run_streamer("status", *url_flags).stdout
    assert "baskets    5\n" in status
    assert "rules      4\n" in status
    assert json.loads(run_streamer("status", *url_flags, "--format", "json").stdout)["baskets"] == 5
    result = run_streamer("verify", *url_flags)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "All 4 rules match a full re-mine (min_count 2).\n"

    snapshot = VerificationSnapshot.decode(service.http.get("/v1/verify").content)
    first_rule, *other_rules = snapshot.rules
    replace = msgspec.structs.replace
    for corruption, expected_prefix in [
        ({"rules": other_rules}, f"missing rule: {first_rule}"),
        ({"rules": [replace(first_rule, count=9), *other_rules]}, "wrong counts"),
        ({"rules": [replace(first_rule, id="x"), *snapshot.rules]}, "unexpected rule"),
        ({"published": [rule.id for rule in other_rules]}, "rule not published"),
        ({"published": [*snapshot.published, "x"]}, "removal not published"),
        ({"min_count": 1}, "min_count is 1, expected 2"),
    ]:
        (discrepancy,) = find_discrepancies(replace(snapshot, **corruption))
        assert discrepancy.startswith(expected_prefix)


def test_feed_into_time_window_prints_summary_and_advice(tmp_path):
    orders = "order,sku,day\n1,tea,2020-01-01\n2,tea,2021-01-01\n"
    with ServiceProcess(tmp_path / "state", "--window", "30d") as service:
        feed = ("feed", "-", "--url", service.url, "--basket", "order", "--item", "sku")
        stderr_with_times = run_streamer(*feed, "--time", "day", input=orders).stderr
        stderr_without_times = run_streamer(*feed, input=orders).stderr
        advice = service.get_status()["advice"]
    assert "has 1 basket and 0 rules, at min_count 5" in stderr_with_times
    assert "--time" not in stderr_with_times
    assert "has 2 baskets" in stderr_without_times
    assert "--time" in stderr_without_times
    assert advice in stderr_without_times


def test_main_with_misspelled_command_suggests_correction():
    assert "Did you mean 'mine'?" in run_streamer("mien").stderr


def test_feed_after_service_crash_resumes_without_duplicates(service, tmp_path):
    file = tmp_path / "baskets.txt"
    file.write_text(BASKETS * 200)
    with start_command("feed", file, "--url", service.url, "--batch-size", 4) as feed:
        wait_until(lambda: service.get_status()["baskets"])
        feed.send_signal(signal.SIGSTOP)
        assert service.get_status()["baskets"] < 1000
        service.kill()
        feed.send_signal(signal.SIGCONT)
        service.start()
        stdout, stderr = feed.communicate(timeout=120)
    assert "retrying" in stderr
    assert "Sent 1,000 events" in stdout
    status = service.get_status()
    assert status["baskets"] == 1000
    assert status["seq"] == 250


def test_watch_with_item_filter_prints_escaped_rule_changes(service):
    control_item = "\x1b[2Jjam\x9b"
    baskets = [["tea", control_item]] * 2 + [["gin", "lime"]] * 2
    options = ("watch", "--url", service.url, "--item", "tea")
    with start_command(*options) as table, start_command(*options, "--format", "jsonl") as jsonl:
        assert "snapshot of 0 rules" in table.stdout.readline()
        assert json.loads(jsonl.stdout.readline())["rules"] == []
        service.post_events([{"id": index, "items": items} for index, items in enumerate(baskets)])
        service.post_events([{"op": "delete", "id": 0}])
        lines = [table.stdout.readline() for _ in range(6)]
        json_lines = [jsonl.stdout.readline() for _ in range(2)]
        added, removed = (json.loads(line) for line in json_lines)
        table.send_signal(signal.SIGINT)
        assert table.wait(30) == 0
    assert [line[0] for line in lines if "tea" in line and r"\x1b[2Jjam" in line] == [*"++--"]
    assert {rule["id"] for rule in added["added"]} == set(removed["removed"])
    assert len(removed["removed"]) == 2
    assert all(line.rstrip("\n").isprintable() for line in json_lines)


def test_client_commands_over_tls_require_ca_and_token(tmp_path):
    pem = tmp_path / "both.pem"
    openssl_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost "
        "-addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        [*openssl_command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True
    )
    service = ServiceProcess(tmp_path / "state")
    config = tmp_path / "service.toml"
    config.write_text(
        f'listen = "127.0.0.1:{service.port}"\ntoken = "full-secret"\n'
        f'read_token = "read-secret"\ntls_cert = "{pem}"\n'
    )
    url_flags = ("--url", f"https://127.0.0.1:{service.port}")
    trusted_flags = (*url_flags, "--tls-ca", pem)
    try:
        service.start("--config", config, wait=False)
        wait_until(lambda: "ready at" in service.read_log(), 300)
        result = run_streamer("feed", "-", "--config", config, "--tls-ca", pem, input=BASKETS)
        assert result.returncode == 0, result.stderr
        with start_command("watch", *trusted_flags, "--token", "read-secret") as watch:
            assert "5 baskets" in watch.stdout.readline()
        for arguments, expected_text in [
            (("status", *url_flags), "tls_ca"),
            (("watch", *trusted_flags), "STREAMER_TOKEN"),
            (("status", *trusted_flags, "--token", "wrong-secret"), "401"),
            (("verify", *trusted_flags, "--token", "read-secret"), "403"),
        ]:
            result = run_streamer(*arguments)
            assert result.returncode == 1, result.stderr
            assert expected_text in result.stderr
            assert "secret" not in result.stderr
    finally:
        service.__exit__()


def test_status_of_unreachable_service_prints_error():
    result = run_streamer("status", "--url", f"127.0.0.1:{find_free_port()}")
    assert result.returncode == 1, result.stderr
    assert result.stderr.startswith("Error: cannot reach http://127.0.0.1")


def test_resolve_target_with_service_config_derives_address():
    assert (
        resolve_http_target({"listen": "0.0.0.0:9", "tls_cert": "c"}).url == "https://localhost:9"
    )
    assert resolve_http_target({"listen": "[::1]:9", "read_token": "r"}).token == "r"
    assert resolve_target({"kafka": "k:1"}, {}).kafka == ("k:1",)
    assert resolve_target({"kafka": "k:1", "url": "h:2"}, {"url": "h:2"}).url == "http://h:2"


@pytest.mark.parametrize("command_name", ["status", "feed", "watch"])
def test_client_command_on_import_loads_no_large_dependency(command_name):
    program = f"import sys, streamer.cli.commands.{command_name}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"numba", "polars", "kafka"}.intersection(modules) == set()
