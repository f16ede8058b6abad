"""A row goes only once the sink is known to have all of it, and takes no other row along."""

from datetime import UTC, datetime, timedelta

import pytest

from sweeper import PassFailed
from sweeper.sinks.folder import FolderSink
from tests.jobs.event_drain.drain import pending

pytestmark = [pytest.mark.layouts("sqlite-shared", "postgres-shared"), pytest.mark.every_layout]

OLD = datetime(2020, 1, 1, tzinfo=UTC)
REMOVING = [{"after_ship": "delete"}, {"prune_after": "1h"}]
sqlite = pytest.mark.layouts("sqlite-shared")


@pytest.fixture
def events(shop):
    shop.execute("CREATE TABLE events (id bigint PRIMARY KEY, payload text, drained_at text)")
    shop.execute("INSERT INTO events VALUES (1, '1', NULL), (2, '2', NULL)")
    return shop


def deny(sink, name):
    raise PassFailed("AccessDenied")


@sqlite
@pytest.mark.parametrize("settings", [{}, *REMOVING])
def test_no_row_is_stamped_or_deleted_if_its_object_is_lost_or_altered(
    platform, drain, monkeypatch, settings
):
    scope, put = platform.add_scope(), FolderSink.put
    ids = scope.add_events(2)
    drain.configure(**settings)
    for fault, words in [
        (lambda sink, name, data: None, "does not have it"),
        (lambda sink, name, data: put(sink, name, data[:-1]), "other bytes"),
    ]:
        monkeypatch.setattr(FolderSink, "put", fault)
        assert words in drain.run().reason and pending(scope) == ids


@sqlite
@pytest.mark.parametrize("settings", REMOVING)
def test_no_row_is_removed_with_write_only_keys(platform, drain, monkeypatch, settings):
    scope = platform.add_scope()
    ids = scope.add_events(2)
    drain.configure(**settings)
    monkeypatch.setattr(FolderSink, "read", deny)

    assert "let its keys read" in drain.run().reason and pending(scope) == ids


