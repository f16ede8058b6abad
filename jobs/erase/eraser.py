"""Erases a subject's rows from one store, in one transaction."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product

import sqlalchemy as sa

from sweeper import (
    Deleter,
    Descendants,
    Key,
    Lines,
    Link,
    Pass,
    RowAudit,
    Rows,
    Store,
    SweeperError,
    Table,
    large_objects,
    sql,
)

from .layout import Layout
from .masks import Mask
from .matching import matching
from .settings import Receipt, Settings, TableCounts

Touched = tuple[Table, str, sql.Condition]  # some rows, with what happens to them


class Eraser(Layout):
    """Counts and erases a subject's rows in one store."""

    def __init__(self, sweep: Pass, settings: Settings, store: Store) -> None:
        """Raises if the database would refuse one of the steps, whatever the rows."""
        super().__init__(settings, store, sweep.fleet.settings)
        self._sweep = sweep
        self.deleter = Deleter(sweep, store, self.family)
        self.deleter.require_possible()
        self._naming = {t: large_objects.columns(self.database, t.info) for t in self.tables}

    def touched(self, keys: Sequence[Key]) -> Iterator[Touched]:
        """The rows that erasing these keys would change."""
        family, going = self.family, Descendants.of_keys(self.family, keys)
        for table in family.members:
            yield table, "deleted", going.rows(table)
        for mask in self.masks:
            yield mask.table, "masked", mask.rows(going)
        for link in family.unlinks:
            if not self.mask_sets(link):
                yield link.child, "unlinked", going.unlinked(link)

    def count(self, keys: Sequence[Key]) -> Receipt:
        counts: Counter[tuple[Table, str]] = Counter()
        for table, action, rows in self.touched(keys):
            counts[table, action] += Rows(self.database, table, rows).count()
        return self.receipt(counts)

    def affected(self, keys: Sequence[Key]) -> Lines:
        """For the audit, the most that erasing these keys could change."""
        lines, going = self.deleter.affected(keys), Descendants.of_keys(self.family, keys)
        for mask in self.masks:
            lines += self._masked(mask, going)
        return lines

    def is_spared(self, keys: Sequence[Key]) -> bool:
        """Whether a legal hold or a pause covers any row that would change."""
        sweep = self._sweep
        store, own = self.store, Rows(self.database, self.root, sa.true()).among(keys)
        if sweep.spares(store) or own.where(sweep.within(store, self.root)).count() < own.count():
            return True
        return bool(sweep.legal_holds.in_force) and any(
            Rows(self.database, table, rows & sweep.legal_holds.rows(store, table)).count(limit=1)
            for table, _, rows in self.touched(keys)
            if any(sweep.owner_columns(store, table))
        )

    def obstacle(self, connection: sa.Connection, keys: Sequence[Key]) -> str | None:
        """The first link by which a row that stays would still refer to the subject."""
        family, going = self.family, Descendants.of_keys(self.family, keys)
        for link in family.referrers:
            if not self.mask_sets(link) and self._any(connection, link.child, going.unlinked(link)):
                return (
                    f"rows of {link} refer to the subject's;"
                    " list that table under `children`, `unlink` or `mask`"
                )
        # A foreign key shows that a row is the subject's, whichever tenant has it. `on` does not.
        for link in self.deleter.owned:
            is_kept = going.roots & self.deleter.is_kept_by(going, link)
            if link.is_declared and self._any(connection, self.root, is_kept):
                return f"some rows that `on` finds in {link} are another tenant's or scope's"
        return None

    def orphans(self, keys: Sequence[Key]) -> Link | None:
        """A link by which a child's rows still have one of these keys, which no row has now."""
        root, own = self.root, Rows(self.database, self.root, sa.true())
        gone = [key for key in keys if not own.among([key]).count()]
        links = [link for owning in self.family.owning.values() for link in owning]
        links += [link for mask in self.masks for link in mask.links if self.mask_sets(link)]
        for link in links:
            columns = dict(zip(link.referred, link.columns, strict=True))
            if gone and link.parent is root and columns.keys() == set(root.key):
                theirs = link.child.among([columns[part] for part in root.key], gone)
                if Rows(self.database, link.child, theirs).count(limit=1):
                    return link
        return None

    def still_sampled(self, key: Mapping[str, str]) -> Table | None:
        """A table whose statistics hold a value of the key that none of its rows has now."""
        database = self.database
        for table, (name, value) in product(self.tables, key.items()):
            if name not in table:
                continue
            column = table.column(name)
            is_serial = column in table.key and column.family == "integer"  # it tells nothing
            if (
                not is_serial
                and database.dialect.traces.is_sampled(database, table, column.name, value)
                and not matching(database, table, {name: value}).count(limit=1)
            ):
                return table
        return None

    def erase(self, rows: Rows, keys: Sequence[Key]) -> Counter[tuple[Table, str]]:
        """Erase those of the keys that are among `rows`, whole or not at all."""
        return self.deleter.write(partial(self._erase, rows, keys))

    def receipt(self, counts: Counter[tuple[Table, str]]) -> Receipt:
        tables = {self.family.name(table): TableCounts() for table in self.tables}
        for (table, action), count in counts.items():
            setattr(tables[self.family.name(table)], action, count)
        return Receipt(tables)

    def _erase(
        self, rows: Rows, keys: Sequence[Key], db: sa.Connection
    ) -> Counter[tuple[Table, str]]:
        deleter, traces = self.deleter, self.database.dialect.traces
        counts: Counter[tuple[Table, str]] = Counter()
        traces.overwrite_deleted(db)
        deleter.lock(db, keys)
        keys = self.database.tuples_on(db, rows.among(keys).select(*self.root.of(self.root.key)))
        if not keys:
            return counts
        if obstacle := self.obstacle(db, keys):
            raise SweeperError(obstacle)
        going = Descendants.of_keys(self.family, keys)
        objects = self._large_objects(db, keys)

        for mask in self.masks:
            lines = self._masked(mask, going, db)
            counts[mask.table, "masked"] = masked = mask.apply(db, going)
            deleter.audit.record(lines, masked)
        for link in self.family.referrers:
            if self._any(db, link.child, going.unlinked(link)):
                raise SweeperError(f"after `mask`, rows of {link} still refer to the subject's")
        counts.update({(table, "unlinked"): n for table, n in deleter.unlink(db, keys).items()})
        counts.update({(table, "deleted"): n for table, n in self._delete(db, going, keys).items()})
        for table, numbers in objects.items():
            counts[table, "large_objects"] = traces.remove_large_objects(db, numbers)
        self.database.confirm_unchanged(db, *self.tables)
        return counts

    def _masked(self, mask: Mask, going: Descendants, db: sa.Connection | None = None) -> Lines:
        """A row that does not say whose it is counts for the subject's tenant."""
        audit = RowAudit(self._sweep, self.store, mask.table, "masked")
        subjects = self.deleter.audit.count(going.roots, db)
        if len(subjects) == 1:
            audit.line = next(iter(subjects))._replace(table=audit.line.table, action="masked")
        return audit.count(mask.rows(going), db)

    def _delete(self, db: sa.Connection, going: Descendants, keys: Sequence[Key]) -> Counter[Table]:
        """Delete the family, and check each table, since a trigger may keep or put back a row."""
        before = {
            table: self.database.tuples_on(
                db, sa.select(*table.of(table.key)).where(going.rows(table))
            )
            for table in self.family.members
        }
        deleted = self.deleter.delete(db, keys)
        for table, own in before.items():
            # An address may be another row's too, in a partition or once it is used again.
            is_back = table.info.unique_keys and self._any(db, table, table.among(table.key, own))
            if is_back or deleted[table] < len(own):
                raise SweeperError(f"a trigger or rule on {table} kept rows from being deleted")
        return deleted

    def _large_objects(self, db: sa.Connection, keys: Sequence[Key]) -> dict[Table, set[int]]:
        """The large objects that the rows name in the columns that they are about to lose."""
        found: dict[Table, set[int]] = defaultdict(set)
        if not large_objects.exist(db):
            return found
        masked = {mask.table: mask.values for mask in self.masks}
        for table, action, rows in self.touched(keys):
            for name, plain in self._naming[table].items():
                if action == "deleted" or (action == "masked" and name in masked[table]):
                    found[table] |= self._named(db, table, rows, name, plain)
        return found

    def _named(
        self, db: sa.Connection, table: Table, rows: sql.Condition, name: str, plain: str
    ) -> set[int]:
        def read(*conditions: sql.Condition) -> set[int]:
            values = db.scalars(sa.select(sa.cast(table.sql.c[name], sa.Text)).where(*conditions))
            return {number for value in values for number in large_objects.numbers(value, plain)}

        numbers, objects = read(rows), table.dialect.large_objects
        if numbers and objects and plain == "text":  # digits in text may be an object's by chance
            return read(rows, objects.written_with_row(table, name, numbers))
        return numbers

    @staticmethod
    def _any(db: sa.Connection, table: Table, rows: sql.Condition) -> bool:
        return bool(db.scalar(sa.select(sa.func.count()).select_from(table.sql).where(rows)))
