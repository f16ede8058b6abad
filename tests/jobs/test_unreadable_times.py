"""A pass that can read none of a table's times fails, and says what they look like."""

import pytest

MILLISECONDS = 1_700_000_000_000


def site(platform, type, values, **settings):
    db = platform.create_database("site")
    db.execute(f"CREATE TABLE t (id integer PRIMARY KEY, at {type})")
    db.insert("t", *({"id": n, "at": value} for n, value in enumerate(values)))
    keys = {"database": db.url, "table": "t", "age_column": "at", "retain": "30d"}
    platform.configure("old", kind="retention", mode="on", **keys | settings)
    return db


@pytest.mark.parametrize(
    ("type", "value", "settings", "said"),
    [
        (
            "bigint",
            MILLISECONDS,
            {"time_format": "epoch_s"},
            '9999999999999, which time_format = "epoch_ms"',
        ),
        ("bigint", MILLISECONDS // 1000, {}, '"epoch_s" reads as a time in 2023'),
        ("text", "Nov 14, 2023", {}, "'aaa 99, 9999', which is neither"),
    ],
)
def test_retention_fails_in_a_plan_too(platform, type, value, settings, said):
    db = site(platform, type, [None, value], **settings)

    for run in platform.run("old", "--dry-run"), platform.run("old"):
        assert (run.code, "no time in t.at can be read" in run.reason) == (1, True)
        assert said in run.reason and str(value) not in run.reason
    assert len(db.rows("t")) == 2


@pytest.mark.parametrize("values", [[], [None], ["", "0", "0001-01-01T00:00:00Z"]])
def test_times_that_mean_never_are_no_failure(platform, values):
    site(platform, "text", values)

    assert platform.run("old").outcome == "ok"


@pytest.mark.layouts(dialect="sqlite", shared=True)
@pytest.mark.parametrize(
    ("job", "settings", "table", "row"),
    [
        (
            "snapshot-sweep",
            {"retain": "7d"},
            "machine_snapshots",
            {"run_id": "r", "status": "done", "updated_at": MILLISECONDS},
        ),
        ("snapshot-sweep", {"retain": "7d"}, "hook_log", {"id": 1, "at": MILLISECONDS}),
        (
            "snapshot-sweep",
            {},
            "scopes",
            {"scope_id": "f", "kind": "preview", "expires_at": MILLISECONDS},
        ),
        (
            "reap",
            {"archived_after": "7d"},
            "scopes",
            {"scope_id": "a", "status": "archived", "archived_at": MILLISECONDS},
        ),
        (
            "reap",
            {"deleting_after": "7d"},
            "tenants",
            {"tenant_id": "t", "status": "deleting", "deleting_at": MILLISECONDS},
        ),
    ],
)
def test_so_does_every_kind_that_goes_by_a_time(platform, job, settings, table, row):
    platform.add_scope()
    platform.directory.insert(table, row)
    platform.configure(job, mode="on", **settings)

    run = platform.run(job)

    assert (run.code, 'time_format = "epoch_ms"' in run.stderr.replace("\\", "")) == (1, True)
