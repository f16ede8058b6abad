"""Who may call the worker: `[api.tokens]` and `[webhooks]`."""

import re
from typing import Any, Literal, get_args

import msgspec

from sweeper.config.file import ConfigFile
from sweeper.config.section import Section
from sweeper.errors import suggest
from sweeper.redaction import conceal

Role = Literal["read-only", "approver", "operator"]
ROLES: tuple[Role, ...] = get_args(Role)  # each may do all that those before it may

SHORTEST_SECRET = 16


class ApiToken(Section, frozen=True):
    """A bearer token of the API, with its role."""

    token: str
    role: Role

    def __post_init__(self) -> None:
        check_secret("token", self.token)
        if not re.fullmatch(r"[!-~]+", self.token):
            raise ValueError("`token` must be ASCII with no spaces, since it travels in a header")


class Webhook(Section, frozen=True):
    """A signed URL that triggers one job."""

    secret: str
    job: str

    def __post_init__(self) -> None:
        check_secret("secret", self.secret)


class _Api(Section, frozen=True):
    # Converted one by one, so that a mistake can name its token.
    tokens: dict[str, Any] = msgspec.field(default_factory=dict)


class Callers(msgspec.Struct, frozen=True):
    """The config's tokens and webhooks, by name."""

    tokens: dict[str, ApiToken]
    webhooks: dict[str, Webhook]


def load_callers(file: ConfigFile) -> Callers:
    return Callers(_tokens(file), _webhooks(file))


def _tokens(file: ConfigFile) -> dict[str, ApiToken]:
    file.section("api", _Api)
    tokens: dict[str, ApiToken] = {}
    for name, table in file.entries("api.tokens"):
        token = file.convert(f"api.tokens.{name}", table, ApiToken)
        if twins := [other for other in tokens if tokens[other].token == token.token]:
            raise file.mistake(f"api.tokens.{name}", f"has the same token as {twins[0]}")
        tokens[name] = token
    return tokens


def _webhooks(file: ConfigFile) -> dict[str, Webhook]:
    webhooks, jobs = {}, file.names("jobs")
    for name, table in file.entries("webhooks"):
        webhooks[name] = hook = file.convert(f"webhooks.{name}", table, Webhook)
        if hook.job not in jobs:
            problem = f"there is no job {hook.job!r}{suggest(hook.job, jobs)}"
            raise file.mistake(f"webhooks.{name}.job", problem)
    return webhooks


def check_secret(key: str, secret: str) -> None:
    """Refuse a secret that is too short, and mask it in all output."""
    if len(secret.strip()) < SHORTEST_SECRET:
        hint = "`openssl rand -hex 32` makes one"
        raise ValueError(f"`{key}` must have at least {SHORTEST_SECRET} characters; {hint}")
    conceal(secret)
