"""Makes one HTTP request."""

from typing import Any, ClassVar

import msgspec

from sweeper import Headers, HookSettings, Kind, Pass, PassFailed, Period, Report, masked_url

from .once import SingleActionSettings, is_this_shards

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class Settings(SingleActionSettings, frozen=True, kw_only=True):
    secret_keys: ClassVar[tuple[str, ...]] = ("body",)

    url: str
    method: str = "POST"
    headers: Headers = msgspec.field(default_factory=Headers)
    body: str | dict[str, Any] | None = None
    timeout: Period = Period(seconds=30)

    def __post_init__(self) -> None:
        super().__post_init__()
        HookSettings(url=self.url)  # checks the URL, and conceals its credentials
        if self.method.upper() not in METHODS:
            raise ValueError(f"`method` must be one of {', '.join(METHODS)}")


class HttpReport(Report):
    """The status of the answer, or None if there was none."""

    status: int | None = None


def run(sweep: Pass, settings: Settings, report: HttpReport) -> None:
    if not is_this_shards(sweep):
        return
    method, (headers, body) = settings.method.upper(), _content(settings)
    request = f"{method} {masked_url(settings.url)}"
    if sweep.plan:
        sweep.legal_holds.require_known(None)
        sweep.note(f"would send {request}")
        if headers:
            sweep.note(f"with the headers {', '.join(headers)}")
        if body:
            sweep.note(f"with a body of {len(body)} bytes")
        return
    sweep.permit(destroying=True)
    timeout = min(settings.timeout.total_seconds(), settings.budget.total_seconds())
    report.status = status = sweep.request(method, settings.url, headers, body, timeout)
    if not 200 <= status < 300:
        hint = "; redirects are not followed, so give the final URL" if status // 100 == 3 else ""
        raise PassFailed(f"{request} answered {status}{hint}")


def _content(settings: Settings) -> tuple[dict[str, str], bytes | None]:
    """The headers and the body. A table is sent as JSON."""
    headers, body = settings.headers, settings.body
    if isinstance(body, dict):
        return {"content-type": "application/json", **headers}, msgspec.json.encode(body)
    return headers, None if body is None else body.encode()


def _describe(settings: Settings) -> str:
    return f"Sends {settings.method.upper()} {masked_url(settings.url)}."


kind = Kind(Settings, HttpReport, run, describe=_describe)
