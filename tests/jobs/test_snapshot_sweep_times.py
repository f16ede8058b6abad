"""What snapshot-sweep takes for old, however a time is stored."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from tests.support import Raw

pytestmark = pytest.mark.every_layout

JOB = "snapshot-sweep"
NOW = datetime(2026, 1, 12, 12, tzinfo=UTC)
CUTOFF = NOW - timedelta(days=7)
SECOND = timedelta(seconds=1)

ENCODINGS = {
    "zulu": lambda time: f"{time:%Y-%m-%dT%H:%M:%SZ}",
    "micros": lambda time: f"{time:%Y-%m-%dT%H:%M:%S.%f}+00:00",
    "space": lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
    "east": lambda time: time.astimezone(timezone(timedelta(hours=14))).isoformat(),
    "west": lambda time: time.astimezone(timezone(-timedelta(hours=9, minutes=30))).isoformat(),
}


@pytest.fixture(autouse=True)
def job(platform):
    platform.freeze(NOW)
    platform.configure(JOB, delete_hook=platform.delete_hook, mode="on", retain="7d")


def sweep(platform, times, column_type=None, **mapping):
    """Sweep runs named for their times, and return the survivors and the report."""
    store = platform.add_scope().store
    if column_type:
        store.execute("ALTER TABLE machine_snapshots DROP COLUMN updated_at")
        store.execute(f"ALTER TABLE machine_snapshots ADD COLUMN updated_at {column_type}")
    if mapping:
        platform.config["fleet"]["tables"] = {"machine_snapshots": mapping}
    for name, time in times.items():
        store.insert("machine_snapshots", run_id=name, status="done", updated_at=time)
    run = platform.run(JOB)
    assert run.outcome == "ok", run
    return set(store.values("machine_snapshots", "run_id")), run.report["runs"]


def around(instant, encode=lambda time: time):
    times = {"before": instant - SECOND, "at": instant, "after": instant + SECOND}
    return {name: encode(time) for name, time in times.items()}


def test_a_run_goes_only_when_it_is_older_than_the_cutoff(platform):
    survivors, _ = sweep(platform, around(CUTOFF))

    assert survivors == {"at", "after"}


def test_a_fork_goes_a_second_after_its_expiry_and_not_a_second_before(platform):
    expired = platform.add_scope(kind="preview", expires_at=NOW - SECOND)
    unexpired = platform.add_scope(kind="preview", expires_at=NOW + SECOND)

    platform.run(JOB)

    assert (expired.row, unexpired.row["status"]) == (None, "active")


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_text_times_in_mixed_encodings_compare_as_instants(platform):
    times = {
        f"{encoding} {side}": Raw(text)
        for encoding, encode in ENCODINGS.items()
        for side, text in around(CUTOFF, encode).items()
    }

    survivors, _ = sweep(platform, times, "text", time_zone="UTC")

    assert survivors == {name for name in times if not name.endswith("before")}


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_expiry_in_any_encoding_compares_as_an_instant(platform, encoding):
    times = around(NOW, ENCODINGS[encoding])
    expired = platform.add_scope(kind="preview", expires_at=Raw(times["before"]))
    unexpired = platform.add_scope(kind="preview", expires_at=Raw(times["after"]))

    platform.run(JOB)

    assert (expired.row, unexpired.row["status"]) == (None, "active")


@pytest.mark.layouts("sqlite-files", "postgres-shared")
@pytest.mark.parametrize(("unit", "scale"), [("s", 1), ("ms", 10**3), ("us", 10**6)])
def test_epoch_numbers_are_read_in_the_declared_unit(platform, unit, scale):
    times = around(CUTOFF, lambda time: int(time.timestamp()) * scale)

    survivors, _ = sweep(platform, times, "bigint", time_format=f"epoch_{unit}")

    assert survivors == {"at", "after"}


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_number_in_no_declared_unit_is_never_old(platform):
    times = {"1970": 0, "2001": 10**9, "2100": 4_102_444_800, "julian": 2_451_545}

    survivors, report = sweep(platform, times | {"now": Raw(NOW.isoformat())}, "text")

    assert (survivors, report["unreadable"]) == ({*times, "now"}, 4)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_null_and_unreadable_times_are_kept_and_counted(platform):
    texts = [None, "", "yesterday", "now", "12:00", "2020-13-45T00:00:00Z", "2020-02-30", "2451545"]
    times = {repr(text): Raw(text) for text in texts}

    survivors, report = sweep(platform, times | {"old": Raw("2020-01-01T00:00:00Z")}, "text")

    assert survivors == set(times)
    assert (report["deleted"], report["unreadable"]) == (1, len(times))


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_times_with_no_zone_are_read_in_the_declared_one(platform):
    zone = "America/New_York"
    times = around(CUTOFF, lambda time: Raw(f"{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S}"))

    survivors, _ = sweep(platform, times, "timestamp", time_zone=zone)

    assert survivors == {"at", "after"}


@pytest.mark.layouts("postgres-shared")
@pytest.mark.parametrize(
    ("zone", "declared"),
    [("Asia/Tokyo", "timestamp DEFAULT now()"), ("America/Los_Angeles", "timestamp")],
)
def test_times_with_no_zone_are_read_in_the_databases_by_default(platform, zone, declared):
    name = platform.directory.engine.url.database
    platform.directory.execute(f"ALTER DATABASE \"{name}\" SET timezone = '{zone}'")
    times = around(CUTOFF, lambda time: time.astimezone(ZoneInfo(zone)).replace(tzinfo=None))

    survivors, _ = sweep(platform, times, declared)

    assert survivors == {"at", "after"}


@pytest.mark.layouts("postgres-shared")
def test_a_fork_that_expires_at_infinity_is_kept(platform):
    platform.add_scope(kind="preview", expires_at=Raw("infinity"))

    run = platform.run(JOB)

    assert (run.outcome, run.report["forks"]["eligible"]) == ("ok", 0)
    assert platform.directory.execute("SELECT status FROM scopes") == [("active",)]
