"""Draining a shared store, with envelope and payload validated."""

import json
import shutil
import statistics
from functools import partial
from pathlib import Path

import msgspec
import tomli_w

from tests.benchmarks.drain_data import SCHEMA, fill
from tests.benchmarks.frame import Comparison, Figure, SqliteOriginal, run_python, time_python
from tests.support import read_lake

EVENTS = 200_000
PENDING = "SELECT count(*) FROM outbox WHERE drained_at IS NULL"


def beside_the_floor(bench):
    events, sweeper = bench.scaled(EVENTS), Sweeper(bench)
    for database in bench.databases():
        for scopes in (100, bench.scaled(10_000)):
            fill(database, scopes, valid=events)
            floor = Baseline(bench, "floor")
            seconds = bench.medians(
                partial(sweeper.seconds, database, events), partial(floor.seconds, database)
            )
            shipped = by_id(sweeper.lake)
            assert len(shipped) == events and shipped == by_id(floor.lake), "the lakes differ"
            work = f"drain {events:,} events, {scopes:,} scopes, {database.dialect}"
            yield Comparison(f"{work}, beside the floor", *seconds, at_most=1.1)


def beside_the_alternatives(bench):
    events, sweeper = bench.scaled(EVENTS), Sweeper(bench)
    dlt, loop = Baseline(bench, "dlt", stamps=False), Baseline(bench, "loop", sweeper.schema)
    for database in bench.databases():
        fill(database, 100, valid=events)
        ours, by_dlt, by_loop = bench.medians(
            partial(sweeper.seconds, database, events),
            partial(dlt.seconds, database),
            partial(loop.seconds, database),
        )
        assert [len(read_lake(each.lake, len)) for each in (sweeper, dlt, loop)] == [events] * 3
        work = f"drain {events:,} events, 100 scopes, {database.dialect}"
        yield Comparison(f"{work}, beside dlt", ours, by_dlt)
        yield Comparison(f"{work}, beside a plain loop", ours, by_loop)


def ten_times_the_events(bench):
    few, sweeper = bench.scaled(EVENTS), Sweeper(bench)
    for database in bench.databases():
        base, _ = sweeper.measure(database, 100, valid=few)
        seconds, megabytes = sweeper.measure(database, 100, valid=10 * few)
        work = f"drain {10 * few:,} events, {database.dialect}"
        yield Comparison(f"{work}, beside {few:,}", seconds, base, at_most=12)
        yield Figure(f"{work}: memory", megabytes, "MB", under=250)


def large_payloads(bench):
    events, sweeper = bench.scaled(300), Sweeper(bench)
    for database in bench.databases():
        _, megabytes = sweeper.measure(database, 100, valid=events, payload_bytes=1 << 20)
        work = f"drain {events:,} events of 1 MiB, {database.dialect}: memory"
        yield Figure(work, megabytes, "MB", under=250)


def idle(bench):
    many, few, sweeper = bench.scaled(100_000), bench.scaled(1000), Sweeper(bench)
    for database in bench.databases():
        seconds = [sweeper.measure(database, n, stamped=10 * n)[0] for n in (many, few)]
        work = f"idle drain, {many:,} scopes and {10 * many:,} stamped rows, {database.dialect}"
        yield Comparison(f"{work}, beside {few:,} scopes", *seconds, at_most=2)


def behind_a_quarantine(bench):
    """Few good events, so that shipping them does not hide what the quarantine costs."""
    invalid, valid = bench.scaled(100_000), bench.scaled(1000)
    for database, clean in zip(bench.databases(), bench.databases("clean"), strict=True):
        sweeper, untroubled = Sweeper(bench), Sweeper(bench, "untroubled")
        fill(clean, 100, valid=valid)
        fill(database, 100, invalid=invalid, valid=valid)
        sweeper.drain(database, shipped=valid, refused=invalid, quarantined=invalid)
        seconds = bench.medians(
            partial(sweeper.seconds, database, valid, quarantined=invalid),
            partial(untroubled.seconds, clean, valid),
        )
        work = f"drain {valid:,} events behind {invalid:,} quarantined, {database.dialect}"
        yield Comparison(f"{work}, beside none", *seconds, at_most=2)


class Sweeper:
    """An installation that has run once, so that no trial pays for making the state."""

    def __init__(self, bench, name="sweeper"):
        self._repeats = bench.repeats
        self._folder = emptied(bench.folder / name)
        self.lake = self._folder / "lake"
        self.schema = emptied(self._folder / "schemas") / "order.placed.json"
        self.schema.write_text(json.dumps(SCHEMA))
        nothing = SqliteOriginal(self._folder)
        fill(nothing, 1)
        self.drain(nothing, shipped=0, quarantined=0)

    def drain(self, database, **expected):
        """What one pass over a fresh copy uses. Its report must be as expected."""
        config = self._folder / "sweeper.toml"
        settings = {
            "fleet": {"directory": database.fresh_copy()},
            "sinks": {"lake": {"url": str(emptied(self.lake))}},
            "jobs": {"event-drain": {"sink": "lake", "schemas": "schemas", "budget": "1h"}},
        }
        config.write_text(tomli_w.dumps(settings))
        usage = run_python("-m", "sweeper", "-c", config, "run", "event-drain", "--json")
        report = json.loads(usage.stdout)["report"]
        assert {key: report[key] for key in expected} == expected, report
        assert database.ask_copy(PENDING) == expected["quarantined"]
        return usage

    def seconds(self, database, events, quarantined=0):
        return self.drain(database, shipped=events, refused=0, quarantined=quarantined).seconds

    def measure(self, database, scopes, valid=0, **rows):
        """Fill the database. The median seconds of draining it, and the most megabytes."""
        fill(database, scopes, valid=valid, **rows)
        trials = [self.drain(database, shipped=valid, quarantined=0) for _ in range(self._repeats)]
        return statistics.median(t.seconds for t in trials), max(t.megabytes for t in trials)


class Baseline:
    """The script `drain_NAME.py`, which takes a database's URL, a folder, and `arguments`."""

    def __init__(self, bench, name, *arguments, stamps=True):
        self.lake = bench.folder / name
        self._script = Path(__file__).with_name(f"drain_{name}.py")
        self._arguments = arguments
        self._stamps = stamps

    def seconds(self, database):
        url = database.fresh_copy()
        seconds = time_python(self._script, url, emptied(self.lake), *self._arguments)
        assert (database.ask_copy(PENDING) == 0) == self._stamps
        return seconds


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def by_id(lake):
    """Each event's fields as raw JSON, oldest event first."""
    fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    return sorted(read_lake(lake, fields), key=lambda event: bytes(event["id"]))
