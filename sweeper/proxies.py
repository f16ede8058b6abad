"""Which proxy the environment names for a URL.

httpx's own reading of `NO_PROXY` ignores IPv4 ranges, and fails on IPv6 ranges.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, unquote, urlsplit

from sweeper.errors import SweeperError
from sweeper.redaction import conceal

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(url: str) -> str | None:
    """The proxy's URL, or None for a direct connection."""
    from urllib.request import getproxies  # too slow to import for every pass

    target, proxies = urlsplit(url), getproxies()
    name = target.scheme if target.scheme in proxies else "all"
    exceptions = proxies.get("no", "").lower().replace(",", " ").split()
    if name not in proxies or any(_covers(entry, target) for entry in exceptions):
        return None
    proxy = proxies[name] if "://" in proxies[name] else f"http://{proxies[name]}"
    with suppress(ValueError):
        parts = urlsplit(proxy)
        if parts.scheme in _SCHEMES and parts.hostname and parts.port != 0:
            conceal(unquote(parts.password or ""))
            return proxy
    raise SweeperError(
        f"{name.upper()}_PROXY must look like http://host:port, with one of the schemes"
        f" {', '.join(_SCHEMES)}; correct it, or add {target.hostname} to NO_PROXY"
    )


def _covers(entry: str, target: SplitResult) -> bool:
    """Whether an entry of `NO_PROXY` covers the target. One that makes no sense covers nothing."""
    host = target.hostname or ""
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return ip_address(host) in network
    try:
        rule = urlsplit(entry if "://" in entry else f"all://{entry}")
        port = target.port or (443 if target.scheme == "https" else 80)
        if rule.scheme not in ("all", target.scheme) or rule.port not in (None, port):
            return False
    except ValueError:
        return False
    domain = (rule.hostname or "").removeprefix("*")
    if not domain:
        return rule.hostname == "*"
    return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")
