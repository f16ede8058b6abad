"""Describes a family's tables for an archive's header."""

from msgspec.structs import replace

from sweeper import Family, Link, Table, large_objects

from .records import Layout


def of_member(family: Family, table: Table) -> Layout:
    cleared = [
        c.name for link in family.unlinks if link.child is table for c in family.cleared(link)
    ]
    return Layout.of(
        table,
        large_objects=large_objects.columns(family.tables.database, table.info),
        cleared=list(dict.fromkeys(cleared)),
        is_shared=not family.has_one_path(table),
    )


def of_unlinked(family: Family, link: Link) -> Layout:
    """Only what it takes to find a row, and to put its reference back."""
    layout = Layout.of(link.child, cleared=[column.name for column in family.cleared(link)])
    return replace(layout, columns={c.name: c.type for c in [*link.child.key, *link.columns]})


def is_tangled(family: Family, rows: int) -> bool:
    """Whether an object of so many families may have a row that refers to a later one."""
    if family.is_cyclic or any(map(family.refers_to_itself, family.children)):
        return True
    owning = [links[0] for links in family.owning.values() if links]
    return rows > 1 and any(k.child in family.owning and k not in owning for k in family.links)
