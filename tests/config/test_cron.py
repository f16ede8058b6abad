"""Cron means what it meant to the scheduler that it was pasted from, or is refused by name."""

from datetime import UTC, datetime

import pytest

from sweeper.config.file import ConfigFile
from sweeper.errors import Mistake
from sweeper.loader import load_jobs

MONDAY = datetime(2026, 1, 5, 12, tzinfo=UTC)


@pytest.fixture
def settings(tmp_path):
    def load(cron, more=""):
        config = tmp_path / "sweeper.toml"
        job = f"[jobs.snapshot-sweep]\ncron = '''{cron}'''\n{more}"
        config.write_text(f'[fleet]\ndirectory = "sqlite:///d.db"\n{job}')
        return load_jobs(ConfigFile(config))["snapshot-sweep"].settings

    return load


@pytest.mark.parametrize(
    ("cron", "slot"),
    [
        ("0 3 * * ?", "01-06T03:00"),
        ("0 3 15 * ?", "01-15T03:00"),
        ("0 3 ? * fri", "01-09T03:00"),
        ("0 3 ? * SAT-SUN", "01-10T03:00"),
        ("0 3 ? * FRI#3", "01-16T03:00"),
        ("0 15 10 ? * MON-FRI", "01-06T10:15"),
        ("30 15 10 L * ?", "01-31T10:15:30"),
        ("CRON_TZ=Asia/Tokyo 0 3 * * *", "01-05T18:00"),
        ('TZ="america/new_york"\n@daily', "01-06T05:00"),
        # As released.
        ("0 3 * * 1", "01-12T03:00"),
        ("0 0 3 * * SUN-SAT", "01-06T03:00"),
        ("0 3 LW * *", "01-30T03:00"),
        ("0 3 * JUL WED", "07-01T03:00"),
        ("0 3 * * 5L", "01-30T03:00"),
        ("0 3 * * 1#2", "01-12T03:00"),
    ],
)
def test_the_next_slot(settings, cron, slot):
    assert settings(cron).schedule.after(MONDAY) == datetime.fromisoformat(f"2026-{slot}Z")


@pytest.mark.parametrize(
    ("cron", "problem"),
    [
        ("0 3 ? * 1", "numbered weekday"),
        ("0 0 3 ? * 6L", "numbered weekday"),
        ("0 3 * * ? *", "ends with a year"),
        ("0 3 ? * MON *", "ends with a year"),
        ("0 0 3 * * *", "has six fields"),
        ("0 3 * * * 2027", "ends with a year"),
        ("cron(0 3 * * ? *)", "AWS"),
        ("0 0 3 * * ? *", "seven fields"),
        ("? 3 * * *", "only as its day"),
        ("H/15 * * * *", "has H"),
        ("0 3 15W * *", "has W"),
        ("0 3 L-2 * *", "counts back"),
        ("0 3 * * L", "Saturday"),
        ("@every 5m", "interval"),
        ("@reboot", "none of @hourly"),
        ("0 3 * * * /usr/bin/purge", "a command"),
        ("", "wrong number of fields"),
        ("TZ=UTC+3 0 3 * * *", "not a time zone"),
    ],
)
def test_what_schedulers_disagree_on_is_refused_by_name(settings, cron, problem):
    with pytest.raises(Mistake, match=rf"snapshot-sweep\.cron: .*{problem}"):
        settings(cron)


def test_a_prefix_sets_the_zone_of_the_job(settings):
    cron = "CRON_TZ=Asia/Tokyo 0 0 3 * * ?"

    assert settings(cron).timezone.key == "Asia/Tokyo"
    assert str(settings(cron, 'timezone = "asia/tokyo"').schedule) == "0 3 * * * Asia/Tokyo"
    with pytest.raises(Mistake, match=r"timezone: .*another zone"):
        settings(cron, 'timezone = "UTC"')
