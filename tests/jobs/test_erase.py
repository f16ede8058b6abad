"""Erasing one subject: from the database, the state and the archives."""

import gzip
import itertools
import json
import sqlite3
import uuid
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa

from tests.support.crash import Blow
from tests.support.process import wait_until

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")
on_sqlite = pytest.mark.layouts("sqlite-shared")
on_postgres = pytest.mark.layouts("postgres-shared")

ADA, BOB = "lovelace@example.com", "bob@example.com"
BY_EMAIL = "--key", f"email={ADA}"
OLD, NEW = "2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"
MASK = {"invoices": {"email": "'erased'", "user_id": "NULL"}}
USER = "user_id integer REFERENCES users ON DELETE CASCADE"


@pytest.fixture
def db(platform):
    """Two users, each with an invoice and with activity, old and new."""
    db = platform.directory
    db.execute("CREATE TABLE users (id integer PRIMARY KEY, org text, email text)")
    db.execute(f"CREATE TABLE activity (id integer PRIMARY KEY, {USER}, at text, what text)")
    db.execute(f"CREATE TABLE invoices (id integer PRIMARY KEY, {USER}, email text)")
    for id, org, email in (1, "acme", ADA), (2, "globex", BOB):
        db.insert("users", {"id": id, "org": org, "email": email})
        db.insert("invoices", {"id": id, "user_id": id, "email": email})
        for n, at in enumerate([OLD, NEW]):
            db.insert("activity", {"id": 10 * id + n, "user_id": id, "at": at, "what": email})
    configure(platform)
    return db


def configure(platform, **keys):
    usual = {"mode": "on", "table": "users", "tenant_column": "org", "cascade": True, "mask": MASK}
    platform.configure("erase", database=platform.directory.url, **usual | keys)


def archive(platform):
    """Archive the old activity, and return the folder."""
    folder = platform.root / "cold"
    platform.config.setdefault("sinks", {})["cold"] = {"url": f"file://{folder}"}
    keys = {"table": "activity", "age_column": "at", "retain": "1d", "archive": "cold"}
    platform.configure("retention", mode="on", database=platform.directory.url, **keys)
    assert platform.run("retention").report["archived"] == 2
    return folder


def erase(platform, *flags):
    result = platform.sweeper("erase", "erase", *flags, "--json")
    assert "lovelace" not in result.stdout + result.stderr
    return result


def requests(platform):
    listed = platform.sweeper("erasures", "list", "--json").stdout
    return [json.loads(line) for line in listed.splitlines()]


def emails(db, table="users"):
    return sorted(row["email"] for row in db.rows(table))


def files_with(platform, text):
    """The files that hold the text: SQLite's databases and logs, and archives, unpacked."""

    def content(path):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    files = [path for path in platform.root.rglob("*") if path.is_file()]
    return [path.name for path in files if text.encode() in content(path)]


def path_of(db):
    return Path(db.url.removeprefix("sqlite:///"))


def test_a_subject_leaves_no_trace_and_cannot_be_restored(platform, db):
    archive(platform)
    configure(platform, archives={"retention": "user_id"})
    plan = erase(platform, *BY_EMAIL, "--dry-run")
    assert (plan.code, emails(db), requests(platform)) == (0, [BOB, ADA], [])

    result = erase(platform, *BY_EMAIL, "--reference", "DSR-114")

    assert (result.code, result.json["outcome"]) == (0, "ok"), result.stdout
    (request,) = requests(platform)
    receipt = request["receipt"]
    assert (request["status"], request["reference"]) == ("done", "DSR-114")
    assert receipt["tables"] == plan.json["report"]["tables"]
    assert receipt["archives"] == {"retention": {"objects": 1, "rows": 1, "exact": True}}
    assert "events that have been shipped" in receipt["unreached"]
    assert (emails(db), emails(db, "invoices")) == ([BOB], [BOB, "erased"])
    audit = platform.state.rows("sweeper_audit", job="erase", tenant_id="acme")
    assert sorted((row["table"], row["action"], row["rows"]) for row in audit) == [
        ("activity", "deleted", 1),
        ("invoices", "masked", 1),
        ("users", "deleted", 1),
    ]
    assert files_with(platform, "lovelace") == []
    assert [row["private"] for row in platform.state.rows("sweeper_tasks")] == [None]
    assert platform.sweeper("archive", "restore", "retention", "--all").code == 0
    assert [row["what"] for row in db.rows("activity")] == [BOB, BOB]


