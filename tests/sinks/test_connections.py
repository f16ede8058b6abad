"""HTTP connections are reused, and one whose server drips its answer is closed at the timeout."""

import threading
import time
from contextlib import suppress

import pytest

from sweeper import TimedOut, net
from tests.support.app import App, Handler


class Dripping(Handler):
    protocol_version = "HTTP/1.1"

    def send(self, reply):
        self.server.clients.add(self.client_address)
        if self.path != "/drip":
            super().send(reply)
            return
        self.close_connection = True
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nx: ")
            while True:
                self.wfile.write(b"x")
                time.sleep(0.02)  # too quick for any timeout on one read
        self.server.hung_up.set()


def test_a_reused_connection_is_closed_when_its_headers_never_end():
    with App() as app:
        app.RequestHandlerClass, app.clients, app.hung_up = Dripping, set(), threading.Event()
        assert net.request("GET", app.url, headers={}, timeout=30).status == 204

        with pytest.raises(TimedOut):
            net.request("GET", f"{app.url}/drip", headers={}, timeout=0.5)

        assert app.hung_up.wait(10)
        assert len(app.clients) == 1
        assert net.request("GET", app.url, headers={}, timeout=30).status == 204
