"""How the jobs under `archives` know a subject, and which archives are not listed there."""

from collections.abc import Iterator, Mapping
from typing import Any

from sweeper import Pass, Rows, Store, Subject, SweeperError, Table, archiving_job, as_text

from .eraser import Eraser
from .matching import readings
from .request import Owner, Request, pack, unpack
from .settings import Settings


class Archives:
    """The archives of a job's subjects."""

    def __init__(self, sweep: Pass, settings: Settings) -> None:
        self._sweep, self._settings = sweep, settings
        self._jobs = {name: archiving_job(sweep.job, name) for name in settings.archives}

    def owners(self, eraser: Eraser, rows: Rows) -> list[Owner]:
        """Read what the archives will need once the rows are gone."""
        root = eraser.root
        names = [column.name for column in root.info.columns]
        wanted = {*self._sources(eraser).values(), *self._limits(root).values()}
        key = [column.name for column in root.key] if root.info.unique_keys else []
        chosen = [name for name in names if name in wanted or name in key] or names[:1]
        found = rows.read(*(root.sql.c[name] for name in chosen))
        return [self._owner(eraser, dict(zip(chosen, row, strict=True)), key) for row in found]

    def owners_by_key(self, eraser: Eraser, request: Request) -> list[Owner]:
        """For a subject with no live row. There are none unless the key is the archives' own."""
        root = eraser.root
        given = {root.column(name).name: text for name, text in request.key.items()}
        sources, limits = set(self._sources(eraser).values()), set(self._limits(root).values())
        if request.scope and "scope_id" in root and root.column("scope_id").name in limits:
            given[root.column("scope_id").name] = request.scope
        if not sources or given.keys() != sources | limits:
            return []
        row = {name: (readings(root, name, text) or [text])[-1] for name, text in given.items()}
        key = [column.name for column in root.key]
        return [self._owner(eraser, row, key if set(key) <= row.keys() else [])]

    def subjects(
        self, eraser: Eraser, store: Store | None, owners: list[Owner], scope: str | None
    ) -> Iterator[tuple[str, Subject]]:
        """Each job with what to take out of its archive."""
        for job, source in self._sources(eraser).items():
            groups: dict[tuple[str | None, str | None], list[object]] = {}
            for owner in owners:
                if (value := owner.values.get(job)) is not None:
                    groups.setdefault((owner.tenant_id, owner.scope_id), []).extend(unpack([value]))
            is_key = [column.name for column in eraser.root.key] == [source]
            table = eraser.family.name(eraser.root) if is_key else None
            columns = self._columns(job)
            for (tenant, own_scope), values in groups.items():
                yield job, Subject(columns, values, table, store, tenant, own_scope or scope)

    def unlisted(self, eraser: Eraser) -> Iterator[str]:
        """The other archives that may hold rows of the subject's tables."""
        names = {table.info.name.lower() for table in eraser.tables}
        for name, job in self._sweep.job.configured.items():
            table = _table_of(job.settings)
            if job.archive and table and name not in self._jobs:
                has_family = any(getattr(job.settings, key, None) for key in _FAMILY_KEYS)
                if table in names or has_family:
                    yield f"the archive of {name}, which `archives` does not list"

    def _owner(self, eraser: Eraser, row: Mapping[str, Any], key: list[str]) -> Owner:
        sources = self._sources(eraser)
        values = dict(zip(sources, pack(row[name] for name in sources.values()), strict=True))
        limits = {what: as_text(row[name]) for what, name in self._limits(eraser.root).items()}
        return Owner(pack(row[name] for name in key), values, **limits)

    def _columns(self, job: str) -> list[str]:
        named = self._settings.archives[job]
        return [named] if isinstance(named, str) else named

    def _sources(self, eraser: Eraser) -> dict[str, str]:
        """For each job, the column of the subject's table whose values its own column holds."""
        return {job: self._source(eraser, job) for job in self._jobs}

    def _source(self, eraser: Eraser, job: str) -> str:
        """The one that its foreign key names, or a unique one of the same name, or else the key."""
        root, column = eraser.root, self._columns(job)[0]
        table, limits = _table_of(self._jobs[job].settings), self._limits(root).values()
        for link in eraser.family.links:
            referred = {own.lower(): theirs for own, theirs in link.pairs}.get(column.lower())
            if referred and link.child.info.name.lower() == table:
                if link.parent is not root:
                    raise SweeperError(f"under `archives`, {link} does not refer to {root}")
                return referred
        if column in root and root.is_unique(column, *limits):
            return root.column(column).name
        key = [each.name for each in root.key if each.name not in limits]
        if len(key) != 1 or not root.info.unique_keys:
            raise SweeperError(f"{root} has no key of one column, by which {job} could know it")
        return key[0]

    def _limits(self, root: Table) -> dict[str, str]:
        """The owner's columns that are part of the table's key, so that its ids repeat."""
        named = {"tenant_id": self._settings.tenant_column, "scope_id": "scope_id"}
        columns = {what: root.column(name) for what, name in named.items() if name}
        is_composite = len(root.key) > 1
        return {what: c.name for what, c in columns.items() if is_composite and c in root.key}


_FAMILY_KEYS = ("children", "cascade", "unlink")


def _table_of(settings: object) -> str:
    """The bare name of another job's table, in lower case."""
    return (getattr(settings, "table", None) or "").rpartition(".")[2].strip('"').lower()
