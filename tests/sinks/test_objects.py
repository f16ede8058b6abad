"""What folders and object stores both promise, and what is special to object stores."""

import os

import httpx
import pytest

from sweeper import MissingObject, NameTaken
from sweeper.config.sinks import SinkSettings
from sweeper.retry import Retry
from sweeper.sinks import bucket
from sweeper.sinks.folder import FolderSink
from tests.jobs.event_drain.drain import pending
from tests.support import Reply, read_lake

one_layout = pytest.mark.layouts("sqlite-files")


@pytest.fixture(params=["folder", "s3"])
def sink(request, tmp_path):
    if request.param == "folder":
        return FolderSink("lake", tmp_path)
    return bucket.BucketSink(SinkSettings(**request.getfixturevalue("minio").sink()), Retry())


def test_objects_are_put_once_read_back_and_listed(sink, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "LARGEST_SINGLE_PUT", 100)
    large, other = tmp_path / "large", tmp_path / "other"
    large.write_bytes(os.urandom(9 << 20))
    other.write_bytes(b"x" * 101)
    objects = {"a/k=x%2Fy/1": b"one", "a/empty": b"", "ab/large": large}
    assert list(sink.names("a/")) == []

    for name, data in objects.items():
        sink.put(name, data)
        sink.put(name, data)
        for different in (b"other", other):
            with pytest.raises(NameTaken):
                sink.put(name, different)
        assert b"".join(sink.read(name)) == (large.read_bytes() if data is large else data)

    assert len(list(sink.read("ab/large"))) == 2
    assert set(sink.names("")) == set(sink.names("a")) == set(objects)
    assert list(sink.names("a/e")) == ["a/empty"]
    with pytest.raises(MissingObject):
        list(sink.read("a/none"))

    assert (sink.folders("a/"), sink.folders("none/")) == (["a/k=x%2Fy/"], [])
    for name in objects:
        assert sink.has(name)
        sink.delete(name)
        sink.delete(name)
        assert not sink.has(name)
    assert list(sink.names("")) == []
    sink.put("ab/large", other)  # its claim has gone too


@one_layout
def test_a_drain_works_with_write_only_keys(platform, drain, minio):
    scope = platform.add_scope()
    ids = scope.add_events(3)
    platform.config["sinks"]["lake"] = minio.sink(skip_signature=True)

    denied = drain.run()
    assert (denied.outcome, pending(scope)) == ("failed", ids)
    assert "AccessDenied" in denied.reason

    minio.allow_unsigned("s3:PutObject")
    assert (drain.run().outcome, pending(scope)) == ("ok", [])
    assert [e["id"] for e in read_lake(minio.download(platform.root / "copy"))] == ids


@one_layout
def test_credentials_may_come_from_the_environment(platform, drain, minio, monkeypatch):
    ids = platform.add_scope().add_events(2)
    for name, value in minio.options.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    platform.config["sinks"]["lake"] = {"url": minio.sink()["url"]}

    assert drain.run().outcome == "ok"
    assert [e["id"] for e in read_lake(minio.download(platform.root / "copy"))] == ids


@one_layout
@pytest.mark.parametrize(("may", "copies"), [(["s3:GetObject"], 1), ([], 2)])
def test_a_put_whose_answer_is_lost_still_ships(platform, drain, minio, app, may, copies):
    def forward(request):
        headers = {k: v for k, v in request.headers.items() if k in ("if-none-match", "range")}
        url = minio.endpoint + request.path
        answer = httpx.request(request.method, url, headers=headers, content=request.body)
        if len(app.requests) == 1:
            app.hang()
        return Reply(answer.status_code, answer.content, dict(answer.headers))

    app.respond = forward
    minio.allow_unsigned("s3:PutObject", *may)
    sink = minio.sink(endpoint=app.url, skip_signature=True)
    platform.config["sinks"]["lake"] = sink | {"timeout": "2s"}
    scope = platform.add_scope()
    ids = scope.add_events(2)

    assert (drain.run().outcome, pending(scope)) == ("ok", [])
    assert [e["id"] for e in read_lake(minio.download(platform.root / "copy"))] == ids * copies


@one_layout
def test_gcs_and_azure_are_asked_not_to_overwrite(platform, drain, app):
    google = {"base_url": app.url, "bearer_token": "loopback-token"}
    azure = {"endpoint": app.url, "account_name": "account", "sas_key": "sv=1&sig=hush%2Bhush"}
    scope = platform.add_scope()
    for url, options, condition in [
        ("gs://bucket/lake", google, ("x-goog-if-generation-match", "0")),
        ("az://container/lake", azure, ("if-none-match", "*")),
    ]:
        platform.config["sinks"]["lake"] = {"url": url, "options": options}
        scope.add_event()
        app.respond = lambda request: Reply(403, b"no: loopback-token")
        refused = drain.run()
        assert refused.outcome == "failed"
        assert "hush" not in str(refused) + refused.stderr
        assert "loopback-token" not in str(refused) + refused.stderr

        app.respond = lambda request: Reply(201, headers={"etag": '"1"'})
        assert (drain.run().outcome, pending(scope)) == ("ok", [])
        puts = [request for request in app.requests if request.method == "PUT"]
        assert condition in puts[-1].headers.items()


@one_layout
def test_config_mistakes_name_their_cause(platform, drain, monkeypatch):
    monkeypatch.setattr("sweeper.sinks.extras.find_spec", lambda name: None)
    for table, said in [
        ({"url": "s3://b", "options": {"regoin": "x"}}, "did you mean 'region'"),
        ({"url": "s3://b", "options": {"endpoint": "minio:9000"}}, "must begin with http"),
        ({"url": "s3://id:key@b"}, "keys belong in"),
        ({"url": "gcs://b"}, "did you mean 'gs'"),
        ({"url": "lake", "options": {"region": "x"}}, "does not apply to folder"),
        ({"url": "lake", "partition_by": ["tenants"]}, "did you mean 'tenant'"),
        ({"url": "lake", "partition_by": ["type", "type"]}, "twice"),
        ({"url": "lake", "format": "parquet"}, "needs the extra `parquet`"),
        ({"url": "http://127.0.0.1", "format": "parquet"}, "for HTTP sinks"),
    ]:
        platform.config["sinks"]["lake"] = table
        assert said in " ".join(drain.refusal().split())


@one_layout
def test_another_accounts_variables_do_not_reach_a_drain(platform, drain, minio, app, monkeypatch):
    ids = platform.add_scope().add_events(2)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", app.url)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "another-accounts-token")
    platform.config["sinks"]["lake"] = minio.sink()

    assert (drain.run().outcome, app.requests) == ("ok", [])
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    monkeypatch.delenv("AWS_SESSION_TOKEN")
    assert [e["id"] for e in read_lake(minio.download(platform.root / "copy"))] == ids
