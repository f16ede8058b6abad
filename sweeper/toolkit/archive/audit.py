"""Verifying an archive: each object by its entry, and each sealed month by its objects."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from sweeper.errors import SweeperError, describe
from sweeper.plain import LONGEST_LIST
from sweeper.sinks import MissingObject
from sweeper.state import incidents
from sweeper.state.database import Tx
from sweeper.state.runs import UnitError
from sweeper.toolkit.archive.catalog import Catalog, Damaged
from sweeper.toolkit.archive.restoring import Selection


class Audit(msgspec.Struct):
    verified: int = 0
    manifests: int = 0
    error_count: int = 0
    errors: list[UnitError] = []

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Damaged, MissingObject) as error:
            self.error_count += 1
            if len(self.errors) < LONGEST_LIST:
                problem = describe(error)
                self.errors.append(
                    UnitError(name, problem if name in problem else f"{name}: {problem}")
                )


def audit(catalog: Catalog, selection: Selection) -> Audit:
    result, entries = Audit(), catalog.entries(selection)
    for entry in entries:
        with result.checking(entry.name):
            if catalog.contains(entry, selection):
                catalog.verify(entry)
                result.verified += 1
    seen = {(entry.name, entry.sha256) for entry in entries}
    for name in catalog.seals() if selection == Selection() else []:
        with result.checking(name):
            # A seal may know of objects that have gone from the sink and the state alike.
            for sealed in catalog.read_seal(name).objects:
                if (sealed.name, sealed.sha256) not in seen:
                    catalog.verify(sealed)
            result.manifests += 1
    if not (result.verified or result.manifests or result.error_count):
        _refuse_emptiness(catalog, selection)
    return result


def _refuse_emptiness(catalog: Catalog, selection: Selection) -> None:
    """A quiet week is sound. A run or a row that cannot be found is not."""
    if selection.run or selection.filters_items:
        raise SweeperError(f"nothing in the archive matches {selection}")
    if catalog.state is None:
        raise SweeperError(f"{catalog.sink} has no such object, and there is no state to go by")


def record(tx: Tx, job: str, result: Audit, selection: Selection) -> None:
    """Damage is an incident until the whole archive is found sound."""
    if result.errors:
        message = f"damaged or missing objects: {result.error_count}. {result.errors[0].error}"
        incidents.add_cause(tx, job, "verification", "audit", message)
    elif selection == Selection():
        incidents.remove_cause(tx, job, "verification", "audit", "the whole archive is verified")
