import os
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support.process import free_port


def doctor(platform):
    """The findings, once it is seen that the exit code and the mends go with them."""
    result = platform.sweeper("doctor", "--json")
    assert result.lines, result.stderr
    assert result.code == any(finding["level"] == "problem" for finding in result.lines)
    assert all(finding["mend"] for finding in result.lines if finding["level"] != "ok")
    return result.lines


def said(findings, level, subject=None):
    chosen = [f for f in findings if f["level"] == level and subject in (None, f["subject"])]
    return "\n".join(f"{f['text']} => {f['mend']}" for f in chosen)


def files(platform):
    return {p: p.read_bytes() for p in platform.root.rglob("*") if p.is_file()}


@pytest.mark.every_layout
def test_a_healthy_platform_has_no_problem_and_is_left_as_it_was(platform, app):
    platform.add_scope().add_events(2)
    platform.add_scope(kind="preview", expires_at=platform.ago(days=1))
    (platform.root / "sql").mkdir()
    (platform.root / "sql/1.sql").write_text("CREATE TABLE notes (id int)")
    hook, removal = {"url": app.url}, platform.delete_hook
    platform.config["sinks"]["web"] = hook
    platform.configure("event-drain", sink="web", cron="0 3 * * *", timezone="Asia/Tokyo")
    platform.configure("retention", table="hook_log", age_column="at", retain="1d", archive="lake")
    platform.configure("fan-out", hook=hook, query="SELECT 1 AS id", every="1h")
    platform.configure("file-archive", folder="sql", retain="1d", archive="lake")
    platform.configure("provision-reconcile", hook=hook)
    platform.configure("reap", archived_after="1d", deleting_after="1d", delete_hook=removal)
    platform.configure("snapshot-sweep", retain="1d", delete_hook=removal)
    platform.configure("scope-schedules", freshness=[{"event_type": "a.b", "within": "1h"}])
    platform.configure("schedule-state-migration")
    platform.configure("scope-migration", folder="sql")
    platform.write_config()
    before = files(platform)

    findings = doctor(platform)

    assert said(findings, "problem") == ""
    assert "run a schedule-state-migration job" in said(findings, "warning")
    slots = {
        f["subject"]: list(map(datetime.fromisoformat, f["next"])) for f in findings if f["next"]
    }
    first, *later = slots["jobs.event-drain"]
    assert (first.hour, later) == (18, [first + timedelta(days=n) for n in (1, 2)])
    assert timedelta() < first - platform.now() <= timedelta(days=1)
    assert "03:00:00 JST" in platform.sweeper("doctor").stdout
    assert (files(platform), app.requests) == (before, [])
    assert not (platform.root / "lake").exists()
    assert sa.inspect(platform.state.engine).get_table_names() == []


