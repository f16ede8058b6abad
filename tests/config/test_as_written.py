"""Files as editors save them and names as users choose them, through whole passes."""

import uuid
from pathlib import Path
from urllib.parse import quote

import pytest

from sweeper.config.urls import fill_url
from sweeper.errors import SweeperError
from tests.support import wait_until
from tests.support.process import invoke

PASSWORD = "p@ss/w%rd#1?"


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_a_config_from_windows_archives_a_table_of_reserved_words(platform):
    db, folder = platform.directory, platform.root / "Mes données #1 (100%)"
    db.execute('CREATE TABLE "Order" ("Select" integer PRIMARY KEY, "When" timestamptz)')
    folder.mkdir()
    config = folder / "réglages d'été.toml"

    for encoding, retain, table, mode in [
        ("utf-8-sig", "7 days", "Order", "on"),
        ("utf-16", "7D", "Order", "ON"),
        ("utf-8", "1\xa0Week", '"Order"', "On"),
    ]:
        db.execute('DELETE FROM "Order"')
        db.insert("Order", *({"Select": n, "When": platform.ago(days=n)} for n in (6, 8)))
        text = f"""
            sinks.cold.url = "à garder"
            [jobs.old]\t
            kind = "retention"
            database = "{db.url.replace("postgresql:", "postgres:")}"
            table = '{table}'
            age_column = "When"
            where = '''
                "Select" > 0  -- déjà vu
            '''
            retain = "{retain}"
            archive = "cold"
            mode = "{mode}"
        """
        config.write_text(text, encoding, newline="\r\n")

        result = invoke("-c", config, "run", "old")

        assert (result.code, db.values("Order", "Select")) == (0, [6]), result
    assert len(list((folder / "à garder").rglob("*.gz"))) == 3
    assert invoke("-c", config, "archive", "restore", "old", "--all").code == 0
    assert db.values("Order", "Select") == [6, 8]


@pytest.mark.layouts("sqlite-files")
def test_schemas_and_migrations_from_windows_mean_the_same(platform):
    scope = platform.add_scope()
    good, _ = (scope.add_event(payload={"city": city}) for city in ("Malmö", "Malmo"))
    for name, text, encoding in [
        ("schémas/order.placed.JSON", '{"$ref":\n"la%20ville.json"}', "utf-8-sig"),
        ("schémas/la ville.json", '{"properties":\n{"city": {"const": "Malmö"}}}', "utf-16"),
        ("à faire/1 Città.SQL", "-- one\nCREATE TABLE city AS SELECT 'Malmö\nC' n;\n", "utf-16"),
    ]:
        (platform.root / name).parent.mkdir(exist_ok=True)
        (platform.root / name).write_text(text, encoding, newline="\r\n")
    platform.configure("event-drain", sink="lake", schemas="schémas")
    platform.configure("scope-migration", folder="à faire", mode="on")

    assert platform.sweeper("run", "--all").code == 0

    assert [event["id"] for event in platform.lake()] == [good]
    assert scope.store.values("city", "n") == ["Malmö\nC"]


@pytest.fixture
def role(platform, postgres):
    """A role of which the test's server, which trusts all others, asks the password."""
    name = f"user_{uuid.uuid4().hex}"
    postgres.execute(f"CREATE ROLE {name} LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
    rules = Path(platform.directory.execute("SHOW hba_file")[0][0])
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    postgres.execute("SELECT pg_reload_conf()")
    return name


@pytest.mark.layouts("postgres-shared")
def test_a_password_logs_in_however_it_is_given(platform, role, monkeypatch):
    place = platform.directory.url.partition("@")[2]
    platform.configure("event-drain", sink="lake")
    monkeypatch.setenv("DB_PASSWORD", f"{PASSWORD}\n")
    (platform.root / "password").write_text(f"{PASSWORD}\r\n", "utf-8-sig")

    def run(password):
        platform.config["fleet"]["directory"] = f"postgres://{role}:{password}@{place}"
        return platform.run("event-drain")

    wait_until(lambda: "authentication failed" in str(run("not-the-one").reason))
    for form in (PASSWORD, quote(PASSWORD, safe=""), "${DB_PASSWORD}", "${file:password}"):
        assert run(form).outcome == "ok", form


@pytest.mark.layouts("sqlite-shared")
def test_a_secret_and_an_id_reach_an_app_as_text(platform, app, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", "ends-in-a-newline\n")
    scope_id = "../x?y=1#\r\nx-more: 'é"
    scope = platform.add_scope(scope_id=scope_id, vertical="a.example/", provisioned_version_id="")
    hook = {"url": app.url + "/{vertical}/{scope_id}", "headers": {"x-key": "${HOOK_TOKEN}"}}
    platform.configure("provision-reconcile", hook=hook)

    assert platform.run("provision-reconcile").outcome == "ok"

    [request] = app.requests
    assert request.path == "/a.example%2F/..%2Fx%3Fy%3D1%23%0D%0Ax-more%3A%20%27%C3%A9"
    assert (request.scope_id, request.headers["x-key"]) == (scope_id, "ends-in-a-newline")
    assert "x-more" not in request.headers
    assert scope.row["provisioned_version_id"] == "v1"


def test_a_vertical_cannot_name_another_host():
    template = "https://{vertical}.apps.example/go"

    assert fill_url(template, {"vertical": "shop"}) == "https://shop.apps.example/go"
    for vertical in ("a.example/", "a.example#", "a.example?", "a.example\\", "a@b", "a:1", "a\n"):
        with pytest.raises(SweeperError, match="cannot be part of a host"):
            fill_url(template, {"vertical": vertical})


@pytest.mark.layouts("sqlite-files")
def test_a_scope_id_cannot_name_another_file_or_write_on_the_terminal(platform):
    outside = platform.add_scope()
    outside.add_events(1)
    outside.update(status="reaped")
    decoy = outside.store.path.rename(platform.root / "x.sqlite")
    before = decoy.read_bytes()
    for scope_id in ("../x", str(platform.root / "x"), "../\x1b[2J\nx"):
        platform.add_scope(scope_id=scope_id, storage=False)
    platform.config["fleet"]["stores"] = "sqlite:///scopes/{scope_id}.sqlite"
    platform.configure("event-drain", sink="lake")

    run = platform.run("event-drain")

    assert ["part of a file's name" in error["error"] for error in run.errors] == [True] * 3
    assert (decoy.read_bytes(), platform.lake()) == (before, [])
    for shown in (run.stderr, platform.sweeper("failing").stdout):
        assert "[2J" in shown
        assert "\x1b" not in shown
        assert "\nx" not in shown
