"""Says whose the rows of an archived object are."""

from collections.abc import Iterable, Iterator

from sweeper import Place, as_text, owner_labels

from .records import Header, Layout, Record, Values, unpack

Columns = tuple[str | None, str | None]  # the tenant's and the scope's


class Owners:
    """Reads rows' tenants from the first of `tenant_columns` that their table has."""

    def __init__(self, header: Header, *tenant_columns: str | None) -> None:
        self._header = header
        # A table of the platform has its tenant beside its scope.
        self._tenants = [*tenant_columns, "tenant_id" if header.scope_column else None]
        self._own = self._columns(header.table)
        children = {name: self._columns(layout) for name, layout in header.children.items()}
        self._children = {name: columns for name, columns in children.items() if any(columns)}
        self.are_said = any(self._own)

    def of_row(self, row: Values) -> Place:
        return self._place(row, self._own)

    def of_children(self, record: Record) -> Iterator[Place]:
        """The owners that children name themselves, which need not be their parent's."""
        for name, columns in self._children.items():
            for row in record.children.get(name, ()):
                yield self._place(row, columns)

    def labels(self, records: Iterable[Record]) -> dict[str, str]:
        """For a new object. There are none if its overflow lines may name other owners."""
        if not self.are_said or (self._header.overflow and self._children):
            return {}
        places = set()
        for record in records:
            places.add(self.of_row(record.row))
            places.update(self.of_children(record))
        return owner_labels(places)

    def _columns(self, layout: Layout) -> Columns:
        names = {name.lower(): name for name in layout.columns}
        tenant = next((names[n.lower()] for n in self._tenants if n and n.lower() in names), None)
        scope = None if self._header.scope_id else self._header.scope_column
        return tenant, scope if scope in layout.columns else None

    def _place(self, row: Values, columns: Columns) -> Place:
        tenant, scope = columns
        return Place(self._header.store, _id(row, tenant), self._header.scope_id or _id(row, scope))


def _id(row: Values, column: str | None) -> str | None:
    value = row[column] if column else None
    return None if value is None else as_text(unpack(value))