def test_each_fault_of_a_job_is_named_with_a_statement_that_fixes_it(platform):
    database = platform.create_database("app")
    for statement in [
        "CREATE TABLE log (id int PRIMARY KEY, at bigint, day text)",
        "CREATE TABLE keyless (day text)",
        "CREATE TABLE notes (log int REFERENCES log ON DELETE CASCADE)",
        "CREATE TABLE outbox (id int PRIMARY KEY, drained_at bigint)",
        "INSERT INTO log VALUES (1, 1600000000000, '2020-01-01'), (2, NULL, 'soon')",
        "INSERT INTO notes VALUES (1)",
    ]:
        database.execute(statement)
    (platform.root / "schemas").mkdir()
    (platform.root / "schemas/a.json").write_text('{"type": "nonsense"}')
    old = {"kind": "retention", "database": database.url, "table": "log", "retain": "1d"}
    old["time_zone"] = "UTC"
    drain = {"kind": "event-drain", "database": database.url, "envelope": "plain", "sink": "lake"}
    hook = {"url": f"http://127.0.0.1:{free_port()}"}
    cases = {
        "table": (old | {"table": "gone", "age_column": "at"}, "has no table 'gone'"),
        "column": (old | {"age_column": "dai"}, "did you mean 'day'"),
        "key": (old | {"table": "keyless", "age_column": "day"}, "a primary key"),
        "epoch": (old | {"age_column": "at"}, 'set time_format = "epoch_ms"'),
        "cascade": (old | {"age_column": "day"}, "set `cascade = true`"),
        "where": (old | {"age_column": "day", "where": "nope = 1"}, "correct `where`"),
        "away": (old | {"age_column": "day", "database": "sqlite:///no.db"}, "does not exist"),
        "stamp": (drain, "drained_at holds numbers"),
        "schemas": (drain | {"table": "log", "schemas": "schemas"}, "a.json"),
        "query": ({"kind": "fan-out", "hook": hook, "query": "SELECT nope"}, "correct `query`"),
        "sql": ({"kind": "scope-migration", "folder": "schemas"}, "holds no .sql file"),
        "files": (
            {"kind": "file-archive", "folder": "no", "retain": "1d", "archive": "lake"},
            "there is no folder",
        ),
    }
    for name, (settings, _) in cases.items():
        platform.configure(name, **settings)

    findings = doctor(platform)

    for name, (_, words) in cases.items():
        assert words in said(findings, "problem", f"jobs.{name}"), name
    assert "some times in log.day cannot be read" in said(findings, "warning", "jobs.cascade")
    statements = {f["mend"] for f in findings if (f["mend"] or "").startswith("CREATE INDEX")}
    assert len(statements) == 5
    for statement in statements:
        database.execute(statement.replace(" CONCURRENTLY", ""))
    assert "CREATE INDEX" not in said(doctor(platform), "warning")


@pytest.mark.layouts("sqlite-shared")
def test_mistakes_in_the_config_sinks_and_folders_are_all_reported(platform, monkeypatch):
    platform.configure("event-drain", sink="lake", evry="1m")
    platform.config["api"] = {"tokens": {"ci": {"token": "short", "role": "operator"}}}
    platform.config["channels"] = {"ops": {"url": "${NO_SUCH_URL}"}}
    platform.config["state"]["url"] = "sqlite:///no/state.db"

    problems = said(doctor(platform), "problem")

    for words in ("did you mean 'every'", "api.tokens.ci", "NO_SUCH_URL", "no cannot be written"):
        assert words in problems
    platform.configure("event-drain", evry=None, headroom="900TB")
    monkeypatch.setenv("TMPDIR", str(platform.root / "nowhere"))
    for url, words in [
        ("sweeper.toml/lake", "is not a folder"),
        (f"http://127.0.0.1:{free_port()}/in", "cannot be reached"),
    ]:
        platform.config["sinks"]["lake"]["url"] = url
        assert words in said(findings := doctor(platform), "problem", "sinks.lake")
    for words in ("TMPDIR names", "under the headroom"):
        assert words in said(findings, "warning", "temporary folder")


@pytest.mark.layouts("sqlite-files", "postgres-schemas")
def test_a_large_fleet_is_sampled_and_a_missing_store_is_named(platform, monkeypatch):
    monkeypatch.setattr("sweeper.toolkit.checkup.MOST_STORES", 3)
    platform.add_scopes(4)
    missing = platform.add_scope(storage=False)
    platform.configure("event-drain", sink="lake")

    findings = doctor(platform)

    assert "only 3 of the 5 stores" in said(findings, "ok", "fleet")
    [problem] = [finding for finding in findings if finding["level"] == "problem"]
    assert ("does not exist" in problem["text"], problem["stores"]) == (True, [missing.id])


