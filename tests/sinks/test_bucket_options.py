"""Where obstore does not do what one would assume.

Every sink here has static credentials and an endpoint on loopback, as has every rival to them.
"""

import base64
import hashlib
import json
from urllib.parse import unquote

import pytest

from sweeper import NameTaken, PassFailed
from sweeper.config.sinks import SinkSettings
from sweeper.retry import Retry
from sweeper.sinks.bucket import BucketSink
from tests.support import Reply
from tests.support.app import App

STORED = Reply(200, headers={"etag": '"1"'})
ACCOUNT = json.dumps(
    {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}
)


@pytest.fixture
def open_sink(app):
    app.respond = lambda request: STORED
    bases = {
        "s3": {"endpoint": app.url, "access_key_id": "ours", "secret_access_key": "our-secret"},
        "az": {"endpoint": app.url, "account_name": "account", "sas_key": "sig=our-signature"},
        "gs": {"base_url": app.url, "bearer_token": "our-token"},
    }

    def open_sink(scheme, **options):
        settings = SinkSettings(url=f"{scheme}://bucket/lake", options=bases[scheme] | options)
        return BucketSink(settings, Retry())

    return open_sink


@pytest.fixture
def rival(monkeypatch):
    """Another store, at which every variable points."""
    with App() as rival:
        variables = {
            "AWS_ENDPOINT_URL_S3": rival.url,
            "AWS_ENDPOINT_URL": rival.url,
            "AWS_ACCESS_KEY_ID": "theirs",
            "AWS_SECRET_ACCESS_KEY": "their-secret",
            "AWS_SESSION_TOKEN": "their-token",
            "AWS_SKIP_SIGNATURE": "true",
            "AWS_CONDITIONAL_PUT": "disabled",
            "AZURE_STORAGE_ENDPOINT": rival.url,
            "AZURITE_BLOB_STORAGE_URL": rival.url,
            "AZURE_STORAGE_USE_EMULATOR": "true",
            "AZURE_STORAGE_TOKEN": "their-token",
            "AZURE_STORAGE_ACCOUNT_KEY": "dGhlaXJz",
            "AZURE_SKIP_SIGNATURE": "true",
            "GOOGLE_BASE_URL": rival.url,
            "GOOGLE_BEARER_TOKEN": "their-token",
            "GOOGLE_SERVICE_ACCOUNT_KEY": ACCOUNT,
            "GOOGLE_SKIP_SIGNATURE": "true",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield rival


def refusal(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode())


@pytest.mark.parametrize(
    ("scheme", "options", "sent"),
    [
        ("s3", {}, "Credential=ours/"),
        ("s3", {"session_token": "our-token"}, "'x-amz-security-token': 'our-token'"),
        ("az", {}, "sig=our-signature"),
        ("az", {"account_key": "b3Vycw=="}, "SharedKey account:"),
        ("az", {"token": "our-token"}, "Bearer our-token"),
        ("gs", {}, "Bearer our-token"),
    ],
)
def test_options_beat_the_environment(open_sink, app, rival, scheme, options, sent):
    open_sink(scheme, **options).put("a", b"data")

    (request,) = app.requests
    assert sent in str(request)
    assert unquote(request.path).startswith("/bucket/lake/a")
    assert "their" not in str(request)
    assert rival.requests == []


def test_the_environments_own_keys_keep_their_session_token(open_sink, app, rival):
    open_sink("s3", access_key_id="theirs", secret_access_key="their-secret").put("a", b"data")

    assert app.requests[0].headers["x-amz-security-token"] == "their-token"


@pytest.mark.parametrize(
    ("scheme", "option", "variable"),
    [
        ("s3", "role_arn", "AWS_ACCESS_KEY_ID"),
        ("s3", "web_identity_token_file", "AWS_ACCESS_KEY_ID"),
        ("gs", "service_account", "GOOGLE_BEARER_TOKEN"),
        ("gs", "service_account_key", "GOOGLE_BEARER_TOKEN"),
        ("gs", "application_credentials", "GOOGLE_BEARER_TOKEN"),
    ],
)
def test_an_identity_that_a_variable_would_replace_is_refused(rival, scheme, option, variable):
    options = {option: "ours", "endpoint" if scheme == "s3" else "base_url": rival.url}
    with pytest.raises(PassFailed, match=f"{variable} would be used in place of `options.{option}"):
        BucketSink(SinkSettings(url=f"{scheme}://bucket", options=options), Retry())


@pytest.mark.parametrize("name", ["sts_endpoint", "endpoint_url_sts"])
def test_both_names_of_the_sts_endpoint_are_taken(open_sink, app, name):
    open_sink("s3", **{name: app.url}).put("a", b"data")

    assert len(app.requests) == 1


def test_a_put_has_the_checksum_that_object_lock_needs(open_sink, app):
    open_sink("s3").put("a", b"data")
    open_sink("s3", checksum_algorithm=False).put("a", b"data")

    digest = base64.b64encode(hashlib.sha256(b"data").digest()).decode()
    assert [r.headers.get("x-amz-checksum-sha256") for r in app.requests] == [digest, None]


def test_an_archived_blob_is_not_a_taken_name(open_sink, app):
    found = {"etag": '"1"', "content-length": "4", "last-modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
    answers = {"HEAD": Reply(200, headers=found), "GET": refusal(409, "BlobArchived")}
    app.respond = lambda request: answers[request.method]

    with pytest.raises(PassFailed, match="cannot give a: BlobArchived") as failed:
        list(open_sink("az").read("a"))
    assert failed.type is PassFailed


@pytest.mark.parametrize(
    ("scheme", "status", "code", "taken"),
    [
        ("az", 409, "BlobAlreadyExists", True),
        ("az", 409, "ContainerBeingDeleted", False),
        ("s3", 412, "PreconditionFailed", True),
        ("s3", 409, "OperationAborted", False),
        ("gs", 412, "PreconditionFailed", True),
        ("gs", 409, "Conflict", False),
    ],
)
def test_a_name_is_taken_only_if_the_store_says_so(open_sink, app, scheme, status, code, taken):
    app.respond = lambda request: refusal(status, code) if request.method == "PUT" else Reply(404)

    with pytest.raises(PassFailed, match="the name is taken" if taken else code) as failed:
        open_sink(scheme).put("a", b"data")
    assert (failed.type is NameTaken) == taken


def test_a_put_that_met_another_is_tried_again(open_sink, app):
    answers = [STORED, refusal(409, "ConditionalRequestConflict")]
    app.respond = lambda request: answers.pop()

    open_sink("s3").put("a", b"data")
    assert [request.method for request in app.requests] == ["PUT", "PUT"]


def test_a_socks_proxy_is_named_with_the_way_round_it(open_sink, app, rival, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ALL_PROXY", rival.url.replace("http", "socks5"))
    with pytest.raises(PassFailed, match="SOCKS proxy in ALL_PROXY"):
        open_sink("s3").put("a", b"data")

    open_sink("s3", proxy_url=app.url).put("a", b"data")
    assert len(app.requests) == 1
