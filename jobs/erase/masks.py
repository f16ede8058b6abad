"""Masks: new values for the rows that refer to a subject and must stay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from sweeper import Descendants, Family, Link, SweeperError, Table, sql


@dataclass(frozen=True)
class Mask:
    """The SQL for some of a table's columns, and the links that find its rows."""

    table: Table
    values: dict[str, str]  # by the columns' real names
    links: list[Link]

    @staticmethod
    def of(
        family: Family, table: Table, values: Mapping[str, str], declared: Sequence[Link]
    ) -> "Mask":
        """Of several keys, only those that it sets find rows. The others' may be someone else's."""
        if table is family.root:
            raise SweeperError(f"{table} is the subject's own table, so it cannot be under `mask`")
        table.require(*values)
        real = {table.column(name).name: text for name, text in values.items()}
        links = [link for link in declared if link.child is table]
        links = links or [link for link in family.links if link.child is table]
        if not links:
            raise SweeperError(
                f"{table} is under `mask`, but has no foreign key to {family.root} or its children;"
                " list it under `children` too, with its `on`"
            )
        named = [link for link in links if any(own in real for own, _ in link.pairs)]
        if not named and len(links) > 1:
            raise SweeperError(
                f"{' and '.join(map(str, links))} all lead to the subject;"
                " under `mask`, set the column of each that makes a row the subject's"
            )
        return Mask(table, real, named or links)

    def rows(self, going: Descendants) -> sql.Condition:
        return sa.or_(*map(going.unlinked, self.links))

    def apply(self, connection: sa.Connection, going: Descendants) -> int:
        """Mask the rows, and return how many."""
        table, rows = self.table, self.rows(going)
        found = connection.scalar(sa.select(sa.func.count()).select_from(table.sql).where(rows))
        if not found:
            return 0
        values = {table.sql.c[name]: self._value(name, going) for name in self.values}
        masked = table.dialect.modify(connection, sa.update(table.sql).where(rows).values(values))
        if masked < found:
            raise SweeperError(f"a trigger or rule kept rows of {table} from being masked")
        return masked

    def _value(self, name: str, going: Descendants) -> sql.Expression:
        """A key's column is set only where that key leads to the subject."""
        value = sql.fragment(self.values[name])
        own = [link for link in self.links if name in dict(link.pairs)]
        if not own or own == self.links:
            return value
        return sa.case((sa.or_(*map(going.unlinked, own)), value), else_=self.table.sql.c[name])