@pytest.mark.slow
@pytest.mark.layouts("sqlite-files", "postgres-schemas")
def test_a_locked_store_is_reported_as_locked_not_missing(platform):
    store = platform.add_scope().store
    platform.configure("event-drain", sink="lake")

    with store.transaction() as execute:
        if platform.layout.dialect == "sqlite":
            execute("PRAGMA locking_mode = EXCLUSIVE")
            execute("BEGIN EXCLUSIVE")
        else:
            execute("LOCK TABLE {outbox}")
        findings = doctor(platform)

    [problem] = [finding for finding in findings if finding["level"] == "problem"]
    assert "holds the lock" in problem["mend"]


@pytest.mark.layouts("postgres-shared")
def test_the_grants_that_it_names_are_enough_to_run(platform):
    platform.add_scope().add_events(1)
    platform.directory.insert("hook_log", id=1, at=platform.ago(days=9))
    platform.config["fleet"]["directory"] = platform.directory.read_only_url()
    platform.config["state"]["url"] = platform.state.read_only_url()
    platform.configure("event-drain", sink="lake")
    platform.configure("retention", table="hook_log", age_column="at", retain="1d", archive="lake")

    findings = doctor(platform)

    assert 'GRANT UPDATE ("drained_at")' in said(findings, "problem", "jobs.event-drain")
    assert "GRANT DELETE" in said(findings, "warning", "jobs.retention")  # it only plans so far
    for finding in findings:
        if (finding["mend"] or "").startswith("GRANT"):
            database = platform.state if finding["subject"] == "state" else platform.directory
            database.execute(finding["mend"])
    platform.configure("retention", mode="on")
    assert platform.run("event-drain").report["shipped"] == 1
    assert platform.run("retention").report["deleted"] == 1
    assert said(doctor(platform), "problem") == ""


@pytest.mark.layouts("sqlite-files")
def test_a_file_that_cannot_be_written_is_a_problem(platform, monkeypatch):
    # Root may write anything, so answer as for the file's owner.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).stat().st_mode & 0o200)
    store = platform.add_scope().store.path
    store.chmod(0o444)
    platform.configure("event-drain", sink="lake")

    assert f"{store} cannot be written" in said(doctor(platform), "problem")


@pytest.mark.layouts("postgres-shared")
def test_a_skewed_clock_is_a_warning_and_then_a_problem(platform):
    platform.configure("event-drain", sink="lake")
    platform.advance(timedelta(minutes=1))
    assert "60s ahead of" in said(doctor(platform), "warning", "state")
    platform.advance(timedelta(hours=-1))
    assert "behind this host's" in said(doctor(platform), "problem", "clocks")


@pytest.mark.layouts("sqlite-shared")
def test_a_bucket_is_listed_and_left_empty(platform, minio):
    platform.configure("event-drain", sink="lake")
    platform.config["sinks"]["lake"] = minio.sink()
    assert "can be listed" in said(doctor(platform), "ok", "sinks.lake")
    assert minio.store.list().collect() == []
    platform.config["sinks"]["lake"] = minio.sink(secret_access_key="not-the-right-one")
    assert "cannot list" in said(doctor(platform), "problem", "sinks.lake")


@pytest.mark.layouts("sqlite-shared")
def test_an_outbox_that_would_reuse_ids_is_a_problem(platform):
    database = platform.create_database("app")
    drain = {"kind": "event-drain", "database": database.url, "envelope": "plain", "sink": "lake"}
    for name, key in {"reusing": "/* AUTOINCREMENT */", "counting": "autoincrement"}.items():
        database.execute(f"CREATE TABLE {name} (id integer PRIMARY KEY {key}, payload text)")
        platform.configure(name, **drain, table=name, after_ship="delete")

    problems = said(doctor(platform), "problem")

    assert ("from reusing to" in problems, "from counting to" in problems) == (True, False)


def test_a_status_that_is_not_mapped_is_named(platform):
    platform.add_scope()
    platform.add_scope(status="Left")
    platform.configure("event-drain", sink="lake")

    assert "means nothing here: 'Left' =>" in said(doctor(platform), "warning")
