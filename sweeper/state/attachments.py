"""What is attached to a run: approvals, archive objects, deliveries, and users' own references."""

import msgspec
import sqlalchemy as sa

from sweeper.errors import Mistake
from sweeper.redaction import redact
from sweeper.state import tables
from sweeper.state.database import Tx
from sweeper.state.tables import approvals, archives, deliveries, references

LONGEST_REFERENCE = 500


class Attachment(msgspec.Struct):
    """One thing that is attached to a run."""

    kind: str
    id: str
    detail: str | None


class Attached(msgspec.Struct):
    """The result of attaching a reference."""

    run_id: str
    reference: str
    repeat: bool  # the run had it already


def attach(tx: Tx, run_id: str, reference: str, actor: str) -> Attached:
    text = reference.strip()
    if not (0 < len(text) <= LONGEST_REFERENCE and text.isprintable()):
        raise Mistake(f"a reference is 1 to {LONGEST_REFERENCE} printable characters")
    text = redact(text)
    row = {"run_id": run_id, "reference": text, "actor": actor, "attached_at": tx.now}
    return Attached(run_id, text, repeat=not tx.add(references, row))


def everything(of_runs: sa.Select[str] | None = None) -> sa.Subquery:
    """Every attachment, or those of some runs, with its `run_id`, from the table that owns it."""
    sources = {
        "approval": (approvals.c.id, approvals.c.status),
        "archive": (archives.c.name, archives.c.job),
        "delivery": (deliveries.c.id, deliveries.c.verdict),
        "reference": (references.c.reference, references.c.actor),
    }
    selects = [
        sa.select(
            name.table.c.run_id,
            sa.literal(kind, sa.Text).label("kind"),
            name.label("id"),
            detail.label("detail"),
        ).where(sa.true() if of_runs is None else name.table.c.run_id.in_(of_runs))
        for kind, (name, detail) in sources.items()
    ]
    return sa.union_all(*selects).subquery()


def prune(tx: Tx) -> None:
    """Delete the references whose runs are gone."""
    kept = sa.exists().where(tables.runs.c.id == references.c.run_id)
    tx.execute(references.delete().where(~kept))
