"""Verifies an archive: each object against its entry, and each month against its manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import msgspec

from sweeper.errors import SweeperError, describe
from sweeper.plain import LONGEST_LIST
from sweeper.sinks import MissingObject
from sweeper.state import incidents
from sweeper.state.archives import Entry
from sweeper.state.database import Tx
from sweeper.state.runs import UnitError
from sweeper.toolkit.archive.catalog import Catalog, Damaged
from sweeper.toolkit.archive.restoring import Selection
from sweeper.words import counted


class Audit(msgspec.Struct):
    """The result of `sweeper archive verify`."""

    verified: int = 0
    manifests: int = 0
    error_count: int = 0
    errors: list[UnitError] = []

    def __str__(self) -> str:
        return (
            f"{counted(self.verified, 'objects')} and {counted(self.manifests, 'manifests')}"
            f" verified, {self.error_count} damaged or missing"
        )

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        """Count a damaged or missing object as an error, and go on."""
        try:
            yield
        except (Damaged, MissingObject) as error:
            self.error_count += 1
            if len(self.errors) < LONGEST_LIST:
                problem = describe(error)
                message = problem if name in problem else f"{name}: {problem}"
                self.errors.append(UnitError(name, message))


def audit(catalog: Catalog, selection: Selection) -> Audit:
    """Verify the selected objects, and the manifests too if everything is selected."""
    result, entries = Audit(), catalog.entries(selection)
    missing = [entry for entry in entries if not _check_object(catalog, entry, selection, result)]
    if missing:  # a pass may have expired them meanwhile
        expected = {entry.name for entry in catalog.newest_first(selection)}
        for entry in missing:
            if entry.name in expected:
                with result.checking(entry.name):
                    catalog.verify(entry)
                    result.verified += 1
    if selection == Selection():
        seen = {(entry.name, entry.sha256) for entry in entries}
        for name in catalog.manifests():
            with result.checking(name):
                _check_manifest(catalog, name, seen)
                result.manifests += 1

    if not (result.verified or result.manifests or result.error_count):
        # A period with no objects is normal. A run or a row that cannot be found is not.
        if selection.run or selection.filters_items:
            raise SweeperError(f"nothing in the archive matches {selection}")
        if catalog.state is None:
            raise SweeperError(f"{catalog.sink} has no such object, and there is no state to go by")
    return result


def _check_object(catalog: Catalog, entry: Entry, selection: Selection, result: Audit) -> bool:
    """Count the object as verified or damaged. Return False, counting nothing, if it is missing."""
    with result.checking(entry.name):
        try:
            if catalog.contains(entry, selection):
                catalog.verify(entry)
                result.verified += 1
        except MissingObject:
            return False
    return True


def _check_manifest(catalog: Catalog, name: str, seen: set[tuple[str, str | None]]) -> None:
    """A manifest may list objects that have gone from both the sink and the state."""
    expired = cache(catalog.expired)
    for listed in catalog.read_manifest(name).objects:
        day = listed.name.rpartition("/")[0] + "/"
        if (listed.name, listed.sha256) not in seen and listed.name not in expired(day):
            catalog.verify(listed)


def record(tx: Tx, job: str, result: Audit, selection: Selection) -> None:
    """Begin an incident for any damage. Only a clean check of the whole archive ends it."""
    if result.errors:
        message = f"damaged or missing objects: {result.error_count}. {result.errors[0].error}"
        incidents.add_cause(tx, job, "verification", "audit", message)
    elif selection == Selection():
        incidents.remove_cause(tx, job, "verification", "audit", "the whole archive is verified")
