"""Reads a PostgreSQL address as an application holds it, and spells it as libpq does.

A URL that libpq can read is kept as it was written, since stores' ids and jobs' digests are made
from it. No message quotes a value, which may be a password in the wrong place.
"""

import re
from functools import cache
from urllib.parse import quote, unquote

from sweeper.config.url_options import FOREIGN, Options, translated
from sweeper.errors import suggest

_KEYWORDS = re.compile(r"\s*[A-Za-z_]+\s*=")
_OPTION_AFTER_PATH = re.compile(r"\?(\w+)=")
_QUERY = re.compile(r"\?(?=\w+=[^@]*$|[a-z_]+=[^/]*$|(?:\w+=[^?]*&)?password=)")
_STRAY_PASSWORD = re.compile(r"[;,?&]\s*(?:password|pwd)\s*=", re.I)
_PORT = re.compile(r"(?:[0-9,]|%2C|\{\w+\})*", re.I)
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(?::(.*))?", re.S)
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SEARCH_PATHS = ("schema", "search_path")
# Another separator than a space would put the password into one of these.
_PRINTED = ("host", "port", "dbname", "user", "sslmode")


def is_keywords(text: str) -> bool:
    """Whether `text` is in libpq's `key=value` form."""
    return _KEYWORDS.match(text) is not None


def as_url(text: str) -> str:
    """A JDBC URL or a `key=value` string as a plain URL, and any other text as it is."""
    if is_keywords(text):
        return _from_keywords(text)
    if jdbc := re.match(r"jdbc:postgresql:(//)?", text, re.I):
        rest = text[jdbc.end() :]
        return _from_jdbc(rest if jdbc[1] else f"localhost/{rest.lstrip('/')}")
    return text


def parse(rest: str) -> tuple[str, str | None]:
    """The address and the password in what follows a URL's `://`. Raises ValueError."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    user, password, place, options = _split(rest)
    _check_names(options)
    password = dict(options).get("password", password)
    options = translated([option for option in options if option[0] != "password"])
    address = _joined(quote(unquote(user), safe=""), place, options)
    if "?" in place.rstrip("?") or _STRAY_PASSWORD.search(unquote(address)):
        raise ValueError("a URL's options are written as ?name=value&name=value")
    _check_values(place, options)
    try:
        conninfo_to_dict(conninfo(address))
    except (ProgrammingError, UnicodeError):
        raise ValueError(
            "libpq cannot read this URL; write a % as %25 and a space as %20, and close any ["
        ) from None
    return address, unquote(password) or None


def conninfo(address: str) -> str:
    """An address as libpq must be given it."""
    start, _, query = address.partition("?")
    options = _options(query)
    values = {name: unquote(value) for name, value in options if name}
    hosts = [unquote(value).partition(":") for name, value in options if name == "host"]
    has_port = any(host and port.isdigit() and "/" not in host for host, _, port in hosts)
    if len(hosts) > 1 and not has_port:  # libpq would keep only the last
        values["host"] = ",".join(map("".join, hosts))
    elif has_port:
        values["host"] = ",".join(host for host, _, _ in hosts)  # SQLAlchemy's host=a:1&host=b:2
        values["port"] = ",".join(port for _, _, port in hosts)
    pairs = [f"{n}={quote(v, safe='')}" for n, v in values.items() if n not in _SEARCH_PATHS]
    return f"{start}?{'&'.join(pairs)}" if pairs else start


def search_path(address: str) -> str | None:
    """The `search_path` that an address asks for. Prisma's `schema` is one exact name."""
    options = dict(_options(address.partition("?")[2]))
    if schema := unquote(options.get("schema", "")):
        return '"' + schema.replace('"', '""') + '"'
    return unquote(options.get("search_path", "")) or None


def _split(rest: str) -> tuple[str, str, str, Options]:
    """The user, the password, the hosts with the database, and the options, all still encoded."""
    # A password may hold ? and @, and so may an option.
    after_path = _OPTION_AFTER_PATH.finditer(rest, rest.find("/") if "/" in rest else len(rest))
    starts = [found.start() for found in after_path if found[1] in _names()]
    starts += [found.start() for found in _QUERY.finditer(rest)]
    start = min(starts, default=len(rest))
    login, _, place = rest[:start].rpartition("@")
    user, _, password = login.partition(":")
    return user, password, place, _options(rest[start + 1 :])


def _options(query: str) -> Options:
    pairs = [option.partition("=") for option in query.split("&")] if query else []
    return [(name, value) for name, _, value in pairs]


