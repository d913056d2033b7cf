import pytest

from streamer import InvalidSetting
from streamer.settings.loader import load_setting_values
from streamer.settings.mining_settings import IncrementalSettings
from streamer.settings.registry import SETTING_NAMES


def test_load_setting_values_precedence_is_flag_environment_file(tmp_path, monkeypatch):
    path = tmp_path / "streamer.toml"
    path.write_text("min_count = 1\nmax_length = 1\nmax_rules = 1\n")
    monkeypatch.setenv("STREAMER_MIN_COUNT", "2")
    monkeypatch.setenv("STREAMER_MAX_LENGTH", "2")
    settings = IncrementalSettings(
        **load_setting_values({"min_count": "3", "max_rules": None}, path, SETTING_NAMES)
    )
    assert (settings.min_count, settings.max_length, settings.max_rules) == (3, 2, 1)


def test_load_setting_values_rejects_misspelled_variable_and_ignores_kubernetes(monkeypatch):
    for name in ("PORT", "SERVICE_HOST", "SERVICE_PORT", "PORT_8765_TCP", "KAFKA_PORT", "CONFIG"):
        monkeypatch.setenv(f"STREAMER_{name}", "1")
    assert load_setting_values({}, None, SETTING_NAMES) == {}
    monkeypatch.setenv("STREAMER_MIN_SUPORT", "0.1")
    with pytest.raises(InvalidSetting, match="did you mean STREAMER_MIN_SUPPORT"):
        load_setting_values({}, None, SETTING_NAMES)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("min_confidence", 80),
        ("min_confidence", "1e9_999_999"),
        ("min_count", 2.5),
        ("min_count", True),
        ("window", "30 parsecs"),
        ("window", 0),
        ("strategy", "fastest"),
        ("absent", ["\ud800"]),
        ("max_name_bytes", 10**30),
    ],
)
def test_invalid_setting_error_has_name_value_and_allowed_values(name, value):
    with pytest.raises(InvalidSetting) as error:
        IncrementalSettings(**{name: value})
    assert str(error.value).startswith(f"{name} cannot be {value!r}: it must be ")
