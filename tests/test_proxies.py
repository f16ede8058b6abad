"""Requests go through the proxy that the environment names, unless `NO_PROXY` covers them."""

import os
import socket
from contextlib import suppress

import pytest

from sweeper import SweeperError, Transient, net
from sweeper.proxies import proxy_for
from tests.support.app import App, Handler
from tests.support.process import free_port


@pytest.fixture(autouse=True)
def _no_proxies_or_kept_connections(monkeypatch):
    monkeypatch.setattr(net, "_idle", [])
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxy():
    """It answers by itself, and forwards nothing."""
    with App() as proxy:
        yield proxy


class Socks(Handler):
    """Takes a SOCKS5 connection to an IPv4 address, and then answers in its place."""

    def handle(self):
        self.rfile.read(3)
        self.wfile.write(b"\5\0")
        asked = self.rfile.read(10)
        self.server.target = f"http://{socket.inet_ntoa(asked[4:8])}:{int.from_bytes(asked[8:])}"
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        super().handle()


class NotSocks(Handler):
    def handle(self):
        with suppress(OSError):
            self.rfile.read(3)
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")


def get(url):
    return net.request("GET", url, headers={}, timeout=30)


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [("", False), ("fd00::/8,10.0.0.0/8", False), ("fd00::/8, 127.0.0.0/8", True)],
)
def test_ranges_in_no_proxy_are_obeyed(app, proxy, monkeypatch, no_proxy, direct):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", no_proxy)

    assert get(app.url).status == 204
    assert (len(app.requests), len(proxy.requests)) == (direct, not direct)


@pytest.mark.parametrize(
    ("entry", "covered", "not_covered"),
    [
        ("10.1.2.3/8", "http://10.9.9.9", "http://11.0.0.1"),
        ("fd00::/8", "http://[fd00::1]:81", "http://[fe00::1]"),
        ("::1", "http://[::1]", "http://127.0.0.1"),
        ("[::1]:81", "http://[::1]:81", "http://[::1]:82"),
        ("10.0.0.1", "http://10.0.0.1:81", "http://110.0.0.1"),
        ("App.example", "http://app.example", "http://myapp.example"),
        ("app.example", "https://a.app.example", "http://app.example.test"),
        (".app.example", "http://a.app.example", "http://app.example"),
        ("*.app.example", "http://a.app.example", "http://myapp.example"),
        ("app.example:443", "https://app.example", "http://app.example"),
        ("http://app.example", "http://app.example", "https://app.example"),
        ("[,a:b,10.0.0.0/99,/,app.example", "http://app.example", "http://other.example."),
    ],
)
def test_what_an_entry_of_no_proxy_covers(monkeypatch, entry, covered, not_covered):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", entry)
    assert (proxy_for(covered), proxy_for(not_covered)) == (None, "http://127.0.0.1:1")

    monkeypatch.setenv("no_proxy", f"{entry},*")
    assert proxy_for(not_covered) is None


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_a_socks_proxy_carries_requests(app, proxy, monkeypatch, scheme):
    proxy.RequestHandlerClass = Socks
    monkeypatch.setenv("ALL_PROXY", proxy.url.replace("http", scheme))

    assert get(app.url).status == 204
    assert (proxy.target, len(proxy.requests), app.requests) == (app.url, 1, [])


def test_a_proxy_that_is_down_or_speaks_no_socks_is_named(app, proxy, monkeypatch):
    proxy.RequestHandlerClass = NotSocks
    for port in (free_port(), proxy.server_port):
        net._idle.clear()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{port}")
        with pytest.raises(Transient, match=f"through the proxy 127.0.0.1:{port}"):
            get(app.url)
    assert app.requests == []


@pytest.mark.parametrize(
    "wrong", ["socks4://me:hush@127.0.0.1:1", "me:hush@127.0.0.1:x", "http://"]
)
def test_a_wrong_proxy_is_named_and_stops_only_what_would_use_it(app, proxy, monkeypatch, wrong):
    monkeypatch.setenv("ALL_PROXY", wrong)
    with pytest.raises(SweeperError, match="ALL_PROXY must look like") as refused:
        get(app.url)
    assert "hush" not in str(refused.value)

    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert get(app.url).status == 204
    assert (len(proxy.requests), app.requests) == (1, [])