def test_a_subject_that_is_only_in_an_archive_is_erased_by_its_key(platform, db):
    archive(platform)
    db.execute("DELETE FROM activity WHERE user_id = 1")
    db.execute("DELETE FROM invoices WHERE user_id = 1")
    db.execute("DELETE FROM users WHERE id = 1")
    configure(platform, archives={"retention": "user_id"})

    assert "give its id" in erase(platform, *BY_EMAIL).stderr
    assert erase(platform, "--key", "id=11").code == 1
    assert erase(platform, "--key", "id=1").code == 0
    assert requests(platform)[0]["receipt"]["archives"]["retention"]["rows"] == 1


@on_sqlite
def test_the_receipt_names_an_archive_that_is_not_listed(platform, db):
    archive(platform)

    unreached = erase(platform, *BY_EMAIL).json["report"]["unreached"]

    assert "the archive of retention, which `archives` does not list" in unreached


@on_postgres
@pytest.mark.parametrize("key", ["email=lovelace@example.org", "id=lovelace", "mail=lovelace"])
def test_a_mistaken_key_fails_and_is_not_kept(platform, db, key):
    result = erase(platform, "--key", key)

    assert (result.code, [each["status"] for each in requests(platform)]) == (1, ["failed"])
    assert emails(db) == [BOB, ADA]
    assert "lovelace" not in str(platform.state.rows("sweeper_tasks"))


@on_sqlite
def test_a_key_that_matches_several_rows_needs_their_number(platform, db):
    db.insert("users", {"id": 3, "org": "globex", "email": ADA})

    assert "--rows" in erase(platform, *BY_EMAIL).stderr
    assert len(db.rows("users")) == 3
    assert erase(platform, *BY_EMAIL, "--rows", "2").code == 0
    assert emails(db) == [BOB]


def test_a_held_subject_waits_while_others_are_erased(platform, db):
    hold = platform.sweeper("legal-hold", "add", "--tenant", "acme", "--reason", "a case", "--json")

    held = erase(platform, *BY_EMAIL)
    assert (held.code, held.json["outcome"]) == (3, "held")
    assert erase(platform, "--key", "id=2", "--key", "org=globex").code == 0
    assert (emails(db), [each["status"] for each in requests(platform)]) == (
        [ADA],
        ["pending", "done"],
    )

    db.execute("UPDATE users SET email = 'changed meanwhile'")
    platform.sweeper("legal-hold", "release", hold.json["id"])
    assert platform.run("erase").report["erased"] == 1
    assert db.rows("users") == []


@on_sqlite
def test_a_job_in_plan_mode_keeps_a_request_until_it_is_cancelled(platform, db):
    configure(platform, mode="plan")
    assert [erase(platform, *BY_EMAIL).code for _ in range(2)] == [3, 3]
    assert erase(platform, "--key", "id=2").code == 3
    second, _ = requests(platform)
    assert platform.sweeper("erasures", "cancel", second["id"]).code == 0

    configure(platform)
    assert platform.run("erase").outcome == "ok"
    assert emails(db) == [BOB]


@on_sqlite
def test_a_row_that_would_still_refer_to_the_subject_stops_it_whole(platform, db):
    db.execute("CREATE TABLE notes (author integer REFERENCES users)")
    db.insert("notes", {"author": 1})

    for flags in ["--dry-run"], []:
        result = erase(platform, *BY_EMAIL, *flags)
        assert result.code == 1 and "notes(author)" in result.stdout
    assert emails(db, "invoices") == [BOB, ADA]

    configure(platform, unlink=["notes"])
    assert platform.run("erase").report["tables"]["notes"]["unlinked"] == 1


def test_a_mask_sets_a_key_only_where_it_leads_to_the_subject(platform, db):
    db.execute(
        "CREATE TABLE sales (buyer integer REFERENCES users, seller integer REFERENCES users)"
    )
    db.insert("sales", {"buyer": 1, "seller": 2})
    configure(platform, mask=MASK | {"sales": {"buyer": "NULL", "seller": "NULL"}})

    assert erase(platform, *BY_EMAIL).code == 0
    assert db.rows("sales") == [{"buyer": None, "seller": 2}]


