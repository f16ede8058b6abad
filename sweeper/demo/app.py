"""The sample platform's apps, answering the jobs' hooks on loopback."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from sweeper.demo.platform import BROKEN_APP, OLD_APP, Platform

Answer = tuple[HTTPStatus, dict[str, Any]]


def reconcile(platform: Platform, app: str, expected: str) -> Answer:
    if app == BROKEN_APP:
        return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": "the report templates are missing"}
    if app == OLD_APP:
        return HTTPStatus.NOT_IMPLEMENTED, {"error": "this app predates the hook"}
    with platform.directory() as db:
        query = "SELECT serving_version_id FROM verticals WHERE slug = ?"
        (running,) = db.execute(query, [app]).fetchone()
    # Provisioning for any other version would earn a receipt for work that was not done.
    return HTTPStatus.OK if running == expected else HTTPStatus.CONFLICT, {"version": running}


def respond(platform: Platform, path: str, request: dict[str, Any]) -> Answer:
    _, app, action = path.split("/")
    if action == "operations":
        return HTTPStatus.OK, {"ran": request["operation"]}
    if action == "sync":
        with platform.directory() as db:
            query = "UPDATE connections SET unsynced = 0 WHERE id = ?"
            db.execute(query, [request["row"]["id"]])
        return HTTPStatus.OK, {"records": request["row"]["unsynced"]}
    return reconcile(platform, app, request["expectedVersion"])


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, platform: Platform, *args: Any) -> None:
        self.platform = platform
        super().__init__(*args)

    def do_POST(self) -> None:
        try:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, answer = respond(self.platform, self.path, request)
        except (ValueError, LookupError, TypeError):
            status, answer = HTTPStatus.BAD_REQUEST, {"error": "not a request that an app knows"}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since the terminal is the demo's."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 64  # the default of 5 is fewer than the worker calls at once


@contextmanager
def serve(platform: Platform) -> Iterator[str]:
    """Run the apps on a free port, and give their base URL."""
    with _Server(("127.0.0.1", 0), partial(_Handler, platform)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
