"""`save_progress` lets a killed run keep its report."""

import os
import signal

from sweeper import JobSettings, Kind
from sweeper.state import runs
from tests.engine import toy

pytestmark = toy.BOTH_STATES


def stored_report(sweep):
    with sweep.job_state.read() as tx:
        return runs.get(tx, sweep.run.id).report


def die_after_saving(sweep, settings, report):
    """Saves at 1 item, in the first second, at 2 items, after it, and at 3 items, at once."""
    report.add("done")
    sweep.save_progress()
    assert stored_report(sweep) is None

    sweep.sleep(1)
    for _ in range(2):
        report.add("done")
        sweep.save_progress()

    if sweep.plan:
        assert stored_report(sweep) is None
    else:
        os.kill(os.getpid(), signal.SIGKILL)


DYING = Kind(JobSettings, toy.Tally, die_after_saving)


def test_a_lost_run_keeps_the_report_that_it_last_saved(platform):
    platform.configure("toy", kind=f"{__name__}:DYING")

    assert platform.spawn("run", "toy", env=toy.ENV).result().code == -signal.SIGKILL
    platform.state.execute("UPDATE sweeper_leases SET expires_at = '2000-01-01 00:00:00.000000'")
    toy.look(platform)

    [run] = toy.history(platform)
    assert (run["outcome"], run["report"]["done"]) == ("lost", 2)


@toy.ONE_STATE
def test_a_plan_saves_no_progress(platform):
    platform.configure("toy", kind=f"{__name__}:DYING", mode="plan")

    assert platform.run("toy").outcome == "planned"
