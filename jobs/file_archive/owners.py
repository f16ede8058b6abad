"""Finds the owners of files, which are scopes or subfolders, and says which are closed."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from sweeper import (
    Checkup,
    Pass,
    PassFailed,
    Scope,
    SweeperError,
    Unit,
    as_text,
    cached_property,
    fill_path,
    sql,
)

from .settings import Settings
from .tree import FileTree, printable

HERE = PurePosixPath()


class Owner(Unit, kw_only=True):
    """A scope or a subfolder, whose files are moved as one unit."""

    tree: FileTree
    top: PurePosixPath | None = HERE  # where in the tree its files are, if anywhere
    deep: bool = True
    has_storage: bool = True  # a scope that has been reaped has not reopened

    def walk(
        self, unreadable: Callable[[PurePosixPath, OSError], None]
    ) -> Iterator[tuple[PurePosixPath, os.stat_result]]:
        if self.top is not None:
            yield from self.tree.walk(self.top, self.deep, unreadable)

    def name(self, path: PurePosixPath) -> str:
        """The name of one of its files in messages."""
        return printable(self.tree.home / path)


class Owners:
    """The owners in a job's `folder`."""

    def __init__(self, sweep: Pass | Checkup, settings: Settings) -> None:
        base, self._template = settings.split_folder()
        self._whole = FileTree(sweep.job.folder / base, HERE)
        self._sweep = sweep
        self._settings = settings
        # An unmounted volume must not be taken for an empty one, nor be restored into.
        if not self._whole.base.is_dir():
            raise PassFailed(f"there is no folder {self._whole.base}")

    def all(self, also: Iterable[str] = ()) -> list[Owner]:
        """Every owner, with those named in `also` even if their subfolder has gone."""
        gone = [] if self._template else sorted(set(also) - self._found.keys())
        return [*self._found.values(), *map(self.named, gone)]

    def named(self, name: str) -> Owner:
        if name in self._found:
            return self._found[name]
        problem = f"the directory has no scope {name}" if self._template else None
        return Owner(id=name, tree=self._whole, top=None, problem=problem)

    def closed(self) -> Callable[[Owner], bool]:
        """Run `closed_sql`, and return a test of an owner. With no query, all count as closed."""
        query, url, fleet = self._settings.closed_sql, self._settings.database, self._sweep.fleet
        if query is None:
            return lambda owner: True
        try:
            rows = (fleet.database(url) if url else fleet.directory.database).rows(sql.query(query))
        except SweeperError as error:
            raise PassFailed(f"`closed_sql` failed: {error}") from None
        names = {printable(as_text(row[0])) for row in rows if row[0] is not None}
        return lambda owner: owner.id in names

    @cached_property
    def _found(self) -> dict[str, Owner]:
        return {o.id: o for o in (self._scopes() if self._template else self._subfolders())}

    def _subfolders(self) -> list[Owner]:
        try:
            with os.scandir(self._whole.base) as entries:
                names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        except OSError as error:
            raise PassFailed(f"{self._whole.base} cannot be read: {error.strerror}") from None
        owners = [Owner(id=printable(name), tree=self._whole, top=HERE / name) for name in names]
        return [Owner(id=".", tree=self._whole, deep=False), *owners]

    def _scopes(self) -> list[Owner]:
        directory = self._sweep.fleet.directory
        owners = [self._of(scope) for scope in directory.select()]
        others = map(self._of, directory.select(~directory.included, excluded_too=True))
        sharers = Counter(owner.tree for owner in [*owners, *others])
        for owner in owners:
            if sharers[owner.tree] > 1 and not owner.problem:
                owner.problem = f"another scope has the same folder, {owner.name(HERE)}"
        return owners

    def _of(self, scope: Scope) -> Owner:
        tree, problem = self._whole, scope.problem
        try:
            tree = FileTree(tree.base, HERE / fill_path(self._template, scope.values))
        except SweeperError as error:
            problem = str(error)
        return Owner(
            id=printable(scope.id),
            scope_id=scope.id,
            tenant_id=scope.tenant_id,
            tree=tree,
            problem=problem,
            has_storage=scope.has_storage,
        )
