"""A bucket's `options`, and the obstore client that they describe.

obstore starts from the environment and cannot be told not to, so a variable that is meant for
another bucket can beat an option. Here the option wins, or the sink is refused.
"""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from obstore.store import ObjectStore, S3Store, from_url

from sweeper.config.sinks import SinkSettings
from sweeper.errors import suggest
from sweeper.redaction import conceal, sounds_secret

# obstore's names, without those that would change the bucket or switch off conditional puts.
_CLIENT_OPTIONS = ("allow_http", "proxy_url", "root_certificate")
_OPTIONS = {
    "s3": "endpoint region access_key_id secret_access_key session_token role_arn"
    " role_session_name web_identity_token_file sts_endpoint endpoint_url_sts"
    " virtual_hosted_style_request request_payer s3_express checksum_algorithm"
    " server_side_encryption sse_kms_key_id sse_bucket_key_enabled sse_customer_key_base64"
    " unsigned_payload skip_signature",
    "gs": "base_url service_account service_account_key application_credentials bearer_token"
    " skip_signature",
    "az": "endpoint account_name account_key sas_key token client_id client_secret tenant_id"
    " authority_host federated_token_file use_azure_cli use_emulator skip_signature",
}

# Each option with its `credential_type`, in the order in which obstore prefers them.
_AZURE_CREDENTIALS = {
    "token": "bearer_token",
    "account_key": "access_key",
    "federated_token_file": "workload_identity",
    "client_secret": "client_secret",
    "sas_key": "sas_token",
    "use_azure_cli": "azure_cli",
}

_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_GOOGLE_FILES = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "SERVICE_ACCOUNT")
_GOOGLE_KEY, _GOOGLE_TOKEN = "GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_BEARER_TOKEN"
# The variables that obstore prefers to an option, whatever it is told.
_BEATEN_BY = {
    "role_arn": _AWS_KEYS,
    "web_identity_token_file": _AWS_KEYS,
    "service_account": (_GOOGLE_TOKEN, _GOOGLE_KEY),
    "service_account_key": (_GOOGLE_TOKEN, *_GOOGLE_FILES),
    "application_credentials": (_GOOGLE_TOKEN, _GOOGLE_KEY, *_GOOGLE_FILES),
}
_STATIC_CREDENTIALS = {"access_key_id", "secret_access_key", "bearer_token"}
_CREDENTIALS = {*_STATIC_CREDENTIALS, *_BEATEN_BY, *_AZURE_CREDENTIALS}


def check_option(scheme: str, name: str, value: str) -> None:
    """Refuse a wrong option, and keep a secret one out of all output."""
    known = [*_OPTIONS[scheme].split(), *_CLIENT_OPTIONS]
    if name not in known:
        raise ValueError(f"`options.{name}` is not an option{suggest(name, known)}")
    if name in ("endpoint", "base_url") and not value.startswith(("http://", "https://")):
        raise ValueError(f"`options.{name}` must begin with http:// or https://")
    if sounds_secret(name) and value.lower() not in ("true", "false"):
        conceal(value)
        # A SAS is a query, whose signature may be quoted alone.
        conceal(value.rpartition("sig=")[2].partition("&")[0])


def open_store(settings: SinkSettings) -> ObjectStore:
    """The client. ValueError if a variable would beat an option."""
    arguments = _arguments(settings)
    store = from_url(settings.url, **arguments)
    endpoint = settings.options.get("endpoint")
    if isinstance(store, S3Store) and endpoint and "AWS_ENDPOINT_URL_S3" in os.environ:
        # Only this key beats the variable, and only the constructor takes it.
        arguments["config"]["aws_endpoint_url_s3"] = endpoint
        return S3Store(store.config["bucket"], prefix=store.prefix, **arguments)
    return store


def _arguments(settings: SinkSettings) -> dict[str, Any]:
    config: dict[str, Any] = dict(settings.options)
    timeout = timedelta(seconds=settings.timeout.total_seconds())
    # Plain HTTP is only ever used for an endpoint that the operator spelt with http://.
    client = {"allow_http": True, "timeout": timeout}
    client |= {name: config.pop(name) for name in _CLIENT_OPTIONS if name in config}
    if any(_is_on(config, name) for name in _CREDENTIALS):
        config.setdefault("skip_signature", False)
    _refuse_other_identity(config)
    if settings.scheme == "s3":
        config = _s3_config(config)
    elif settings.scheme == "az":
        config = _azure_config(config)
    keys = _s3_keys(config)
    return {
        "config": config,
        "credential_provider": (lambda: keys) if keys else None,
        "client_options": client,
        # Its one retry saves a long upload from starting again for one part.
        "retry_config": {"max_retries": 1, "retry_timeout": timeout},
    }


def _is_on(config: Mapping[str, Any], name: str) -> bool:
    return str(config.get(name, False)).lower() not in ("", "false")


def _refuse_other_identity(config: Mapping[str, Any]) -> None:
    if _STATIC_CREDENTIALS & config.keys() or _is_on(config, "skip_signature"):
        return
    for option in config:
        for variable in _BEATEN_BY.get(option, ()):
            if variable in os.environ:
                raise ValueError(
                    f"the variable {variable} would be used in place of `options.{option}`;"
                    " unset it, and give its value in the `options` of any sink that needs it"
                )


def _s3_config(options: Mapping[str, Any]) -> dict[str, Any]:
    # A bucket with Object Lock refuses a put that has no checksum.
    checksum = os.environ.get("AWS_CHECKSUM_ALGORITHM", "sha256")
    config = {"checksum_algorithm": checksum, "conditional_put": "etag", **options}
    if not _is_on(config, "checksum_algorithm"):
        del config["checksum_algorithm"]
    if "sts_endpoint" in config:  # obstore documents this name, but takes only the other
        config.setdefault("endpoint_url_sts", config.pop("sts_endpoint"))
    return config


def _s3_keys(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """Keys that are not the environment's, so that its session token is kept away from them."""
    key_id, secret = config.get("access_key_id"), config.get("secret_access_key")
    if not key_id or not secret or key_id == os.environ.get("AWS_ACCESS_KEY_ID"):
        return None
    token = config.get("session_token") or None
    return {
        "access_key_id": key_id,
        "secret_access_key": secret,
        "token": token,
        "expires_at": None,
    }


def _azure_config(options: Mapping[str, Any]) -> dict[str, Any]:
    config = dict(options)
    given = [kind for name, kind in _AZURE_CREDENTIALS.items() if _is_on(options, name)]
    if given:
        config["credential_type"] = given[0]
    if "endpoint" in config:
        config.setdefault("use_emulator", False)
    return config
