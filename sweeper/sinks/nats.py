"""NATS JetStream as a sink: its settings. `nats_client.py` has all that needs nats-py."""

import re
from pathlib import Path

from sweeper.config.sinks import SinkSettings
from sweeper.errors import suggest
from sweeper.retry import Retry
from sweeper.sinks.base import Diagnosis, EventSink, Producer
from sweeper.sinks.broker import BrokerDriver

_SWITCHES = ("tls", "tls_handshake_first")
_OPTIONS = (
    *("user", "password", "token", "user_credentials", "nkeys_seed", "inbox_prefix"),
    *("tls_ca", "tls_cert", "tls_key", "tls_hostname", *_SWITCHES),
)
_TOKEN = re.compile(r"(?![*>]$)[^\s\x00-\x1f\x7f]+")
_LONGEST_SUBJECT = 3000  # bytes. A server hangs up on a command of over 4096


class NatsDriver(BrokerDriver):
    """A `nats://` URL."""

    description = "NATS"
    library = "nats"
    default_port = 4222

    def __init__(self, name: str, settings: SinkSettings, config_folder: Path) -> None:
        super().__init__(name, settings, config_folder)
        options = settings.options
        for option, value in options.items():
            if option not in _OPTIONS:
                raise ValueError(f"`options.{option}` is not an option{suggest(option, _OPTIONS)}")
            if isinstance(value, bool) != (option in _SWITCHES):
                expected = "true or false" if option in _SWITCHES else "text"
                raise ValueError(f"`options.{option}` must be {expected}")
        for option, other in (("user", "password"), ("password", "user"), ("tls_key", "tls_cert")):
            if option in options and other not in options:
                raise ValueError(f"`options.{option}` needs `options.{other}`")

    @staticmethod
    def is_topic(name: str) -> bool:
        # A message to one of the server's own subjects is a command, such as to delete a stream.
        if name.startswith(("$", "_INBOX.")) or len(name.encode()) > _LONGEST_SUBJECT:
            return False
        return all(map(_TOKEN.fullmatch, name.split(".")))

    def open_events(self, producer: Producer) -> EventSink:
        from sweeper.sinks.nats_client import NatsSink

        return NatsSink(self, producer)

    def diagnose(self, job: str, retry: Retry, *, must_read: bool) -> Diagnosis:
        from sweeper.sinks.nats_client import diagnose

        return diagnose(self)
