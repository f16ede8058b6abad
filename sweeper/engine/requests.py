"""A request for a pass, and the limits on requests that wait for a worker."""

from datetime import datetime
from typing import Any

import msgspec

from sweeper.engine.lineage import Lineage
from sweeper.errors import Mistake
from sweeper.ids import ulid
from sweeper.state.jobs import JobRecord
from sweeper.state.runs import Run

LONGEST_QUEUE = 100
LONGEST_KEY = 200


class Request(msgspec.Struct, kw_only=True, frozen=True):
    """Who asks for a pass, and with which options. Each field is copied to the run."""

    id: str | None = None  # for a caller that must know it before the run is stored
    trigger: str
    actor: str
    plan: bool = False
    scope: str | None = None
    tenant: str | None = None
    shard: int = 0
    shards: int = 1
    slot: datetime | None = None
    idempotency_key: str | None = None
    root_request_key: str | None = None
    caused_by: str | None = None
    parent: str | None = None

    def within(self, lineage: Lineage | None) -> "Request":
        """The same request, as part of the tree that `lineage` names."""
        joined = msgspec.structs.asdict(lineage) if lineage else {}
        return msgspec.structs.replace(self, **joined)

    def run(self, job: JobRecord, now: datetime) -> Run:
        """A new queued run for this request, not yet stored."""
        fields: dict[str, Any] = msgspec.structs.asdict(self) | {"id": self.id or ulid(now)}
        return Run(job=job.name, kind=job.kind, requested_at=now, **fields)


def check_key(key: str | None) -> None:
    if key is not None and not (0 < len(key) <= LONGEST_KEY and key.isprintable()):
        raise Mistake(f"an idempotency key is 1 to {LONGEST_KEY} printable characters")
