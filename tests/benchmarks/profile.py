"""Where a sweeper's time goes, by py-spy's samples of its threads."""

import re
import sys
from collections import Counter
from pathlib import Path

RATE = 100  # samples a second
# What every job works through, so that naming it would say nothing of the job.
PLUMBING = "db/|retry|background|state/|engine/(?:passes|tenure|corner)|cli/|__main__"
OURS = re.compile(rf"(\w+) \([^;]*/(?:sweeper|jobs)/(?!{PLUMBING})[\w/]+\.py")
WAITING = re.compile(r"\((?:.*/)?(threading|concurrent/futures/thread)\.py[^;]*$")


def sampled(command, path):
    """The command, made to leave its samples at `path`."""
    spy = Path(sys.executable).with_name("py-spy")
    options = f"record --format raw --rate {RATE} --idle --nonblocking --full-filenames --output"
    return [spy, *options.split(), path, "--", *command]


def summary(path):
    """The seconds spent in each of our functions, and in what it calls of others' code."""
    seconds = Counter()
    for line in path.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        # A sample may be torn. A thread may be waiting for another, whose own work is counted.
        if count.isdecimal() and not WAITING.search(stack):
            callers = [] if "importlib" in stack else OURS.findall(stack)
            seconds[">".join(callers[-2:]) or "start-up"] += int(count)
    return ", ".join(f"{place} {count / RATE:.2f} s" for place, count in seconds.most_common(14))
