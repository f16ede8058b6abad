"""A config mistake exits 2 and names the file, the key and the problem."""

import pytest

from tests.support.process import invoke

FLEET = '[fleet]\ndirectory = "sqlite:///d.db"\n'
DRAIN = FLEET + '[sinks.lake]\nurl = "lake"\n[jobs.event-drain]\nsink = "lake"\n'
RECONCILE = FLEET + "[jobs.provision-reconcile]\n"

MISTAKES = [
    ("[jobs", "not valid TOML", "end of document"),
    ("a =\u00a01", "not valid TOML", "NO-BREAK SPACE"),
    ("[state]\nlease = \u201c1s\u201d", "not valid TOML", "LEFT DOUBLE QUOTATION MARK"),
    ("\na = " + "9" * 5000, "not valid TOML", "64 bits (at line 2)"),
    ("a = " + "[" * 5000, "not valid TOML", "nested too deep"),
    ("[jobs.a]\nb" + ".b" * 1200 + " = 1", "jobs.a" + ".b" * 31, "at most 32 deep"),
    (DRAIN + "mode = 0x" + "f" * 5000, "jobs.event-drain.mode", "64 bits"),
    (DRAIN + 'table = "a\\u0000"', "jobs.event-drain.table", "NUL"),
    ("[job.x]", "job", "did you mean 'jobs'"),
    ("jobs = 1", "jobs", "expected a table"),
    ("[jobs.event-drian]", "jobs.event-drian.kind", "did you mean 'event-drain'"),
    ('[jobs."a/b"]', "jobs.a/b", "a name is"),
    (DRAIN + 'evry = "1m"', "jobs.event-drain.evry", "did you mean 'every'"),
    (DRAIN + "batch = -1", "jobs.event-drain.batch", "a whole number >= 1"),
    (DRAIN + "batch = 1.5", "jobs.event-drain.batch", "a whole number"),
    (DRAIN + "batch = true", "jobs.event-drain.batch", "a whole number"),
    (DRAIN + "every = 30", "jobs.event-drain.every", "a number and a unit"),
    (DRAIN + 'mode = "plann"', "jobs.event-drain.mode", "did you mean 'plan'"),
    (DRAIN + 'cron = "61 * * * *"', "jobs.event-drain.cron", "bad minute"),
    (DRAIN + 'cron = "@daily"\nevery = "1m"', "jobs.event-drain.cron", "cannot both"),
    (DRAIN + 'timezone = "Mars/Base"', "jobs.event-drain.timezone", "not a time zone"),
    (DRAIN + 'schemas = "~nobody-at-all/x"', "jobs.event-drain.schemas", "not a folder"),
    (DRAIN + 'columns = { typ = "t" }', "jobs.event-drain.columns.typ", "did you mean 'type'"),
    (DRAIN + 'table = "${NOT_SET}"', "jobs.event-drain.table", "NOT_SET is not set"),
    (DRAIN + '[jobs.b]\nkind = "event-drain"\nsink = "lake"', "jobs.b", "the same table"),
    (DRAIN + '[jobs.b]\nkind = "event-drain"\nsink = "lak"', "jobs.b.sink", "mean 'lake'"),
    (DRAIN + '[state]\nurl = "mysql://db"', "state.url", "absolute or postgresql://"),
    (DRAIN + '[state]\nurl = "sqlite:///s.db?mode=ro"', "state.url", "no options"),
    (FLEET + '[jobs.snapshot-sweep]\nretain = "0d"', "jobs.snapshot-sweep.retain", "than zero"),
    (FLEET + "[fleet.tables.scope]", "fleet.tables.scope", "did you mean 'scopes'"),
    (FLEET + "[fleet.tables.outbx]", "fleet.tables.outbx", "did you mean 'outbox'"),
    (FLEET + 'tables.standing.columns.rn = "r"', "fleet.tables.standing.columns.rn", "mean 'run'"),
    (FLEET + "tables.scopes.values.Live = 1", "fleet.tables.scopes.values.Live", "mean 'live'"),
    ("[jobs.snapshot-sweep]", "jobs.snapshot-sweep", "needs a [fleet]"),
    (RECONCILE, "jobs.provision-reconcile.hook", "required"),
    (RECONCILE + "hook = {}", "jobs.provision-reconcile.hook", "either `url` or `call`"),
    (RECONCILE + 'hook.call = "absent:f"', "jobs.provision-reconcile", "cannot load absent:f"),
    (RECONCILE + 'hook.call = "quits:f"', "jobs.provision-reconcile", "SystemExit"),
    *(
        (RECONCILE + f'hook.url = "{url}"', "jobs.provision-reconcile.hook.url", problem)
        for url, problem in [
            ("127.0.0.1/x", "must start with http"),
            ("http://127.0.0.1:80a/", "bad host or port"),
            ("http://[::1/", "bad host or port"),
        ]
    ),
]


@pytest.mark.parametrize(("text", "key", "problem"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_a_mistake_is_one_line_with_the_file_the_key_and_the_problem(tmp_path, text, key, problem):
    config = tmp_path / "sweeper.toml"
    config.write_text(text)
    (tmp_path / "quits.py").write_text("raise SystemExit('no settings')")

    result = invoke("-c", config, "run", "--all")

    assert (result.code, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert line.startswith(f"error: {config}: {key}: ")
    assert problem in line
    assert not (tmp_path / "sweeper.db").exists()


@pytest.mark.parametrize(("name", "problem"), [("absent", "no config file"), ("", "cannot read")])
def test_a_config_that_cannot_be_read_is_a_mistake(tmp_path, name, problem):
    result = invoke("-c", tmp_path / name, "status")

    assert result.code == 2
    assert problem in result.stderr


@pytest.mark.layouts("sqlite-shared")
@pytest.mark.parametrize(
    ("job", "key", "others"),
    [
        ("retention", "retain", {"table": "outbox", "age_column": "occurred_at"}),
        ("snapshot-sweep", "retain", {}),
        ("file-archive", "retain", {"folder": "files", "archive": "lake"}),
        ("event-drain", "prune_after", {"sink": "lake"}),
        ("reap", "archived_after", {}),
        ("reap", "deleting_after", {}),
        ("reap", "keep_runs", {"archived_after": "1y"}),
    ],
)
def test_a_bare_m_is_refused_wherever_it_says_how_long_data_is_kept(platform, job, key, others):
    platform.configure(job, **others)
    section = platform.config["state"] if key == "keep_runs" else platform.config["jobs"][job]
    section[key] = "12m"

    result = platform.sweeper("run", job)

    assert result.code == 2
    assert f'{key}: "12m" could mean minutes or months; write "12min" or "12mo"' in result.stderr


@pytest.mark.layouts("sqlite-shared")
def test_an_interval_cannot_be_months(platform):
    platform.configure("snapshot-sweep", every="1mo")

    assert "for months use `cron`" in platform.sweeper("run", "snapshot-sweep").stderr
