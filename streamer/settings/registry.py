"""Lists every setting group, so that all commands can share one config file."""

from streamer.settings.client_settings import ClientSettings
from streamer.settings.file_settings import FileSettings
from streamer.settings.http_settings import HttpSettings
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from streamer.settings.mining_settings import BatchSettings, IncrementalSettings
from streamer.settings.service_settings import ServiceSettings

SERVICE_GROUPS = (ServiceSettings, IncrementalSettings, HttpSettings, KafkaSettings, InputSettings)
"""The groups that `streamer run` accepts."""
ALL_GROUPS = (*SERVICE_GROUPS, BatchSettings, FileSettings, ClientSettings)
SETTING_NAMES = frozenset(name for group in ALL_GROUPS for name in group.get_names())
