"""The command line, as an operator uses it."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import Reply
from tests.support.process import invoke

pytestmark = pytest.mark.layouts("sqlite-files")

JOB = "provision-reconcile"
STATE_COMMANDS = [
    "status",
    "runs",
    "failing",
    f"pause {JOB}",
    "resume --all",
    f"retry {JOB}",
    "quarantine list",
]


@pytest.fixture
def scope(platform, app):
    platform.configure(JOB, hook={"url": app.url})
    return platform.add_scope(provisioned_version_id=None)


def test_the_config_is_the_last_flag_then_the_variable_then_the_default(tmp_path, monkeypatch):
    for name in ("sweeper", "variable", "before", "after"):
        (tmp_path / f"{name}.toml").write_text(f'state.url = "sqlite:///{name}.db"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SWEEPER_CONFIG", raising=False)

    assert "/sweeper.db" in invoke("status").stderr
    monkeypatch.setenv("SWEEPER_CONFIG", "variable.toml")
    assert "/variable.db" in invoke("status").stderr
    assert "/sweeper.db" in invoke("status", "-c", "sweeper.toml").stderr
    assert "/before.db" in invoke("-c", "before.toml", "quarantine", "list").stderr
    assert "/after.db" in invoke("-c", "before.toml", "status", "-c", "after.toml").stderr


@pytest.mark.parametrize("command", [*STATE_COMMANDS, "show 01", "cancel 01"])
def test_inspecting_or_steering_never_creates_a_state(tmp_path, command):
    config = tmp_path / "sweeper.toml"
    config.touch()

    result = invoke("-c", config, *command.split())

    assert (result.code, list(tmp_path.iterdir())) == (2, [config])
    assert "there is no state" in result.stderr


@pytest.mark.parametrize("command", STATE_COMMANDS)
def test_inspecting_or_steering_needs_only_the_state_and_names_it(platform, scope, command):
    platform.run(JOB)
    platform.config["fleet"]["directory"] = "${NOT_SET}"
    platform.configure(JOB, hook={"call": "absent:function"})

    text, data = platform.sweeper(*command.split()), platform.sweeper(*command.split(), "--json")

    assert (text.code, data.code) == (0, 0)
    assert text.stderr == f"state {platform.state.url}; no live workers\n"
    assert text.stdout.strip()
    assert isinstance(data.json, dict)


def test_a_run_is_found_by_either_end_of_its_id_unless_that_is_ambiguous(platform, scope):
    first, _ = platform.run(JOB), platform.run(JOB)

    for part in (first.id, first.id[:16], first.id[-8:].lower()):
        assert platform.sweeper("show", part, "--json").json == first
    for part in (first.id[:2], "ZZZZZZZZ", "%", ""):
        assert platform.sweeper("show", part).code == 2


def test_runs_are_listed_newest_first_in_pages_and_by_filter(platform, scope):
    old, plan, new = platform.run(JOB), platform.run(JOB, "--dry-run"), platform.run(JOB)

    def ids(*flags):
        return [line["id"] for line in platform.sweeper("runs", "--json", *flags).lines]

    page = platform.sweeper("runs", "--limit", "2")
    header, *rows = (line.split()[:3] for line in page.stdout.splitlines())
    assert header == ["ID", "JOB", "OUTCOME"]
    assert rows == [[new.id, JOB, "ok"], [plan.id, JOB, "planned"]]
    assert f"--before {plan.id}" in page.stderr
    assert ids("--before", plan.id) == [old.id]
    assert ids("--outcome", "planned", "--since", "1h") == [plan.id]
    assert ids("--since", "2999-01-01") == []


def test_markup_and_escape_codes_in_an_apps_error_are_printed_as_text(platform, scope, app):
    app.respond = lambda request: Reply(500, b"[red]no\x1b[2J")
    run = platform.run(JOB)

    for command in (["failing"], ["show", run.id]):
        shown = platform.sweeper(*command).stdout
        assert scope.id in shown
        assert r"[red]no\x1b[2J" in shown


def test_a_paused_job_is_held_until_it_is_resumed(platform, scope):
    platform.run(JOB)
    platform.sweeper("pause", JOB, "--reason", "a restore", "--for", "2h")

    assert "a restore" in platform.sweeper("status").stdout
    assert platform.run(JOB).code == 3
    platform.sweeper("resume", JOB)
    assert platform.run(JOB).code == 0


@pytest.mark.parametrize(
    ("argv", "problem"),
    [
        (["run"], "--all"),
        (["run", "provision-reconcil"], "did you mean"),
        (["run", JOB, "--scope", ""], "empty"),
        (["run", JOB, "--tenant", ""], "empty"),
        (["pause", "provision-reconcil"], "did you mean"),
        (["pause", JOB, "--all"], "exactly one"),
        (["pause", JOB, "--scope", "a", "--scope", "b"], "--scope can be given only once"),
        (["archive", "restore", JOB, "--run=a", "--run", "b"], "--run can be given only once"),
        (["quarantine", "list", "--scope", "a", "--scope", "b"], "only once"),
        (["pause", JOB, "--for", "2"], "unit"),
        (["runs", "--outcome", "faild"], "did you mean 'failed'"),
        (["runs", "--since", "yesterday"], "neither a time"),
        (["quarantine", "show", JOB, "7"], "no quarantined event"),
        (["worker", "--listen", "127.0.0.1:x"], "127.0.0.1:x"),
    ],
)
def test_bad_usage_exits_2_and_says_why(platform, scope, argv, problem):
    platform.run(JOB)

    result = platform.sweeper(*argv)

    assert (result.code, result.stdout) == (2, "")
    assert problem in result.stderr


def test_every_command_that_takes_a_job_refuses_a_misspelt_one(platform, scope):
    platform.run(JOB)
    commands = [
        *("trigger {}", "pause {}", "resume {}", "retry {}", "runs --job {}", "failing {}"),
        *("incidents {}", "incidents {} --end 01", "approvals --job {}", "approvals 01 --job {}"),
        *("quarantine list {}", "quarantine show {} 7", "quarantine retry {}"),
        *("quarantine discard {} 7", "archive list {}", "archive verify {}"),
    ]
    for command in commands:
        result = platform.sweeper(*command.format(JOB[:-1]).split())

        assert (result.code, f"did you mean {JOB!r}" in result.stderr) == (2, True), command


def test_a_terminal_gets_a_progress_bar_and_the_result_stays_clean(platform, scope):
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "sweeper", "-c", platform.write_config(), "run", JOB, "--json"]
    env = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                screen += chunk
        os.close(ours)
        [line] = process.stdout.readlines()

    assert (process.returncode, line[:1]) == (0, b"{")
    assert "reconciled 1" in screen.decode()
    assert "pass.finished" not in screen.decode()