def test_rows_stamped_without_read_back_ship_again_before_pruning(
    platform, drain, events, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(FolderSink, "read", deny)
        assert drain.run().report["shipped"] == 2
    platform.advance(timedelta(minutes=1))
    events.insert("events", id=3, payload="3")
    drain.run()
    drain.configure(prune_after="1h")
    platform.advance(timedelta(hours=2))

    report = drain.run().report

    assert (report["reshipped"], report["pruned"], drain.shipped()) == (2, 3, [1, 2, 3, 1, 2])
    assert platform.lake()[:2] == platform.lake()[3:]


def test_a_row_that_another_program_stamped_ships_before_pruning(platform, drain):
    scope = platform.add_scope()
    valid, invalid = scope.add_event(drained_at=OLD), scope.add_event(drained_at=OLD, pii_class="?")
    drain.configure(prune_after="1d")
    assert "ship again" in str(drain.run("--dry-run").notes)

    run = drain.run()

    assert (drain.shipped(), scope.store.values("outbox", "id")) == ([valid], [invalid])
    assert run.outcome == "partial" and invalid in str(run.errors)


@sqlite
def test_unverified_rows_are_not_pruned_while_the_sink_is_down(platform, drain):
    scope = platform.add_scope()
    ids = scope.add_events(2, drained_at=OLD)
    drain.configure(prune_after="1d")
    drain.break_sink()

    assert (drain.run().outcome, scope.store.values("outbox", "id")) == ("failed", ids)


@pytest.mark.parametrize("settings", REMOVING)
def test_a_row_that_changes_as_it_ships_ships_again(platform, drain, events, monkeypatch, settings):
    long = "[" + "0," * 20_000 + "0]"
    events.insert("events", id=3, payload=long)
    drain.configure(**settings)
    update = "UPDATE events SET payload = '9' WHERE id = 2"
    drain.while_shipping(monkeypatch, lambda: events.execute(update))

    report = drain.run().report
    assert (report["shipped"], report["backlog"]) == (2, 1)

    assert (drain.run().report["backlog"], platform.lake()[-1]["payload"]) == (0, 9)


@pytest.mark.parametrize("after_ship", ["stamp", "delete"])
def test_a_column_added_in_mid_pass_ships(platform, drain, events, monkeypatch, after_ship):
    drain.configure(after_ship=after_ship)
    migration = "ALTER TABLE events ADD COLUMN note text DEFAULT 'new'"
    drain.while_shipping(monkeypatch, lambda: events.execute(migration))

    assert "changed during the pass" in drain.run().reason

    assert (drain.run().report["shipped"], platform.lake()[-1]["note"]) == (2, "new")


def test_a_cascading_table_added_in_mid_pass_keeps_its_rows(drain, events, monkeypatch):
    def migrate():
        events.execute("CREATE TABLE parts (event bigint REFERENCES events ON DELETE CASCADE)")
        events.insert("parts", event=1)

    drain.configure(after_ship="delete")
    drain.while_shipping(monkeypatch, migrate)

    assert (drain.run().outcome, len(events.rows("parts"))) == ("failed", 1)


def on_delete(database, statement):
    body = f"BEGIN {statement}; END"
    if database.engine.name != "sqlite":
        database.execute(
            "CREATE FUNCTION react() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN {statement}; RETURN NULL; END $$"
        )
        body = "EXECUTE FUNCTION react()"
    database.execute(f"CREATE TRIGGER react AFTER DELETE ON events FOR EACH ROW {body}")


@pytest.mark.parametrize("settings", REMOVING)
@pytest.mark.parametrize("victim", ["parts", "events"])
def test_a_trigger_that_removes_other_rows_is_refused(platform, drain, events, settings, victim):
    events.execute("CREATE TABLE parts (id bigint)")
    events.insert("parts", id=3)
    events.insert("events", id=3, payload="{")
    on_delete(events, f"DELETE FROM {victim} WHERE id = 3")
    drain.configure(**settings)
    drain.run()
    platform.advance(timedelta(hours=2))

    assert f"other rows in {victim}" in drain.run().reason
    assert (len(events.rows("events")), len(events.rows("parts"))) == (3, 1)


def test_a_trigger_that_only_logs_is_fine(drain, events):
    events.execute("CREATE TABLE log (id bigint)")
    on_delete(events, "INSERT INTO log VALUES (OLD.id)")
    drain.configure(after_ship="delete")

    assert (drain.run().outcome, events.rows("events"), len(events.rows("log"))) == ("ok", [], 2)


def test_rows_of_no_known_scope_are_an_error_and_a_backlog(platform, drain):
    scope, gone = platform.add_scopes(2)
    ids = scope.add_events(1)
    gone.add_events(2)
    platform.directory.delete("scopes", scope_id=gone.id)

    run = drain.run()

    assert (run.outcome, run.report["backlog"], drain.shipped()) == ("partial", 2, ids)
    assert f"{gone.id}, which is not in the directory" in str(run.errors)


@pytest.mark.layouts("postgres-shared")
@pytest.mark.parametrize("settings", REMOVING)
def test_a_key_with_an_instant_is_found_in_any_zone(platform, drain, shop, settings):
    shop.execute(
        "CREATE TABLE events (id int, at timestamptz, drained_at timestamptz, PRIMARY KEY (id, at))"
    )
    shop.execute("INSERT INTO events VALUES (1, now(), NULL), (2, now(), NULL)")
    shop.execute(f"ALTER DATABASE \"{shop.engine.url.database}\" SET TimeZone = 'Asia/Tokyo'")
    drain.configure(batch=1, **settings)
    assert drain.run().report["shipped"] == 2
    if "prune_after" in settings:
        shop.execute("UPDATE events SET drained_at = '2020-01-01Z'")
        assert drain.run().report["reshipped"] == 2

    assert shop.rows("events") == []
