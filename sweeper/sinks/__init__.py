"""Sinks: where events and archives go. The scheme of a sink's URL chooses its driver."""

from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name

from sweeper.config.sinks import SinkSettings
from sweeper.errors import describe, suggest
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
    if settings.scheme not in _DRIVERS:
        return _plugged_in(name, settings, config_folder)
    driver: type[SinkDriver] = resolve_name(_DRIVERS[settings.scheme])
    return driver(name, settings, config_folder)


def _plugged_in(name: str, settings: SinkSettings, config_folder: Path) -> SinkDriver:
    """The driver that another package registers for the URL's scheme."""
    scheme, installed = settings.scheme, entry_points(group="sweeper.sinks")
    found = sorted({entry.value for entry in installed.select(name=scheme)})
    if not found:
        hint = suggest(scheme, [*_DRIVERS, *installed.names])
        raise ValueError(f"`url` cannot begin {scheme}://{hint}")
    if len(found) > 1:
        raise ValueError(f"{' and '.join(found)} both take {scheme}://; uninstall one of them")
    plugin = f"the plug-in for {scheme}://, {found[0]},"
    try:
        driver = installed[scheme].load()
    except (Exception, SystemExit) as error:
        raise ValueError(f"{plugin} cannot be loaded: {describe(error)}") from None
    if not (isinstance(driver, type) and issubclass(driver, SinkDriver)):
        raise ValueError(f"{plugin} is not a subclass of sweeper.SinkDriver")
    try:
        return driver(name, settings, config_folder)
    except ValueError:
        raise
    except (Exception, SystemExit) as error:
        raise ValueError(f"{plugin} cannot be started: {describe(error)}") from None
