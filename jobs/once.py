"""What `sql`, `http` and `command` share: their work is unknown, and may not bear repeating."""

import re
from typing import ClassVar
from urllib.parse import unquote

from sweeper import JobSettings, Mode, Pass, Period, Unit, conceal

# As in `--password=x`, `API_TOKEN=x`, `?key=x`, `Authorization: Bearer x` and `PASSWORD 'x'`.
_CREDENTIAL = re.compile(
    r"""(?:password|passwd|secret|token|[?&]key|(?:api|access|secret)[-_]?key)
        (?:=|:\ )([^\s&'"$][^\s&'"]*)
    | (?:bearer|basic)\ ([\w.~+/=-]{12,})
    | password[\s=]*'([^']+)'
    | ://[^\s:/@]*:([^\s/]+)@""",
    re.I | re.X,
)


class OnceSettings(JobSettings, frozen=True, kw_only=True):
    """The keys of a job whose effect is unknown, so that it counts as one that destroys."""

    destroys: ClassVar[bool] = True
    once_per_slot: ClassVar[bool] = True

    mode: Mode = "plan"
    budget: Period = Period(hours=1)


class SingleActionSettings(OnceSettings, frozen=True, kw_only=True):
    """The keys of a job that does one thing, outside any database."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shards > 1:
            raise ValueError("`shards` must be 1, since this job does one thing")

    @property
    def works_on_scopes(self) -> bool:
        return False

    @property
    def needs_fleet(self) -> bool:
        return bool(self.holds.sql or self.holds.replica_lag)  # they ask the directory


def is_this_shards(sweep: Pass) -> bool:
    """Whether the action falls to this pass. Under `run --shard`, only one shard may take it."""
    if sweep.selects(Unit(id="action")):
        return True
    sweep.note("it falls to another shard")
    return False


def conceal_credentials(text: str) -> None:
    """Mask from now on whatever the text labels as a credential."""
    for found in _CREDENTIAL.finditer(text):
        secret = next(filter(None, found.groups()))
        conceal(secret)
        conceal(unquote(secret))
