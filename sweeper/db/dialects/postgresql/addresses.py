"""What a PostgreSQL URL leaves to libpq's defaults: its servers, and the options that we add."""

import os
import ssl
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

_LONGEST_NAME = 63  # bytes, which is also the most that a job's name can be
_THIS_HOST = ("", "localhost", "127.0.0.1", "::1")
_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
}
# Of Debian, Red Hat, SUSE, and Alpine or macOS.
_CA_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


class Address:
    """The options of a URL, over those of the environment."""

    def __init__(self, url: str) -> None:
        self._given = {key: os.environ.get(name, "") for key, name in _VARIABLES.items()}
        with suppress(ProgrammingError):  # connecting will say what is wrong
            self._given |= {key: str(value) for key, value in conninfo_to_dict(url).items()}

    @property
    def servers(self) -> list[str]:
        """Each host with its port. All ways to name this host are spelt alike."""
        hosts = (self._given["hostaddr"] or self._given["host"]).lower().split(",")
        hosts = [
            "" if host in _THIS_HOST or host.startswith(("/", "@")) else host for host in hosts
        ]
        ports = cycle(self._given["port"].split(","))
        return [f"{host}:{port or 5432}" for host, port in zip(hosts, ports, strict=False)]

    @property
    def leaves_host_open(self) -> bool:
        """Whether it has several hosts, and does not say which sort of them it wants."""
        return len(self.servers) > 1 and not self._given["target_session_attrs"]

    def name_option(self, job: str | None) -> dict[str, str]:
        """The name that `pg_stat_activity` shows, unless the user has chosen one."""
        name = f"sweeper {job}" if job else "sweeper"
        if job and len(name) > _LONGEST_NAME:  # the server would cut off what tells jobs apart
            name = job
        return {"fallback_application_name": self._given.get("fallback_application_name", name)}

    def trust_options(self) -> dict[str, str]:
        """What `sslrootcert=system` means. The driver's own OpenSSL looks in the wrong place."""
        is_told = "SSL_CERT_FILE" in os.environ or "SSL_CERT_DIR" in os.environ
        # libpq refuses a weaker mode, which would trust any certificate that anyone can buy.
        is_strict = self._given["sslmode"] in ("", "verify-full")
        if self._given["sslrootcert"] != "system" or is_told or not is_strict:
            return {}
        bundles = (ssl.get_default_verify_paths().cafile, *_CA_BUNDLES)
        bundle = next((path for path in bundles if path and Path(path).is_file()), None)
        return {"sslrootcert": bundle, "sslmode": "verify-full"} if bundle else {}
