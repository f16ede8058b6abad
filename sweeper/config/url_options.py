"""What the options of other PostgreSQL clients' URLs mean to libpq."""

import re

Options = list[tuple[str, str]]  # names, and percent-encoded values

# Each of these sets tunes a client's own pool, caches, timeouts or types. Sweeper has its own.
_PRISMA = """pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size
    max_connection_lifetime max_idle_connection_lifetime"""
_JDBC = """connectTimeout loginTimeout socketTimeout cancelSignalTimeout sslResponseTimeout
    tcpKeepAlive tcpNoDelay prepareThreshold preparedStatementCacheQueries preferQueryMode
    preparedStatementCacheSizeMiB reWriteBatchedInserts defaultRowFetchSize stringtype autosave
    binaryTransfer assumeMinServerVersion hostRecheckSeconds loggerLevel logServerErrorDetail
    charSet characterEncoding useUnicode"""
_OTHERS = """prepared_statement_cache_size async_fallback pool prepared_statements encoding
    uselibpqcompat supa pool_max_conns pool_min_conns default_query_exec_mode"""
_IGNORED = frozenset(f"{_PRISMA} {_JDBC} {_OTHERS}".split())

_RENAMED = {
    "currentSchema": "search_path",
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
    "gssEncMode": "gssencmode",
    "kerberosServerName": "krbsrvname",
    "sslNegotiation": "sslnegotiation",
}
_VERIFIED = {"sslmode": "verify-full", "sslrootcert": "system"}
_PRIMARY = {"target_session_attrs": "primary"}
# For each value of an option, libpq's options. Those that the URL sets itself stay.
_BY_VALUE: dict[str, dict[str, dict[str, str]]] = {
    "ssl": {
        **{mode: {"sslmode": mode} for mode in ("disable", "allow", "prefer", "require")},
        **{mode: {"sslmode": mode} for mode in ("verify-ca", "verify-full")},
        "1": {"sslmode": "require"},
        "0": {"sslmode": "disable"},
        "false": {"sslmode": "disable"},
    },
    "sslaccept": {"strict": _VERIFIED, "accept_invalid_certs": {}},
    "sslfactory": {
        "org.postgresql.ssl.LibPQFactory": {},
        "org.postgresql.ssl.NonValidatingFactory": {},
        "org.postgresql.ssl.DefaultJavaSSLFactory": _VERIFIED,
    },
    "targetServerType": {"any": {}, **dict.fromkeys(["primary", "master"], _PRIMARY)},
    "loadBalanceHosts": {"true": {"load_balance_hosts": "random"}, "false": {}},
    "readOnly": {"false": {}},
}
_OTHERWISE_READ = {"schema", "search_path", "sslidentity", "requiressl"}
FOREIGN = frozenset({*_IGNORED, *_RENAMED, *_BY_VALUE, *_OTHERWISE_READ})


def translated(options: Options) -> Options:
    """Options in libpq's words, but for `schema` and `search_path`. Its own are left alone."""
    given = dict(options)
    if "sslidentity" in given:
        raise ValueError("libpq cannot read Prisma's sslidentity; give sslcert and sslkey, as PEM")
    # To libpq `sslcert` is the client's certificate, which is of no use without its key.
    is_prisma = given.keys() & {"schema", "sslaccept", *_PRISMA.split()}
    renamed = _RENAMED | ({"sslcert": "sslrootcert"} if is_prisma and "sslkey" not in given else {})
    kept: Options = []
    implied: dict[str, str] = {}
    for name, value in options:
        if name in _BY_VALUE and (name, value) != ("ssl", "true"):  # libpq knows that one
            implied |= _meaning(name, value)
        elif name not in _IGNORED:
            kept.append((renamed.get(name, name), _value(name, value)))
    if implied.get("sslmode") == "verify-full" and given.get("sslmode") in ("prefer", "require"):
        kept = [option for option in kept if option[0] != "sslmode"]
    if given.get("sslmode") == "disable":
        implied.pop("sslrootcert", None)
    return kept + [option for option in implied.items() if option[0] not in dict(kept)]


def _meaning(name: str, value: str) -> dict[str, str]:
    if value not in _BY_VALUE[name]:
        raise ValueError(f"Sweeper can honour {name} only as {' or '.join(_BY_VALUE[name])}")
    return _BY_VALUE[name][value]


def _value(name: str, value: str) -> str:
    if (name, value) == ("sslmode", "no-verify"):  # node-postgres
        return "require"
    if name == "options" and re.match(r"-c\+", value):  # SQLAlchemy writes a space as +
        return value.replace("+", "%20")
    return value
