"""Judges what a run left behind. It knows the documented formats and none of the code."""

import gzip
import json
import tarfile
import zlib


def read_objects(folder):
    """The lines of each object that a reader's glob finds."""
    for path in sorted(folder.glob("dt=*/*.ndjson.gz")):
        try:
            text = gzip.decompress(path.read_bytes())
            lines = [json.loads(line) for line in text.splitlines()]
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise AssertionError(f"torn object {path}: {error}") from None
        assert text.endswith(b"\n"), f"torn object {path}: its last line is cut short"
        yield lines


def check_lake(folder, valid, due):
    """`valid` gives each valid event's payload by its id. Those `due` must have arrived."""
    events = [event for lines in read_objects(folder) for event in lines]
    strangers = [event["id"] for event in events if event["id"] not in valid]
    assert not strangers, f"invalid events in the lake: {strangers[:5]}"
    altered = [event["id"] for event in events if event["payload"] != valid[event["id"]]]
    assert not altered, f"altered events in the lake: {altered[:5]}"
    lost = set(due) - {event["id"] for event in events}
    assert not lost, f"lost events: {sorted(lost)[:5]}"


def check_archive(folder, deleted):
    """`deleted` holds a line for each row that has gone, as the archive should have it."""
    kept = {}
    for header, *lines in read_objects(folder):
        assert header["rows"] == len(lines), f"torn object: {len(lines)} of {header['rows']} rows"
        kept |= {line["row"]["id"]: line for line in lines}
    lost = [line for line in deleted if kept.get(line["row"]["id"]) != line]
    assert not lost, f"lost rows: {lost[:5]}"


def archived_files(folder):
    """The text of each file in each tar object. A torn one raises."""
    for path in folder.glob("dt=*/*.tar.gz"):
        gzip.decompress(path.read_bytes())  # tarfile alone stops short of the checksum
        with tarfile.open(path) as tar:
            yield from (
                tar.extractfile(member).read().decode() for member in tar if member.isfile()
            )


def schedule_shape(key, rows, original):
    """Whether a table that held the `original` rows is "old" or "new". It must be wholly one."""
    key = [column for column in key if column != "scope_id"]
    kinds = {True: "freshness", False: "schedule"}
    rekeyed = [r | {"kind": kinds[r["schedule_op"].startswith("freshness:")]} for r in original]
    found = key, sorted(rows, key=lambda row: row["schedule_op"])
    if found == (["schedule_op"], original):
        return "old"
    assert found == (["kind", "schedule_op"], rekeyed), f"neither old nor new: {found}"
    return "new"
