"""Where notifications go: `[channels]`."""

from typing import Literal
from urllib.parse import urlsplit

from sweeper.config.api import check_secret
from sweeper.config.file import ConfigFile
from sweeper.config.section import Section
from sweeper.config.urls import check_http_url
from sweeper.redaction import conceal


class Channel(Section, frozen=True):
    """A URL that is told of incidents."""

    url: str
    format: Literal["json", "slack"] = "json"
    secret: str | None = None

    def __post_init__(self) -> None:
        check_http_url(self.url)
        if self.secret is not None:
            check_secret("secret", self.secret)
        elif self.format == "json":
            raise ValueError("`secret` is required, to sign what a json channel is sent")
        if self.format == "slack":  # whoever knows its path can post
            conceal(self.url)
            conceal(urlsplit(self.url).path)


def load_channels(file: ConfigFile) -> dict[str, Channel]:
    return {
        name: file.convert(f"channels.{name}", table, Channel)
        for name, table in file.entries("channels")
    }
