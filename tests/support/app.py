"""A scriptable HTTP app on loopback.

A test scripts its answers, points a hook at it and reads what it was asked:

    app.respond = lambda request: Reply(501) if request.scope_id == old.id else Reply(204)
    platform.configure("provision-reconcile", hook={"url": app.url})
    platform.run("provision-reconcile")
    assert old.id in app.scope_ids
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]  # names in lower case
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def scope_id(self):
        return self.json["scopeId"]


@dataclass(frozen=True)
class Reply:
    status: int = 204
    body: Any = b""  # bytes go as they are, anything else as JSON
    headers: dict[str, str] = field(default_factory=dict)


class App(ThreadingHTTPServer):
    """Records `requests` and answers with `respond(request)`: a Reply, or None for 204."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.respond = lambda request: None
        self._released = threading.Event()

    @property
    def scope_ids(self):
        """The scope of each request, in order of arrival."""
        return [request.scope_id for request in self.requests]

    def hang(self, request=None):
        """A `respond` that blocks until `release()` or the end of the test."""
        self._released.wait()

    def release(self):
        self._released.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.release()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:  # the caller died halfway through its request
            return
        request = Request(self.command, self.path, headers, body)
        self.server.requests.append(request)
        reply = self.server.respond(request) or Reply()
        with suppress(ConnectionError):  # the caller may have timed out
            self.send(reply)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def send(self, reply):
        body, headers = reply.body, reply.headers
        if not isinstance(body, bytes):
            body, headers = (
                json.dumps(body).encode(),
                {"content-type": "application/json"} | headers,
            )
        self.send_response(reply.status)
        for name, value in ({"content-length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
