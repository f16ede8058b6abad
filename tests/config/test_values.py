"""Durations, references, URLs and encodings."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest

from sweeper.config.duration import Duration
from sweeper.config.file import ConfigFile
from sweeper.config.interpolation import interpolate
from sweeper.config.urls import DatabaseUrl, fill_url
from sweeper.errors import Mistake, SweeperError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("500ms", 0.5), ("1h30m", 5400), ("1.5h", 5400), (" 7 Days ", 604800), ("0s", 0)],
)
def test_a_duration_is_read_and_prints_as_itself(text, seconds):
    duration = Duration.parse(text)

    assert duration == timedelta(seconds=seconds) == Duration.parse(str(duration))


@pytest.mark.parametrize(
    "text", [30, "30", "", "-1s", "1h30", "1M", "1.5mo", "101y", "1,5h", "99999999d"]
)
def test_an_ambiguous_or_invalid_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"unit|months|limit"):
        Duration.parse(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a${GIVEN}b", "ayesb"),
        ("${EMPTY:-else}", "else"),
        ("${NOT_SET:-}", ""),
        ("$${GIVEN} $GIVEN", "${GIVEN} $GIVEN"),
        ("${file:mounted}", "from-a-file"),
        ("${NOT_SET:-s/{scope_id}.db}", "s/{scope_id}.db"),
        ("${GIVEN:-s/{scope_id}.db}", "yes"),
        ("${NOT_SET:-${GIVEN}}", "yes"),
        ("${GIVEN:-${NOT_SET}}", "yes"),
    ],
)
def test_references_are_filled(tmp_path, monkeypatch, text, value):
    monkeypatch.setenv("GIVEN", "yes\n")
    monkeypatch.setenv("EMPTY", "")
    (tmp_path / "mounted").write_bytes(b"from-a-file\r\n")

    assert interpolate(text, tmp_path) == value


@pytest.mark.parametrize("text", ["${NOT_SET}", "${OPEN", "${}", "${file:absent}"])
def test_a_reference_that_cannot_be_filled_is_a_mistake(tmp_path, text):
    with pytest.raises(Mistake):
        interpolate(text, tmp_path)


def test_a_password_from_the_environment_may_hold_any_character(tmp_path, monkeypatch):
    monkeypatch.setenv("PW", "p@ss/w%41rd#?a=b")

    url = DatabaseUrl.parse(interpolate("postgres://app:${PW}@db/x", tmp_path), tmp_path)

    assert (str(url), url.password) == ("postgresql://app@db/x", "p@ss/w%41rd#?a=b")


@pytest.mark.parametrize(
    ("text", "shown", "password"),
    [
        ("sqlite:///../a b.db", "sqlite:////etc/a b.db", None),
        ("sqlite:////var/a.db", "sqlite:////var/a.db", None),
        ("postgresql+psycopg://u:a@b@db:1/x", "postgresql://u@db:1/x", "a@b"),
        ("postgresql://db/x?password=p&sslmode=allow", "postgresql://db/x?sslmode=allow", "p"),
    ],
)
def test_a_database_url_is_shown_resolved_and_without_its_password(text, shown, password):
    url = DatabaseUrl.parse(text, Path("/etc/sweeper"))

    assert (str(url), url.password) == (shown, password)


@pytest.mark.parametrize("template", ["http://{v}.apps.example/", "sqlite:///scopes/{v}.db"])
@pytest.mark.parametrize("value", ["a/b", "..", "", None])
def test_a_value_cannot_change_the_rest_of_a_template(template, value):
    with pytest.raises(SweeperError):
        fill_url(template, {"v": value})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    config = tmp_path / "sweeper.toml"
    config.write_text('[state]\nurl = "sqlite:///é.db"\n', encoding, newline=newline)

    assert ConfigFile(config).state().url.address == str(tmp_path / "é.db")


@pytest.mark.parametrize(
    ("text", "now", "cutoff"),
    [
        ("1mo", "2026-03-31T10:00Z", "2026-02-28T10:00Z"),
        ("6 months", "2026-12-29T10:00Z", "2026-06-29T10:00Z"),
        ("1y", "2028-02-29T10:00Z", "2027-02-28T10:00Z"),
        ("1.5y2d12min", "2026-12-29T10:00Z", "2025-06-27T09:48Z"),
    ],
)
def test_months_and_years_go_by_the_calendar(text, now, cutoff):
    duration, now, cutoff = Duration.parse(text), *map(datetime.fromisoformat, (now, cutoff))

    assert duration.before(now) == cutoff == Duration.parse(str(duration)).before(now)
    assert now - duration <= cutoff  # a kind that subtracts it never deletes early
