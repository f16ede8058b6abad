"""Records in the audit the rows that a restore puts back."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from sweeper import Line, Lines, Pass, as_text

from .insertion import Destination
from .records import Header, Record, child_rows, unpack


def insert_audited(
    sweep: Pass,
    destination: Destination,
    header: Header,
    overflow: Callable[[], Iterable[Record]],
    families: Sequence[Record],
) -> list[tuple[Record, str]]:
    """As `Destination.insert`, in a batch of the audit."""
    lines = _count(sweep, destination, header, families, overflow())
    with sweep.audit.batch(lines) as changes:
        try:
            altered = destination.insert(families, overflow)
        except BaseException:
            if changes.in_doubt:
                changes.record(lines, exact=False)
            raise
        changes.record(lines)
    return altered


def _count(
    sweep: Pass,
    destination: Destination,
    header: Header,
    families: Sequence[Record],
    overflow: Iterable[Record],
) -> Lines:
    """Each row counts for the owner of its root. The `overflow` is all the first family's."""
    root, tenant_column = destination.table(header.table), sweep.job.tenant_column
    if root and tenant_column:
        tenant_column = root.column(tenant_column).name

    def id_in(family: Record, column: str | None) -> str | None:
        value = family.row.get(column or "")
        return None if value is None else as_text(unpack(value))

    owners = {
        id(each): (id_in(each, tenant_column), header.scope_id or id_in(each, header.scope_column))
        for each in families
    }
    table = destination.shown(header.table)
    lines = Counter(Line(table, "restored", *owner) for owner in owners.values())

    def add_children(parents: Sequence[Record], root_of: Callable[[Record], Record]) -> None:
        for name, layout in header.children.items():
            child = destination.shown(layout)
            for parent, _ in child_rows(parents, name, layout):
                lines[Line(child, "restored", *owners[id(root_of(parent))])] += 1

    add_children(families, lambda parent: parent)
    for more in overflow:
        add_children([more], lambda _: families[0])
    return lines
