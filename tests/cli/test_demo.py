import subprocess

import pytest

from streamer import StreamerError
from streamer.cli.demo import service_process
from tests.support.commands import start_command
from tests.support.processes import run_streamer


def test_demo_until_terminated_prints_rule_changes_and_deletes_state(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("STREAMER_STATE", str(tmp_path / "user-state"))
    with start_command("demo", "--listen", "127.0.0.1:0") as demo:
        try:
            output = ""
            while "removed" not in output or "charcoal → burgers added" not in output:
                output += (line := demo.stdout.readline())
                assert line, demo.stderr.read()
            command = output[output.index("for n in") : output.index("; done") + 6]
            subprocess.run(["sh", "-c", command], check=True, capture_output=True)
            while "tea → jam added" not in (line := demo.stdout.readline()):
                assert line, demo.stderr.read()
                assert "Christmas" not in line  # The ninth season acts as a timeout.
        finally:
            demo.terminate()
            exit_code = demo.wait(30)
    assert "The dashboard is at http://127.0.0.1:" in output
    assert exit_code == 0
    assert list(tmp_path.iterdir()) == []


def test_demo_on_port_of_another_service_fails_without_sending(service):
    result = run_streamer("demo", "--listen", f"127.0.0.1:{service.port}", "--duration", "1s")
    assert result.returncode == 1
    assert "cannot listen" in result.stderr
    assert service.get_status()["events"] == 0


def test_run_temporary_service_after_losing_port_race_raises(service, monkeypatch, capsys):
    monkeypatch.setattr(service_process, "_resolve_address", lambda listen: listen)
    with (
        pytest.raises(StreamerError, match="exited with code 1"),
        service_process.run_temporary_service({}, f"127.0.0.1:{service.port}"),
    ):
        pass
    assert "cannot listen" in capsys.readouterr().err
