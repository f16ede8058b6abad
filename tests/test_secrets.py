"""Secrets appear in no log, error, report or stored row."""

import base64

import pytest

from tests.support import Reply, free_port, ulid

pytestmark = pytest.mark.layouts("sqlite-files")

JOB = "provision-reconcile"


@pytest.fixture
def secret(platform, monkeypatch):
    """A new one for each test, since the process remembers those that it has met."""
    secret = f"s{ulid().lower()}"
    monkeypatch.setenv("APP_TOKEN", secret)
    (platform.root / "mounted").write_text(secret + "\n")
    platform.add_scope(provisioned_version_id=None)
    return secret


def traces(platform):
    """Everything that a pass prints or stores."""
    commands = [["run", JOB], ["runs", "--json"], ["status"], ["failing"]]
    printed = "".join(r.stdout + r.stderr for r in (platform.sweeper(*c) for c in commands))
    stored = b"".join(path.read_bytes() for path in platform.root.glob("state.db*"))
    return printed + stored.decode("latin-1")


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("http://HOST", {"authorization": "Bearer SECRET"}),
        ("http://HOST", {"x-api-key": 'a"b\\SECRET'}),
        ("http://HOST/${APP_TOKEN}", {}),
        ("http://HOST/${file:mounted}", {}),
        ("http://HOST/?a=1&token=SECRET", {}),
        ("http://me:SECRET@HOST/", {}),
    ],
)
def test_a_secret_that_an_app_echoes_is_masked(platform, app, secret, url, headers):
    url = url.replace("HOST", app.url.removeprefix("http://")).replace("SECRET", secret)
    headers = {name: value.replace("SECRET", secret) for name, value in headers.items()}
    platform.configure(JOB, hook={"url": url, "headers": headers})
    app.respond = lambda r: Reply(401, [r.path, *map(r.headers.get, ["authorization", *headers])])

    everything = traces(platform)

    assert "answered 401" in everything
    assert secret not in everything
    assert base64.b64encode(f"me:{secret}".encode()).decode() not in everything


@pytest.mark.parametrize(("section", "key"), [("state", "url"), ("fleet", "directory")])
@pytest.mark.parametrize("url", ["u:{0}@{1}/x", "{1}/x?password={0}", "{1}/x?sslpassword={0}"])
def test_a_database_that_is_down_is_named_without_its_password(
    platform, app, secret, section, key, url
):
    address = f"127.0.0.1:{free_port()}"
    platform.configure(JOB, hook={"url": app.url})
    platform.config[section][key] = "postgresql://" + url.format(secret, address)

    everything = traces(platform)

    assert address in everything
    assert secret not in everything


def test_a_config_mistake_does_not_quote_a_secret(platform, app, secret):
    platform.configure(JOB, hook={"url": app.url, "timeout": "${APP_TOKEN}"})

    assert "'***' is not a duration" in platform.sweeper("run", JOB).stderr


def test_the_traceback_of_a_bug_does_not_quote_a_secret(platform, app, secret, monkeypatch):
    def bug(*arguments, **options):
        raise RuntimeError(secret)

    platform.configure(JOB, hook={"url": app.url + "/${APP_TOKEN}"})
    monkeypatch.setattr("sweeper.service.manual.choose", bug)

    result = platform.sweeper("run", JOB)

    assert (result.code, result.stderr.splitlines()[-1]) == (1, "RuntimeError: ***")
