"""`sweeper check` refuses what a worker would, and needs no database and no secret."""

import pytest

from tests.support.process import invoke

CONFIG = """
state.url = "${U_STATE}"
worker.max_passes = "${U_PASSES}"
worker.max_connections = "${U_CONNECTIONS}"
api.tokens.a = { token = "${file:absent}", role = "${U_ROLE}" }
api.tokens.b = { token = "${U_TOKEN}", role = "operator" }
webhooks.deploy = { secret = "${U_SECRET}", job = "old" }
channels.ops = { url = "${U_SLACK}", format = "slack" }
sinks.lake = { url = "${U_LAKE}", options = { region = "eu" } }
sinks.cold = { url = "s3://${U_BUCKET}", options = { endpoint = "${U_S3}" } }

[fleet]
directory = "postgresql://app:${U_PW}@db:${U_PORT}/x?sslmode=${U_SSL}&schema=app"
stores = "${U_STORES}"

[jobs.old]
kind = "retention"
database = "host=db password=${U_PW}"
table = "log"
age_column = "at"
retain = "${U_DAYS}d"
max_share = "${U_SHARE}"
cron = "CRON_TZ=Asia/Tokyo ${U_CRON}"
timezone = "${U_ZONE}"
archive = "lake"

[jobs.provision-reconcile]
hook.call = "own_hook:call"
"""


@pytest.fixture
def check(tmp_path):
    def run(text, *flags):
        (tmp_path / "sweeper.toml").write_text(text)
        (tmp_path / "own_hook.py").write_text("call = print")
        return invoke("check", "-c", tmp_path / "sweeper.toml", *flags)

    return run


def test_it_lists_what_it_could_not_check_and_creates_nothing(check, tmp_path):
    result = check(CONFIG, "--json")

    assert result.code == 0, result.stderr
    unchecked = {value["key"]: value["reason"] for value in result.lines[0]["unchecked"]}
    assert len(unchecked) == 19
    assert unchecked["jobs.old.retain"] == "the environment variable U_DAYS is not set"
    assert "absent" in unchecked["api.tokens.a.token"]
    assert "not checked: sinks.lake.options: it depends on" in check(CONFIG).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["own_hook.py", "sweeper.toml"]


@pytest.mark.parametrize(
    ("right", "wrong", "problem"),
    [
        ('"${U_PASSES}"', "0", "worker.max_passes: expected"),
        ("${U_TOKEN}", "${file:absent}", "the same token"),
        ("${U_SECRET}", "short", "at least 16"),
        ("${U_SECRET}", "${U_SECRET", "never closed"),
        ('job = "old"', 'job = "new"', "there is no job 'new'"),
        ('"slack"', '"json"', "channels.ops.secret: is required"),
        ("endpoint", "endpont", "did you mean 'endpoint'"),
        ("postgresql://app", "mysql://app", "fleet.directory: a database URL starts"),
        ("schema=app", "shema=app", "did you mean 'schema'"),
        ("max_share", "max_shar", "unknown key"),
        ('age_column = "at"', "", "exactly one of"),
        ("own_hook:call", "own_hook:cal", "cannot load"),
        ('"retention"', '"${U_KIND}"', "cannot be checked without"),
    ],
)
def test_a_mistake_is_found_among_absent_values(check, right, wrong, problem):
    result = check(CONFIG.replace(right, wrong))

    assert (result.code, result.stdout) == (2, "")
    assert problem in result.stderr


def test_a_variable_that_is_set_is_checked(check, monkeypatch):
    monkeypatch.setenv("U_DAYS", "many")

    assert "jobs.old.retain: 'manyd' is not a duration" in check(CONFIG).stderr


def test_an_empty_file_is_refused_as_a_reload_refuses_it(check):
    assert check("\n").code == 2
