"""Forgets archived objects that are gone for good. It deletes no object.

It takes the steps of expiry, without the delete. So after a crash the archive still verifies, and
the job's next pass finishes the work.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from sweeper.engine.context import Pass
from sweeper.engine.job import Job
from sweeper.engine.report import Report
from sweeper.errors import Mistake, PassFailed
from sweeper.ids import ulid_time
from sweeper.state import archives, unit_failures
from sweeper.state.archives import Entry
from sweeper.toolkit.archive.catalog import EXPIRED, RECEIPT, Damaged
from sweeper.toolkit.archive.restoring import Selection
from sweeper.toolkit.archive.writer import Archive


class Forgotten(Report):
    """The report of `archive forget`, in objects."""

    missing: int = 0
    forgotten: int = 0
    present: int = 0  # selected, but still in the sink, and so left alone


def forgetting(job: Job, selection: Selection) -> Job:
    """Return the job with forgetting as its work, so that no pass writes its archive meanwhile."""

    def run(sweep: Pass, settings: Any, report: Forgotten) -> None:
        archive = Archive(sweep)
        if selection == Selection() and not any(archive.sink.names(f"{job.name}/")):
            raise PassFailed(
                f"{archive.sink} has nothing at all of {job.name}. Check its URL, and that it is"
                " mounted. If the whole archive is lost, select it by time, with --until"
            )
        by_month = defaultdict(list)
        for entry in _missing(archive, selection, report):
            by_month[archives.month_of(entry.archived_at)].append(entry.name)
            sweep.note(f"{'would forget' if sweep.plan else 'missing'}: {entry.name}")
        if (selection.run or selection.filters_items) and not (report.missing or report.present):
            raise Mistake(f"nothing in the archive is known to match {selection}")
        if report.present and selection != Selection():
            sweep.warn(f"{report.present} selected objects are still in the sink, and stay listed")
        if not sweep.plan:
            for month, names in sorted(by_month.items()):
                _forget(sweep, archive, month, names)
                report.forgotten += len(names)

    return replace(job, report=Forgotten, run=run)


def _missing(archive: Archive, selection: Selection, report: Forgotten) -> Iterator[Entry]:
    """A selection by item goes by labels alone, since an object that is gone cannot be read."""
    listed = cache(lambda day: set(archive.sink.names(day)))
    expected = {entry.name: entry for entry in _in_manifests(archive) if selection.may_match(entry)}
    expected |= {entry.name: entry for entry in archive.newest_first(selection)}
    for name, entry in sorted(expected.items()):
        if selection.filters_items and not selection.matches(entry, {}):
            continue
        if name in listed(name.rpartition("/")[0] + "/") or archive.sink.has(name):
            report.present += 1
        else:
            report.missing += 1
            yield entry


def _in_manifests(archive: Archive) -> Iterator[Entry]:
    """With the state lost and its receipt gone, only a manifest still expects an object."""
    for manifest in archive.manifests():
        with suppress(Damaged):  # `verify` reports it
            for each in archive.read_manifest(manifest).objects:
                is_ours = each.name.startswith(f"{archive.job.name}/dt=")
                if is_ours and (at := ulid_time(each.name.rpartition("/")[2].partition(".")[0])):
                    yield Entry(job=archive.job.name, name=each.name, archived_at=at)


def _forget(sweep: Pass, archive: Archive, month: str, names: list[str]) -> None:
    was_expiring = archive.expiring.get(month)
    archive.expiring.put({month: True})
    for name in names:
        sweep.permit()
        archive.sink.put(name + EXPIRED, b"")
    archive.forget(month, set(names))
    for name in names:
        sweep.permit()
        archive.sink.delete(name + RECEIPT)
        archive.sink.delete(name + EXPIRED)
    if not was_expiring:
        archive.expiring.remove([month])
    sweep.job_state.write(lambda tx: unit_failures.retry_now(tx, sweep.job.name, f"month {month}"))
