"""Threads that rest while units are quick."""

import string
import threading

from sweeper.toolkit import visit
from tests.engine import toy

pytestmark = toy.ONE_STATE


def test_resting_threads_return_once_units_wait(platform, app, monkeypatch):
    monkeypatch.setattr(visit, "_BRISK_SECONDS", 0.5)
    toy.add(platform, app, units=string.ascii_lowercase, concurrency=4)
    together = threading.Barrier(4, timeout=20)

    def respond(request):
        if request.scope_id in "wxyz":
            together.wait()

    app.respond = respond

    run = platform.run("toy")

    assert (run.outcome, run.report["done"], together.broken) == ("ok", 26, False)


def test_resting_threads_end_with_the_last_unit(platform, app, monkeypatch):
    monkeypatch.setattr(visit._Visitor, "_is_brisk", lambda self: True)  # as on a frozen clock
    toy.add(platform, app, units=string.ascii_lowercase, concurrency=4)

    assert platform.run("toy").report["done"] == 26