def _joined(login: str, place: str, options: Options) -> str:
    query = "&".join(f"{name}={value}" if name else "" for name, value in options)
    return f"postgresql://{login and f'{login}@'}{place}{query and f'?{query}'}"


@cache
def _names() -> frozenset[str]:
    from psycopg.pq import Conninfo

    return frozenset({option.keyword.decode() for option in Conninfo.parse(b"")} | FOREIGN)


def _check_names(options: Options) -> None:
    for position, (name, _) in enumerate(options):
        if name and name not in _names():
            raise _unknown(name, any(earlier == "password" for earlier, _ in options[:position]))


def _unknown(name: str, follows_password: bool) -> ValueError:
    if follows_password or not name.isidentifier():
        return ValueError(
            "an option is unknown; if it is the rest of a password, percent-encode that in a URL,"
            " or put it in single quotes after password="
        )
    hint = suggest(name, _names())
    return ValueError(
        f"{name!r} is no option that Sweeper can honour"
        + (hint if hint.endswith("?") else "; remove it, or use libpq's option for that")
    )


def _check_values(place: str, options: Options) -> None:
    hosts = [_HOST_AND_PORT.fullmatch(host) for host in re.split("[/?]", place)[0].split(",")]
    values = dict(options)
    ports = [values.get("port", ""), *(host[2] or "" for host in hosts if host)]
    if not all(map(_PORT.fullmatch, ports)):
        raise ValueError("a port must be a number, as in postgresql://user:password@host:5432/name")
    if (mode := values.get("sslmode", "prefer")) not in _SSL_MODES and "{" not in mode:
        raise ValueError(f"its sslmode must be one of {', '.join(_SSL_MODES)}")
    schemas = [value for name, value in options if name in _SEARCH_PATHS]
    if len(schemas) > 1 or "" in schemas:  # a guess could sweep another schema's table
        raise ValueError("its schema is empty or given twice; give it once, or leave it out")


def _from_jdbc(rest: str) -> str:
    user, password, place, options = _split(re.sub(r"([?&]ssl)(?=&|$)", r"\1=true", rest))
    options = [(name, value.replace("+", "%20")) for name, value in options]
    values = dict(options)
    # pgJDBC's `ssl` checks the certificate and the host, and libpq's checks neither.
    if values.get("ssl", "").lower() == "true" and "sslmode" not in values:
        trusting = values.get("sslfactory", "").endswith(".NonValidatingFactory")
        options.append(("sslmode", "require" if trusting else "verify-full"))
    login = values.get("user", user).replace(":", "%3A") + (password and f":{password}")
    return _joined(login, place, [option for option in options if option[0] not in ("user", "ssl")])


def _from_keywords(text: str) -> str:
    # Braces stay as they are, for the placeholders of a template.
    values = {name: quote(value, safe="{}") for name, value in _keywords(text).items()}
    login = values.pop("user", "")
    if password := values.pop("password", ""):
        login += f":{password}"
    hosts, ports = values.pop("host", "").split("%2C"), values.pop("port", "").split("%2C")
    if len(ports) == 1:
        ports *= len(hosts)
    if len(ports) != len(hosts):
        raise ValueError("give one port, or one for each host")
    hosts = [f"[{unquote(host)}]" if _is_ipv6(unquote(host)) else host for host in hosts]
    servers = ",".join(h + (port and f":{port}") for h, port in zip(hosts, ports, strict=True))
    return _joined(login, f"{servers}/{values.pop('dbname', '')}", list(values.items()))


def _is_ipv6(host: str) -> bool:
    return ":" in host and not host.startswith("/")


def _keywords(text: str) -> dict[str, str]:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    advice = ValueError(
        "write libpq's form as host=db port=5432 dbname=shop user=app password='...',"
        " with spaces between the keys, and single quotes around a value that holds one"
    )
    try:
        values = {name: str(value) for name, value in conninfo_to_dict(text).items()}
    except ProgrammingError as error:
        unknown = re.search(r'invalid connection option "(\w+)"', str(error))
        if unknown and unknown[1] in FOREIGN:
            raise ValueError(f"{unknown[1]!r} is not libpq's, and works only in a URL") from None
        if unknown and ";" not in text and "://" not in text:
            before = text.rpartition(unknown[1])[0]
            raise _unknown(unknown[1], "password" in before) from None
        raise advice from None
    if any(re.search(r"://|[;,&]\s*\w+=", values.get(n, "")) for n in _PRINTED):
        raise advice
    return values
