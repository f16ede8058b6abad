"""A sink or a store that fails loses nothing and holds up nothing else."""

import pytest

from tests.jobs.event_drain.drain import JOB, pending

pytestmark = pytest.mark.every_layout


def forbid_stamps(store):
    if store.layout.dialect == "sqlite":
        body = "BEGIN SELECT RAISE(ABORT, 'no stamps'); END"
    else:
        store.execute(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN RAISE 'no stamps'; END $$"
        )
        body = "EXECUTE FUNCTION refuse()"
    store.execute(f"CREATE TRIGGER refuse BEFORE UPDATE ON {{outbox}} {body}")


def allow_stamps(store):
    store.execute(
        "DROP TRIGGER refuse" + ("" if store.layout.dialect == "sqlite" else " ON {outbox}")
    )


@pytest.mark.parametrize("after_ship", ["stamp", "delete"])
def test_a_sink_outage_stamps_and_quarantines_nothing(platform, drain, after_ship):
    scope = platform.add_scope()
    ids = scope.add_events(5)
    drain.configure(batch=2, after_ship=after_ship)
    obstacle = drain.break_sink()

    runs = [drain.run(), drain.run()]

    assert [(run.code, run.outcome) for run in runs] == [(1, "failed")] * 2
    assert "lake" in str(runs[0])
    assert (pending(scope), drain.quarantined()) == (ids, {})
    assert platform.sweeper("failing", JOB, "--json").json["units"] == []

    obstacle.unlink()
    assert (drain.run().outcome, drain.shipped()) == ("ok", ids)


def test_a_row_that_could_not_be_stamped_ships_again_with_the_same_id(platform, drain):
    scope = platform.add_scope()
    ids = scope.add_events(2)
    forbid_stamps(scope.store)

    run = drain.run()

    assert run.outcome == "failed"
    assert "no stamps" in str(run)
    assert drain.shipped() == pending(scope) == ids

    allow_stamps(scope.store)
    assert drain.run().outcome == "ok"
    assert (drain.shipped(), pending(scope)) == (ids + ids, [])


@pytest.mark.layouts(shared=False)
def test_a_missing_corrupt_or_unstampable_store_fails_alone(platform, drain):
    missing = platform.add_scope(storage=False)
    corrupt, stubborn, healthy = platform.add_scopes(3)
    corrupt.store.corrupt()
    stubborn.add_events(5)
    forbid_stamps(stubborn.store)
    ids = healthy.add_events(5)
    drain.configure(batch=2)

    run = drain.run()

    assert (run.code, run.outcome, run.error_count) == (1, "partial", 3)
    assert {error["unit"] for error in run.errors} == {missing.id, corrupt.id, stubborn.id}
    assert (drain.shipped(healthy), pending(healthy)) == (ids, [])
    assert not missing.store.exists()


@pytest.mark.layouts("sqlite-files")
def test_a_store_that_keeps_failing_backs_off_unless_it_is_named(platform, drain):
    scope = platform.add_scope()
    event = scope.add_event()
    aside = scope.store.path.rename(platform.root / "aside")
    drain.run()
    drain.run()
    aside.rename(scope.store.path)

    waiting = drain.run()
    assert (waiting.outcome, waiting.more, drain.shipped()) == ("failed", False, [])

    drain.run("--scope", scope.id)
    assert (drain.shipped(), drain.run().outcome) == ([event], "ok")


@pytest.mark.layouts(shared=True)
def test_a_shared_store_without_its_outbox_fails_the_pass(platform, drain):
    platform.add_scope().store.execute("DROP TABLE {outbox}")

    run = drain.run()

    assert (run.code, run.outcome) == (1, "failed")
    assert platform.layout.table("outbox") in str(run)


@pytest.mark.layouts("sqlite-shared")
def test_a_mistyped_database_fails_the_pass_and_is_not_created(platform, drain):
    drain.configure(database="sqlite:///typo.db", envelope="plain")

    assert drain.run().outcome == "failed"
    assert not (platform.root / "typo.db").exists()
