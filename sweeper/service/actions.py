"""The record of who did what."""

import msgspec

from sweeper.service.session import Session
from sweeper.state import actions
from sweeper.state.actions import Action as Action


class Actions(msgspec.Struct):
    """One page of actions. `before` asks for the next page, and is null on the last."""

    actions: list[Action]
    before: str | None


def history(session: Session, job: str | None, before: str | None, limit: int) -> Actions:
    """Newest first."""
    with session.read(job) as tx:
        found = actions.history(tx, job, before, limit + 1)
    return Actions(found[:limit], found[limit - 1].id if len(found) > limit else None)


def with_key(session: Session, key: str) -> Action | None:
    """The action that was done under a session's `key`."""
    with session.read() as tx:
        return actions.with_key(tx, key)
