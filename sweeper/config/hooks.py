"""Where a job reaches the user's code: a hook, or each scope's app."""

from msgspec import field

from sweeper.config.duration import Period
from sweeper.config.section import Headers, Section
from sweeper.config.urls import check_http_url


class HookSettings(Section, frozen=True):
    """The user's code for one unit: a URL to POST to, or a Python callable."""

    url: str | None = None
    headers: Headers = field(default_factory=Headers)
    call: str | None = None
    timeout: Period = Period(seconds=30)

    def __post_init__(self) -> None:
        if (self.url is None) == (self.call is None):
            raise ValueError("a hook needs either `url` or `call`")
        if self.url is not None:
            check_http_url(self.url)


class AppSettings(Section, frozen=True):
    """Where each scope's own app is. The job adds the paths."""

    url: str
    headers: Headers = field(default_factory=Headers)
    timeout: Period = Period(seconds=30)

    def __post_init__(self) -> None:
        check_http_url(self.url)