@pytest.mark.parametrize("table", ["users", "activity"])
def test_a_trigger_that_keeps_a_row_fails_the_request(platform, db, table):
    trigger = f"CREATE TRIGGER soft BEFORE DELETE ON {table}"
    if db.url.startswith("sqlite"):
        db.execute(f"{trigger} BEGIN SELECT RAISE(IGNORE); END")
    else:
        db.execute(
            "CREATE FUNCTION keep() RETURNS trigger AS 'BEGIN RETURN NULL; END' LANGUAGE plpgsql"
        )
        db.execute(f"{trigger} FOR EACH ROW EXECUTE FUNCTION keep()")

    assert erase(platform, *BY_EMAIL).code == 1
    assert (requests(platform)[0]["status"], emails(db, "invoices")) == ("pending", [BOB, ADA])


@on_postgres
def test_an_error_does_not_quote_the_subject(platform, db):
    body = "BEGIN RAISE EXCEPTION ''not %'', OLD.email; END"
    db.execute(f"CREATE FUNCTION refuse() RETURNS trigger AS '{body}' LANGUAGE plpgsql")
    db.execute("CREATE TRIGGER no BEFORE DELETE ON users FOR EACH ROW EXECUTE FUNCTION refuse()")

    assert erase(platform, "--key", "id=1").code == 1


@on_postgres
def test_statistics_and_large_objects_go_too(platform, db):
    db.execute("CREATE TABLE photos (user_id integer REFERENCES users ON DELETE CASCADE, data oid)")
    db.execute("CREATE TABLE cards (user_id integer REFERENCES users ON DELETE CASCADE, name text)")
    db.execute("SELECT lo_from_bytea(70001, 'own'), lo_from_bytea(70002, 'shared')")
    db.execute("INSERT INTO photos VALUES (1, 70001), (1, 70002), (2, 70002)")
    db.execute("INSERT INTO cards VALUES (1, 'lovelace'), (1, 'lovelace')")
    db.execute("CREATE FUNCTION same() RETURNS trigger AS 'BEGIN RETURN NEW; END' LANGUAGE plpgsql")
    db.execute("CREATE TRIGGER log AFTER UPDATE ON invoices FOR EACH ROW EXECUTE FUNCTION same()")
    db.execute("ANALYZE users, activity, invoices, cards")
    db.execute("CREATE VIEW stats AS SELECT s::text FROM pg_stats s WHERE schemaname = 'public'")
    db.execute("CREATE VIEW objects AS SELECT oid::int8 AS number FROM pg_largeobject_metadata")
    assert "lovelace" in str(db.rows("stats"))

    unreached = erase(platform, *BY_EMAIL).json["report"]["unreached"]

    assert "any copy that the trigger log on invoices makes" in unreached
    assert "lovelace" not in str(db.rows("stats"))
    assert db.rows("objects") == [{"number": 70002}]


@on_sqlite
def test_the_applications_own_leftovers_go_and_its_rowids_stay(platform, db):
    with closing(sqlite3.connect(path_of(db), isolation_level=None)) as app:
        app.executescript(f"""
            PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF;
            CREATE TABLE drafts (body); CREATE VIRTUAL TABLE words USING fts5(body);
            INSERT INTO drafts VALUES ('{ADA * 500}'), ('kept'); DELETE FROM drafts WHERE rowid = 1;
            INSERT INTO words (rowid, body) VALUES (1, 'lovelace');
            CREATE TRIGGER unindex AFTER DELETE ON users
                BEGIN DELETE FROM words WHERE rowid = old.id; END;""")

        assert erase(platform, *BY_EMAIL).code == 0

        assert files_with(platform, "lovelace") == []
        assert app.execute("SELECT rowid FROM drafts").fetchall() == [(2,)]


@pytest.mark.layouts("sqlite-files", "postgres-schemas")
def test_an_id_that_repeats_between_stores_needs_a_scope(platform):
    scopes = platform.add_scopes(2)
    for scope in scopes:
        scope.store.execute("CREATE TABLE users (id integer PRIMARY KEY, email text)")
        scope.store.insert("users", {"id": 1, "email": ADA}, {"id": 2, "email": scope.id})
    platform.configure("erase", mode="on", table="users")

    assert erase(platform, "--key", "id=2").code == 1
    assert erase(platform, "--key", "id=2", "--scope", scopes[0].id).code == 0
    assert erase(platform, *BY_EMAIL, "--rows", "2").code == 0
    assert [emails(scope.store) for scope in scopes] == [[], [scopes[1].id]]


