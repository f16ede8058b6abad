"""The `[sinks.NAME]` sections."""

import re
from importlib.util import find_spec
from typing import Literal
from urllib.parse import urlsplit

from msgspec import field

from sweeper.config.duration import Period
from sweeper.config.section import Headers, Name, Section
from sweeper.config.urls import check_http_url
from sweeper.disk import PRIVATE
from sweeper.errors import suggest
from sweeper.redaction import conceal, sounds_secret

Sort = Literal["folder", "object store", "HTTP"]
Partition = Literal["tenant", "scope", "type"]

# obstore's names, without those that would change the bucket or switch off conditional puts.
CLIENT_OPTIONS = ("allow_http", "proxy_url", "root_certificate")
_OPTIONS = {
    "s3": "endpoint region access_key_id secret_access_key session_token role_arn"
    " role_session_name web_identity_token_file sts_endpoint virtual_hosted_style_request"
    " request_payer s3_express checksum_algorithm server_side_encryption sse_kms_key_id"
    " sse_bucket_key_enabled sse_customer_key_base64 unsigned_payload skip_signature",
    "gs": "base_url service_account service_account_key application_credentials bearer_token"
    " skip_signature",
    "az": "endpoint account_name account_key sas_key token client_id client_secret tenant_id"
    " authority_host federated_token_file use_azure_cli use_emulator skip_signature",
}
_SORTS: dict[str, Sort] = {
    "file": "folder",
    **dict.fromkeys(_OPTIONS, "object store"),
    "http": "HTTP",
    "https": "HTTP",
}
_KEYS_OF: dict[str, tuple[Sort, ...]] = {
    "options": ("object store",),
    "headers": ("HTTP",),
    "file_mode": ("folder",),
    "partition_by": ("folder", "object store"),
}


class SinkSettings(Section, frozen=True):
    url: Name
    options: dict[str, str | bool] = field(default_factory=dict)
    headers: Headers = field(default_factory=Headers)
    timeout: Period = Period(seconds=30)
    format: Literal["ndjson", "parquet"] = "ndjson"
    partition_by: list[Partition] = field(default_factory=list)
    file_mode: str | None = None

    def __post_init__(self) -> None:
        if self._scheme not in _SORTS:
            raise ValueError(f"`url` cannot begin {self._scheme}://{suggest(self._scheme, _SORTS)}")
        for key, sorts in _KEYS_OF.items():
            if getattr(self, key) and self.sort not in sorts:
                raise ValueError(f"`{key}` does not apply to {self.sort} sinks")
        if len(set(self.partition_by)) < len(self.partition_by):
            raise ValueError("`partition_by` names something twice")
        if self.file_mode is not None and not re.fullmatch("0?6[046][04]", self.file_mode):
            raise ValueError('`file_mode` must be a mode such as "0600", "0640", "0660" or "0644"')
        if self.sort == "HTTP":
            check_http_url(self.url)
        if self.sort == "object store":
            self._check_store()
        if self.format == "parquet" and self.sort == "HTTP":
            raise ValueError('`format` must be "ndjson" for HTTP sinks')
        if self.format == "parquet" and not find_spec("pyarrow"):
            raise ValueError("`format` needs an extra: pip install 'platform-sweeper[parquet]'")

    @property
    def sort(self) -> Sort:
        """Folders and object stores hold objects that can be read back. HTTP only takes events."""
        return _SORTS[self._scheme]

    @property
    def file_permissions(self) -> int:
        return int(self.file_mode, 8) if self.file_mode else PRIVATE

    @property
    def _scheme(self) -> str:
        return self.url.partition("://")[0] if "://" in self.url else "file"

    def _check_store(self) -> None:
        parts = urlsplit(self.url)
        if not parts.netloc or "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(
                f"`url` must look like {self._scheme}://bucket/prefix; keys belong in `options`"
            )
        known = [*_OPTIONS[self._scheme].split(), *CLIENT_OPTIONS]
        for name, value in self.options.items():
            if name not in known:
                raise ValueError(f"`options.{name}` is not an option{suggest(name, known)}")
            if name in ("endpoint", "base_url") and not str(value).startswith(
                ("http://", "https://")
            ):
                raise ValueError(f"`options.{name}` must begin with http:// or https://")
            if sounds_secret(name) and str(value).lower() not in ("true", "false"):
                conceal(str(value))
                # A SAS is a query, whose signature may be quoted alone.
                conceal(str(value).rpartition("sig=")[2].partition("&")[0])
