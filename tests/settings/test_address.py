import pytest

from streamer import InvalidSetting
from streamer.settings.address import split_address
from streamer.settings.http_settings import HttpSettings
from streamer.settings.kafka_settings import ClusterSettings


@pytest.mark.parametrize(
    ("address", "expected"),
    [("localhost:1", ("localhost", 1)), ("[::1]:65535", ("::1", 65535))],
)
def test_valid_address_is_accepted_for_listen_and_kafka(address, expected):
    assert split_address(address) == expected
    assert HttpSettings(listen=address).listen == address
    assert ClusterSettings(kafka=f"{address}, {address}").kafka == (address, address)


@pytest.mark.parametrize("address", ["", "localhost", ":1", "::1:80", "localhost:65536", 80])
def test_invalid_address_is_rejected_for_listen_and_kafka(address):
    with pytest.raises(InvalidSetting, match="HOST:PORT"):
        HttpSettings(listen=address)
    with pytest.raises(InvalidSetting, match="HOST:PORT"):
        ClusterSettings(kafka=["localhost:1", address])


def test_port_zero_is_accepted_only_for_listen():
    assert HttpSettings(listen="localhost:0").listen == "localhost:0"
    with pytest.raises(InvalidSetting, match="HOST:PORT"):
        ClusterSettings(kafka="localhost:0")
