"""Sinks: where events and archives go. The scheme of a sink's URL chooses its driver."""

from pathlib import Path
from pkgutil import resolve_name

from sweeper.config.sinks import SinkSettings
from sweeper.errors import suggest
from sweeper.sinks.base import MissingObject, NameTaken, Sink, SinkDriver

__all__ = ["MissingObject", "NameTaken", "Sink", "SinkDriver", "driver_for"]

# By name, so that a client library is imported only if the config has such a sink.
_DRIVERS = {
    "file": "sweeper.sinks.folder:FolderDriver",
    "s3": "sweeper.sinks.bucket:BucketDriver",
    "gs": "sweeper.sinks.bucket:BucketDriver",
    "az": "sweeper.sinks.bucket:BucketDriver",
    "http": "sweeper.sinks.endpoint:HttpDriver",
    "https": "sweeper.sinks.endpoint:HttpDriver",
    "kafka": "sweeper.sinks.kafka:KafkaDriver",
    "nats": "sweeper.sinks.nats:NatsDriver",
}


def driver_for(name: str, settings: SinkSettings, config_folder: Path) -> SinkDriver:
    """Raises ValueError if no driver has the URL's scheme, or if it refuses the settings."""
    scheme = settings.scheme
    if scheme not in _DRIVERS:
        raise ValueError(f"`url` cannot begin {scheme}://{suggest(scheme, _DRIVERS)}")
    driver: type[SinkDriver] = resolve_name(_DRIVERS[scheme])
    return driver(name, settings, config_folder)
