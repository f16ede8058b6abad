"""What the guarded change does for any verb: the request, the batches and a row that fails."""

import pytest
import sqlalchemy as sa

from sweeper import (
    NOBODY,
    DestructiveSettings,
    Done,
    Kind,
    Report,
    RowChange,
    Rows,
    delete,
    guarded,
    unguarded,
)

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")

OLD = "2020-01-01T00:00:00Z"


class Blanked(Report):
    blanked: Done = 0


def people(sweep, store):
    return Rows.within(sweep, store, store.tables.named("people"))


def blank(sweep, settings, report):
    class Blank(RowChange):
        verb = "blank"

        def find(self, store):
            rows = people(sweep, store)
            return rows.where(rows.table["email"].is_not(None))

        def apply(self, batch):
            update = sa.update(batch.table.sql).where(batch.condition).values(email=None)
            report.add("blanked", count := batch.database.change(update))
            return count

    guarded(sweep, Blank(sweep, sweep.guard.as_of, sweep.fleet.stores()))


def skip_the_guard(sweep, settings, report):
    (store,) = sweep.fleet.stores()
    with unguarded(sweep, "they are copies", NOBODY):
        sum(delete(sweep, people(sweep, store)))


def misname_the_tally(sweep, settings, report):
    (store,) = sweep.fleet.stores()
    sweep.guard.check(sweep.guard.as_of)
    sum(delete(sweep, people(sweep, store)))


BLANK = Kind(DestructiveSettings, Blanked, blank)
UNGUARDED = Kind(DestructiveSettings, Report, skip_the_guard)
MISNAMED = Kind(DestructiveSettings, Report, misname_the_tally)


@pytest.fixture
def db(platform):
    """Ten people, of whom the fourth must keep an email address."""
    platform.add_scope()
    db = platform.directory
    columns = "id integer PRIMARY KEY, at text, email text CHECK (email IS NOT NULL OR id <> 4)"
    db.execute(f"CREATE TABLE people ({columns})")
    db.insert("people", *({"id": n, "at": OLD, "email": "a@example.com"} for n in range(1, 11)))
    return db


def configure(platform, kind, **keys):
    platform.configure("job", kind=f"{__name__}:{kind}", mode="on", batch_pause="1ms", **keys)


def test_a_row_that_the_database_rejects_stays_alone(platform, db):
    configure(platform, "BLANK", batch=6)

    run = platform.run("job")

    assert (run.outcome, run.report["blanked"]) == ("partial", 9)
    assert [error["unit"] for error in run.errors] == ["people id=4"]
    assert [row["id"] for row in db.rows("people") if row["email"]] == [4]


@pytest.mark.parametrize("archive", [False, True])
def test_retention_deletes_around_a_row_that_a_trigger_protects(platform, db, archive):
    if platform.layout.dialect == "sqlite":
        db.execute(
            "CREATE TRIGGER hold BEFORE DELETE ON people WHEN old.id = 4"
            " BEGIN SELECT raise(ABORT, 'on hold'); END"
        )
    else:
        db.execute(
            "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql"
            " AS $$BEGIN RAISE 'on hold'; END$$"
        )
        db.execute(
            "CREATE TRIGGER hold BEFORE DELETE ON people FOR EACH ROW WHEN (old.id = 4)"
            " EXECUTE FUNCTION hold()"
        )
    keys = {"table": "people", "age_column": "at", "retain": "1d"}
    keys |= {"archive": "lake"} if archive else {}
    platform.configure("job", kind="retention", mode="on", **keys)

    run = platform.run("job")

    assert (run.outcome, run.report["deleted"], db.values("people", "id")) == ("partial", 9, [4])
    assert ["on hold" in error["error"] for error in run.errors] == [True]
    if archive:
        assert platform.sweeper("archive", "restore", "job", "--all").code == 0
        assert len(db.rows("people")) == 10


def test_an_approver_is_told_the_true_verb(platform, db):
    configure(platform, "BLANK", max_rows=9)

    assert platform.run("job").outcome == "blocked"
    (request,) = platform.sweeper("approvals", "--json").lines
    assert "would blank 10 rows" in request["plan"]


def test_only_unguarded_skips_the_guard_and_no_plan_can(platform, db):
    configure(platform, "UNGUARDED", max_rows=1)

    assert "a plan tried to make a change" in platform.run("job", "--dry-run").reason
    assert len(db.rows("people")) == 10
    assert (platform.run("job").outcome, db.rows("people")) == ("ok", [])


def test_deleting_what_was_never_tallied_is_no_quiet_success(platform, db):
    configure(platform, "MISNAMED")

    run = platform.run("job")

    assert (run.outcome, run.reason) == ("failed", "the guard was given no tally of 'rows'")
