"""The `command` kind."""

import signal
import sys
from pathlib import Path

import pytest

from sweeper import Tail, conceal
from tests.support.process import wait_until

pytestmark = pytest.mark.layouts("sqlite-shared")
# A child and a grandchild in a session of its own, both deaf to SIGTERM.
STUBBORN = "trap '' TERM; setsid sleep 100 & echo $$ $! >> pids; wait"


def script(platform, text, **settings):
    platform.configure("command", mode="on", command=["sh", "-c", text], **settings)


def started(platform):
    """The ids that the script has written to `pids`, once it has."""
    file = platform.root / "pids"
    return wait_until(lambda: file.exists() and file.read_text().split())


def all_gone(pids):
    return not any(Path("/proc", pid).exists() for pid in pids)


def runs(platform):
    return platform.sweeper("runs", "--json").lines


def test_it_runs_with_no_shell_in_the_folder_and_environment_given(platform):
    (platform.root / "app").mkdir()
    code = "import os, sys; print(sys.argv[1], os.environ['N'], os.getcwd(), sys.stdin.read())"
    command = [sys.executable, "-c", code, "$HOME *; é"]
    platform.configure("command", mode="on", command=command, env={"N": 7}, cwd="app")

    run = platform.run("command")

    output = f"$HOME *; é 7 {platform.root}/app \n"
    assert (run.outcome, run.report) == ("ok", {"exit_code": 0, "output": output})


def test_a_failure_keeps_the_end_of_the_output(platform):
    script(platform, r"seq 100000; printf '\377\0\n'; echo no space left >&2; exit 3")

    run = platform.run("command")

    assert (run.outcome, run.reason) == ("failed", "it exited with 3: no space left")
    assert run.report["output"].endswith("100000\n\ufffd?\nno space left\n")
    assert len(run.report["output"]) == 4000


def test_it_only_plans_at_first_and_a_pause_of_deletes_holds_it(platform):
    platform.configure("command", command=["touch", "--", "a b", "--token", "it's-5ecret"])

    plan = platform.run("command")
    platform.configure("command", mode="on")
    platform.sweeper("pause", "--deletes")

    assert plan.notes[0] == "would run touch -- 'a b' --token '***'"
    assert platform.run("command").outcome == "held"
    assert not (platform.root / "a b").exists()


def test_the_secrets_of_the_whole_config_are_masked(platform, monkeypatch):
    monkeypatch.setenv("OPS", "api-5ecret-0123456789abcdef")
    platform.config["api"] = {"tokens": {"ops": {"token": "${OPS}", "role": "operator"}}}
    script(platform, "echo $OPS $PGPASSWORD", env={"PGPASSWORD": "pg-5ecret"})

    assert platform.run("command").report["output"] == "*** ***\n"


@pytest.mark.parametrize("padding", range(0, 24, 5))
def test_a_secret_that_either_end_of_the_tail_cuts_is_masked(padding):
    conceal(secret := "QZ" * 100 + "é" * 11)
    tail = Tail(4000)

    tail.add((secret * 999 + "." * padding + secret[:9]).encode())

    assert set(tail.text()) <= set("*.")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"command": ["ls -l"]}, "there is no shell"),
        ({"command": ["./sweeper.toml"]}, "is not executable"),
        ({"command": ["ls"], "cwd": "nowhere"}, "nowhere does not exist"),
    ],
)
def test_a_program_that_cannot_start_is_explained(platform, settings, words):
    platform.configure("command", mode="on", **settings)

    assert words in platform.run("command").reason
    assert words in platform.sweeper("doctor").stdout


def test_at_its_budget_it_is_ended_and_fails(platform):
    script(platform, STUBBORN, budget="1s", grace="100ms")

    run = platform.run("command")

    assert (run.outcome, run.reason) == ("failed", "it was stopped at its budget of 1s")
    assert (run.report["exit_code"], all_gone(started(platform))) == (-9, True)


@pytest.mark.slow
def test_what_it_leaves_running_is_ended(platform):
    script(platform, "sleep 100 & echo $! > pids")

    run = platform.run("command")

    assert (run.outcome, run.warnings) == ("ok", ["it left processes running, which were ended"])
    assert all_gone(started(platform))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "signal"])
def test_a_child_gets_the_whole_grace_though_its_parent_ends_at_once(platform, how):
    child = "trap 'sleep 1.5; echo tidied; exit' TERM; echo $$ > pids; sleep 100 & wait"
    script(platform, f"({child}) & wait")
    platform.config["state"]["lease"] = "2s"
    process = platform.spawn("run", "command", "--json")
    started(platform)

    if how == "cancel":
        platform.sweeper("cancel", runs(platform)[0]["id"])
    else:
        process.send_signal(signal.SIGTERM)

    run = process.result().json
    assert (run["outcome"], run["report"]["output"]) == ("interrupted", "tidied\n")


@pytest.mark.slow
def test_a_pause_lets_a_running_command_finish(platform):
    script(platform, "echo $$ > pids; until [ -e go ]; do sleep 0.05; done; sleep 0.7")
    process = platform.spawn("run", "command", "--json")
    started(platform)

    platform.sweeper("pause", "--deletes")
    (platform.root / "go").touch()

    assert process.result().json["outcome"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_it_ends_with_its_worker_or_lease_and_its_slot_is_not_run_again(platform, number):
    script(platform, STUBBORN, every="1d", grace="100ms")
    platform.config["state"]["lease"] = "2s"
    worker = platform.worker()
    pids = started(platform)

    worker.send_signal(number)

    wait_until(lambda: all_gone(pids))
    if number == signal.SIGSTOP:
        worker.kill()
    platform.configure("clock", kind="command", mode="on", command=["true"], every="1s")
    platform.worker()
    wait_until(lambda: all(r["finished_at"] for r in runs(platform) if r["job"] == "command"))
    seen = len(runs(platform))
    wait_until(lambda: len(runs(platform)) >= seen + 2)
    outcome = "interrupted" if number == signal.SIGTERM else "lost"
    assert [r["outcome"] for r in runs(platform) if r["job"] == "command"] == [outcome]
