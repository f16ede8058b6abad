"""Which layouts a test runs on.

A test runs on one layout of each database. Its name picks them, so a suite meets every layout
though no one test does. There are three exceptions:

- In the suites of `ONE_DATABASE`, a test runs on only one of the two, unless it is slow, names its
  layouts, or itself has SQL, rival processes or a question about the layout.
- With `--quick`, a test runs on PostgreSQL only if it has no SQLite layout.
- With `--full`, a test that is marked `every_layout` runs on them all. On a module, the mark
  applies to the tests that ask about the layout.

`--every-layout` takes no such short cut: each test runs on both databases, and each test under
the mark on all its layouts. The layout that `--quick` would take gets the mark `quick`.
"""

import inspect
import re
import zlib

import pytest

from tests.support.layouts import TYPES, choose_layouts

# What these show is decided in Python. The suites in tests/db and tests/state, and the rest of
# each kind's own, run the same statements on both databases.
ONE_DATABASE = (
    "tests/engine/",
    "tests/jobs/event_drain/test_failures.py",
    "tests/jobs/test_fan_out.py",
    "tests/jobs/test_file_archive.py",
    "tests/jobs/test_provision_reconcile.py",
    "tests/jobs/test_scope_schedules.py",
    "tests/jobs/test_snapshot_sweep_forks.py",
    "tests/server/",
    "tests/sinks/",
)

_ASKS_ABOUT_LAYOUT = re.compile(r"\.layout\b|\blayout[.,)]|sqlite|postgres", re.I)
_HAS_SQL_OR_RIVALS = re.compile(r"\b(execute|transaction|sql|Raw|race|die_at|spawn|fork)\(|Thread")


def layouts_for(metafunc):
    test, option = metafunc.definition, metafunc.config.getoption
    slow = test.get_closest_marker("slow")
    quick = [] if slow else _choose(metafunc, lambda name: name == "quick")
    return [
        pytest.param(layout, id=layout.name, marks=[pytest.mark.quick] if layout in quick else [])
        for layout in _choose(metafunc, option)
    ]


def _choose(metafunc, option):
    test = metafunc.definition
    narrowed = test.get_closest_marker("layouts") or pytest.mark.layouts
    layouts = choose_layouts(*narrowed.args, **narrowed.kwargs)
    marks = {mark.name for mark in test.iter_markers()}
    own_marks = {mark.name for mark in test.own_markers}
    source = inspect.getsource(metafunc.function)
    asks = _ASKS_ABOUT_LAYOUT.search(source)

    wide = option("every_layout") or (option("full") and ("every_layout" in own_marks or asks))
    if wide and "every_layout" in marks and "slow" not in marks:
        return layouts

    number = zlib.crc32(test.name.encode())
    groups = [[each for each in layouts if each.dialect == dialect] for dialect in TYPES]
    pair = [group[number % len(group)] for group in groups if group]
    if option("quick"):
        return pair[:1]
    if option("every_layout") or not test.nodeid.startswith(ONE_DATABASE):
        return pair
    if asks or _HAS_SQL_OR_RIVALS.search(source) or "slow" in marks or "layouts" in own_marks:
        return pair
    # SQLite costs a third as much, so it gets three tests in five.
    return pair[:1] if number % 5 < 3 else pair[-1:]
