"""Stopping a worker between passes."""

import signal
import threading

from tests.engine import toy
from tests.support import Reply, wait_until


@toy.ONE_STATE
def test_sigusr1_lets_the_pass_under_way_end_and_starts_no_other(platform, app):
    called, released = threading.Event(), threading.Event()

    def respond(request):
        called.set()
        released.wait(30)
        return Reply(200, {})

    app.respond = respond
    toy.add(platform, app, every="200ms")
    worker = platform.worker(env=toy.ENV)
    wait_until(called.is_set)

    worker.send_signal(signal.SIGUSR1)
    wait_until(lambda: not worker.get("/readyz").is_success)
    released.set()

    assert worker.result().code == 0
    assert [(run["outcome"], run["report"]["done"]) for run in toy.history(platform)] == [("ok", 3)]
