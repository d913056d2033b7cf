import stat

import pytest

from tests.support.file_fixtures import invoke_cli
from tests.support.stepped_service import get_baskets, open_service, read_state_files


@pytest.fixture
def backup_file(state_directory, tmp_path):
    file = tmp_path / "shop.backup"
    assert "999 baskets" in invoke_cli("backup", file, "--state", state_directory).stderr
    return file


def test_backup_is_one_private_file_without_deleted_baskets(backup_file, tmp_path):
    assert {file.name for file in tmp_path.iterdir()} == {"state", "shop.backup"}
    assert stat.S_IMODE(backup_file.stat().st_mode) == 0o600
    assert b"o-1" in backup_file.read_bytes()
    assert b"o-0" not in backup_file.read_bytes()


def test_restore_keeps_baskets_and_starts_new_generation(state_directory, backup_file, tmp_path):
    with open_service(state_directory) as service:
        expected_baskets, generation = get_baskets(service), service.committed_view.generation
    invoke_cli("restore", backup_file, "--state", tmp_path / "restored")
    with open_service(tmp_path / "restored") as service:
        assert get_baskets(service) == expected_baskets
        assert service.committed_view.generation != generation
        assert service.committed_view.seq == 1
        assert len(service.committed_view.result.get_published_rules()) == 2


@pytest.mark.parametrize("command", ["backup", "restore"])
def test_command_without_force_overwrites_nothing(state_directory, backup_file, command):
    original_content = backup_file.read_bytes(), read_state_files(state_directory)
    result = invoke_cli(command, backup_file, "--state", state_directory, exit_code=1)
    assert "--force" in result.stderr
    assert (backup_file.read_bytes(), read_state_files(state_directory)) == original_content
    invoke_cli(command, backup_file, "--state", state_directory, "--force")


def test_restore_replaces_corrupt_database_and_wal(state_directory, backup_file):
    for name in "state.db", "state.db-wal":
        (state_directory / name).write_bytes(b"invalid" * 1000)
    invoke_cli("restore", backup_file, "--state", state_directory, "--force")
    with open_service(state_directory) as service:
        assert len(get_baskets(service)) == 999


def test_restore_of_corrupt_backup_modifies_no_file(state_directory, backup_file):
    backup_file.write_bytes(backup_file.read_bytes().replace(b"o-500", b"o-50X"))
    original_content = read_state_files(state_directory)
    result = invoke_cli("restore", backup_file, "--state", state_directory, "--force", exit_code=1)
    assert f"{backup_file} is corrupt" in result.stderr
    assert read_state_files(state_directory) == original_content


def test_backup_of_corrupt_state_keeps_existing_backup(state_directory, backup_file):
    file, original_content = state_directory / "state.db", backup_file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"o-500", b"o-50X"))
    result = invoke_cli("backup", backup_file, "--state", state_directory, "--force", exit_code=1)
    assert f"{file} is corrupt" in result.stderr
    assert backup_file.read_bytes() == original_content


def test_restore_while_service_runs_is_rejected(state_directory, backup_file):
    with open_service(state_directory):
        result = invoke_cli(
            "restore", backup_file, "--state", state_directory, "--force", exit_code=1
        )
        assert "stop it first" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["copy"], "--state DIR"),
        (["copy", "--state", "typo"], "no state in typo"),
        (["nowhere/copy", "--state", "state"], "cannot use nowhere"),
        (["state/state.db", "--state", "state", "--force"], "outside the state directory"),
    ],
)
def test_backup_with_invalid_arguments_reports_cause(
    state_directory, monkeypatch, arguments, expected_message
):
    monkeypatch.chdir(state_directory.parent)
    result = invoke_cli("backup", *arguments, exit_code=1)
    assert expected_message in result.stderr


def test_restore_of_non_backup_file_reports_cause(tmp_path):
    (tmp_path / "orders.csv").write_text("order,sku\n" * 100)
    stderr = invoke_cli(
        "restore", tmp_path / "orders.csv", "--state", tmp_path / "new", exit_code=1
    ).stderr
    assert "was not made by `streamer backup`" in stderr
