"""Properties of durations and schedules, on generated values."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import example, given
from hypothesis import strategies as st

from sweeper.config.duration import Duration
from sweeper.config.schedule import Cron, Every

MILLISECONDS = {
    "w": 604_800_000,
    "d": 86_400_000,
    "h": 3_600_000,
    "min": 60_000,
    "s": 1000,
    "ms": 1,
}
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]

fixed_parts = st.dictionaries(st.sampled_from(list(MILLISECONDS)), st.integers(0, 999), min_size=1)
moments = st.integers(1_600_000_000_000, 2_100_000_000_000).map(
    lambda ms: datetime.fromtimestamp(ms / 1000, UTC)
)
# Clocks in those zones change on these days or the next, where cron is hardest.
near_clock_changes = st.builds(
    lambda day, seconds: datetime.fromisoformat(f"2026-{day}T00:00Z") + timedelta(seconds=seconds),
    st.sampled_from(["03-08", "03-29", "04-04", "10-03", "10-25", "11-01"]),
    st.integers(0, 86_400),
)
crons = st.builds(
    lambda minute, hour, days, zone: Cron(f"{minute} {hour} {days}", zone),
    st.sampled_from(["0", "30", "*/20", "15,45"]),
    st.sampled_from(["*", "1", "2", "1-3", "*/6"]),
    st.sampled_from(["* * *", "1 * *", "* * 0", "31 * *"]),
    st.sampled_from(ZONES),
)
intervals = st.builds(Every, st.timedeltas(timedelta(milliseconds=1), timedelta(days=30)))


def written(parts):
    return " ".join(f"{count}{unit}" for unit, count in parts.items())


@given(fixed_parts)
def test_a_duration_is_the_sum_of_its_parts(parts):
    total = sum(count * MILLISECONDS[unit] for unit, count in parts.items())

    assert Duration.parse(written(parts)) == timedelta(milliseconds=total)


@given(fixed_parts, st.integers(0, 600), moments)
def test_a_printed_duration_gives_the_same_cutoff(parts, months, now):
    duration = Duration.parse(written(parts | {"mo": months}))

    assert Duration.parse(str(duration)).before(now) == duration.before(now)


@given(fixed_parts, st.integers(0, 600), moments)
def test_subtracting_a_duration_never_gives_a_later_cutoff_than_the_calendar(parts, months, now):
    duration = Duration.parse(written(parts | {"mo": months}))

    assert now - duration <= duration.before(now) <= now


@given(crons | intervals, moments | near_clock_changes)
@example(Cron("30 2 * * *", "Europe/Berlin"), datetime(2026, 10, 25, 1, 15, tzinfo=UTC))
def test_each_moment_lies_between_two_neighbouring_slots(schedule, moment):
    latest, following = schedule.latest(moment), schedule.after(moment)

    assert latest <= moment < following
    assert schedule.after(latest) == following
    assert schedule.latest(following) == following


@given(st.integers(0, 23), st.integers(0, 59), st.sampled_from(ZONES), near_clock_changes)
def test_a_daily_cron_has_one_slot_on_each_local_day(hour, minute, zone, moment):
    cron = Cron(f"{minute} {hour} * * *", zone)

    slots = [cron.latest(moment), cron.after(moment)]

    first, second = (slot.astimezone(ZoneInfo(zone)).date() for slot in slots)
    assert second - first == timedelta(days=1)
