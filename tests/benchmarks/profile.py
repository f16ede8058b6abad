"""Where a sweeper's time goes, by py-spy's samples of its threads."""

import re
import sys
from collections import Counter
from pathlib import Path

RATE = 100  # samples a second
# What every job works through, so that naming it would say nothing of the job.
PLUMBING = r"db/|retry|background|net|state/database|engine/(passes|tenure|corner)"
OURS = re.compile(rf"(\S+) \((?:.*/)?(?:sweeper|jobs)/(?!{PLUMBING})([\w/]+)\.py")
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
        if not WAITING.search(stack):  # for another thread, whose own work is counted
            function, module = [("start-up", ""), *OURS.findall(stack)][-1]
            starting = "importlib" in stack or module.startswith(("cli", "__main__"))
            seconds[f"{module}:{function}" if module and not starting else "start-up"] += int(count)
    return ", ".join(f"{place} {count / RATE:.2f} s" for place, count in seconds.most_common(14))