@on_sqlite
def test_rows_with_no_parent_keep_the_request_from_being_done(platform, db):
    archive(platform)
    db.execute("CREATE TABLE visits (user_id integer)")
    db.insert("visits", {"user_id": 1})
    for table, column in ("activity", "user_id"), ("invoices", "user_id"), ("users", "id"):
        db.execute(f"DELETE FROM {table} WHERE {column} = 1")
    children = [{"table": "visits", "on": {"user_id": "id"}}]
    configure(platform, archives={"retention": "user_id"}, children=children)

    result = erase(platform, "--key", "id=1")

    assert (result.code, "visits(user_id)" in result.stderr) == (1, True)


@on_sqlite
def test_a_scope_is_refused_where_there_are_none(platform, db):
    assert erase(platform, *BY_EMAIL, "--scope", "acme").code == 1
    assert (requests(platform)[0]["status"], emails(db)) == ("failed", [BOB, ADA])


@on_postgres
def test_a_policy_that_hides_rows_fails_the_request(platform, db):
    role = f"app_{uuid.uuid4().hex}"
    db.execute(f"CREATE ROLE {role} LOGIN; GRANT ALL ON users, activity, invoices TO {role}")
    db.execute("ALTER TABLE invoices ENABLE ROW LEVEL SECURITY; ANALYZE users")
    url = sa.make_url(db.url).set(username=role)
    platform.configure("erase", database=url.render_as_string(hide_password=False))

    result = erase(platform, *BY_EMAIL)
    assert (result.code, "BYPASSRLS" in result.stdout, emails(db)) == (1, True, [BOB, ADA])

    db.execute(f"ALTER ROLE {role} BYPASSRLS")
    for _ in range(2):
        assert "still hold the subject's key" in str(platform.run("erase").errors)
    assert (requests(platform)[0]["status"], emails(db)) == ("pending", [BOB])

    db.execute("ANALYZE users")
    unreached = platform.run("erase").report["unreached"]
    assert requests(platform)[0]["status"] == "done"
    assert "pg_stats of public.users, until its owner runs ANALYZE public.users" in unreached


@on_sqlite
def test_an_erasure_waits_for_an_approval_that_does_not_name_the_subject(platform, db):
    configure(platform, approval={"always": True})
    assert erase(platform, *BY_EMAIL).code == 4
    (approval,) = platform.state.rows("sweeper_approvals")
    assert "lovelace" not in str(approval)

    platform.sweeper("approve", approval["id"])
    assert platform.run("erase").report["erased"] == 1


@pytest.mark.slow
@on_sqlite
def test_a_request_is_finished_after_a_kill(platform, db):
    archive(platform)
    configure(platform, archives={"retention": "user_id"})
    assert erase(platform, "--key", "id=9").code == 1
    files = {path: path.read_bytes() for path in platform.root.rglob("*") if path.is_file()}

    for point in itertools.count(2, 9):
        if platform.fork("erase", "erase", *BY_EMAIL, blow=Blow(point)).wait() == 0:
            break
        platform.advance(timedelta(minutes=5))
        assert platform.run("erase").outcome == "ok", point
        request = requests(platform)[0]
        assert (request["status"], request["receipt"]["tables"]["users"]["deleted"]) == ("done", 1)
        archived = request["receipt"]["archives"]["retention"]
        assert archived["rows"] == 1 or not archived["exact"], point
        assert files_with(platform, "lovelace") == [], point
        for path in platform.root.rglob("*"):
            if path.is_file() and path not in files:
                path.unlink()
        for path, content in files.items():
            path.write_bytes(content)
    assert point > 20


@pytest.mark.slow
@on_sqlite
def test_a_worker_erases_for_the_command_and_for_the_api(platform, db):
    token = "t" * 40
    platform.config["api"] = {"tokens": {"ops": {"token": token, "role": "operator"}}}
    worker = platform.worker()
    wait_until(lambda: worker.get("/readyz").is_success)
    headers = {"Authorization": f"Bearer {token}"}

    assert erase(platform, "--key", "id=2", "--wait").json["trigger"] == "trigger"
    with httpx.Client(base_url=worker.url, headers=headers, trust_env=False) as client:
        body = {"key": {"email": ADA}}
        plan = client.post("/api/jobs/erase/erasures", json=body | {"dry_run": True}).json()
        assert plan["run"]["report"]["tables"]["users"]["deleted"] == 1
        stored = client.post("/api/jobs/erase/erasures", json=body)
        url = f"/api/erasures/{stored.json()['request']['id']}"
        wait_until(lambda: client.get(url).json()["finished_at"])

    assert (stored.status_code, db.rows("users")) == (202, [])
    assert "lovelace" not in worker.output
