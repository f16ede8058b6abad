"""The keys of a `[sinks.NAME]` section. The sink's driver checks which of them apply to it."""

from typing import Literal

from msgspec import field

from sweeper.config.duration import Period
from sweeper.config.section import Headers, Name, Section

Partition = Literal["tenant", "scope", "type"]


class SinkSettings(Section, frozen=True):
    url: Name
    options: dict[str, str | bool] = field(default_factory=dict)
    headers: Headers = field(default_factory=Headers)
    timeout: Period = Period(seconds=30)
    format: Literal["ndjson", "parquet"] = "ndjson"
    partition_by: list[Partition] = field(default_factory=list)
    file_mode: str | None = None
    topic: Name | None = None
    key: Name | None = None
    value: Literal["payload", "event"] | None = None

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0] if "://" in self.url else "file"

    def specific_keys(self) -> list[str]:
        """The keys that are set, among those that only some sinks take."""
        keys = ("options", "headers", "file_mode", "partition_by", "topic", "key", "value")
        return [key for key in keys if getattr(self, key)]
