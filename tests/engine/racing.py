"""Commands in real processes that start together, or die at a chosen call."""

import os
import pkgutil
import signal

from tests.support.crash import processes
from tests.support.process import PATIENCE, invoke


def race(platform, *entrants):
    """Each entrant is an actor, how far ahead its clock is, and a command. Gives their results."""
    config, barrier = platform.write_config(), processes.Barrier(len(entrants))
    results = processes.Queue()
    for place, entrant in enumerate(entrants):
        arguments = [config, barrier, results, place, *entrant]
        processes.Process(target=_enter, args=arguments, daemon=True).start()
    return [result for _, result in sorted(results.get(timeout=PATIENCE) for _ in entrants)]


def die_at(platform, module, function, *argv):
    arguments = [module, function, ["-c", platform.write_config(), *argv]]
    child = processes.Process(target=_die, args=arguments, daemon=True)
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == -signal.SIGKILL


def _enter(config, barrier, results, place, actor, ahead, argv):
    from sweeper.state import clock

    read = clock.read
    clock.read = lambda connection: read(connection) + ahead
    os.environ["SWEEPER_ACTOR"] = actor
    invoke("-c", config, "approvals")  # so that imports decide no race
    barrier.wait(PATIENCE)
    results.put((place, invoke("-c", config, *argv)))


def _die(module, function, argv):
    setattr(pkgutil.resolve_name(module), function, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    invoke(*argv)
