"""Refuses to delete what an archive could not put back."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager

import sqlalchemy as sa

from sweeper import (
    Database,
    Family,
    Removed,
    SweeperError,
    Table,
    large_objects,
    relations,
    side_effects,
)

AVOID_TRIGGER = (
    "list a table that loses rows under `children`, spare the rows with `where`, have the trigger"
    " pass over old rows, or remove `archive`"
)


def require_restorable(database: Database, family: Family) -> None:
    """Raise if one of the tables has rows that no restore could insert again."""
    for link in family.unlinks:
        if not link.child.info.unique_keys:
            raise SweeperError(
                f"{link.child} has no unique key, by which a restore could find its unlinked rows"
            )
    for table in family.members:
        if obstacle := table.dialect.change_obstacle(database, table.info, "INSERT"):
            raise SweeperError(
                f"a restore could not insert into {table} ({obstacle.text}); change the trigger or"
                " check that needs it, or remove `archive`"
            )
        large_objects.columns(database, table.info)  # raises for those that it cannot reach
        tree = relations.inheritance(database, table.info)
        dead = dead_ends(table, tree)
        for part in tree:
            if part.name in dead and relations.has_own_rows(database, part):
                raise SweeperError(dead[part.name])


def dead_ends(table: Table, tree: Sequence[relations.Part]) -> dict[str, str]:
    """The tables in its tree to which a row could not go back, each with the reason."""
    found = {}
    for part in tree:
        if part.is_wider:
            found[part.name] = (
                f"{part.name} inherits from {table}, whose archive would lack its columns;"
                " replace this job with one for each table that inherits"
            )
        elif part.diverted_by:
            found[part.name] = (
                f"rows of {part.name} could not be restored to it, since {part.diverted_by} sends"
                " inserts elsewhere; move its own rows to where new ones go, or remove `archive`"
            )
    return found


def rejection(table: Table, constraint: str) -> str:
    return (
        f"a restore would fail on {constraint} of {table}, which is NOT VALID and does not hold;"
        " correct the row, or spare it with `where`"
    )


def unfindable(table: Table) -> str:
    return (
        f"a row of {table} that refers to it has NULL in its unique key, so a restore could not"
        " find it to put the reference back; give that row a key"
    )


def foreseen(database: Database, family: Family) -> list[str]:
    """What the delete triggers seem to do that would fail a pass. Only the pass can be sure."""
    return [
        f"a pass fails if a delete trigger or rule removes or changes rows of {name}"
        for name in side_effects.foreseen(database, [table.info for table in family.members])
    ]


@contextmanager
def nothing_else_lost(
    connection: sa.Connection,
    family: Family,
    removed: Removed,
    objects: Set[int] | None,
) -> Iterator[None]:
    """Raise if the block removes or changes anything but the rows that it counts in `removed`.

    The large objects that were archived may go too, as they do under `lo_manage`. With None for
    `objects`, any may.
    """
    members, unlinks = [table.info for table in family.members], family.unlinks
    cleared = {
        link.child.info: [
            c.name for k in unlinks if k.child is link.child for c in family.cleared(k)
        ]
        for link in unlinks
    }
    with side_effects.counted(connection, members, cleared) as changed:
        yield
    own = Counter({str(t): rows for t, rows in (removed.deleted + removed.unlinked).items()})
    if objects is None:
        own[side_effects.LARGE_OBJECTS] = changed[side_effects.LARGE_OBJECTS]
    elif objects:
        left = large_objects.sizes(connection, objects)
        own[side_effects.LARGE_OBJECTS] = len(objects) - len(left)
    if others := sorted(name for name in {*changed, *own} if changed[name] != own[name]):
        step = "unlinking or deleting" if unlinks else "deleting"
        raise SweeperError(
            f"a trigger or rule on {step} from {family.root} removes or changes rows of"
            f" {', '.join(others)}, which no restore could undo, so this batch was not deleted;"
            f" {AVOID_TRIGGER}"
        )
