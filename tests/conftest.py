"""Fixtures for every suite. Start with `tests.support.platform`."""

import functools
import gc
import os
import shutil
import sys
import tempfile

import pytest
import typer.main
from hypothesis import HealthCheck, settings

# Otherwise each of the many processes that tests start would compile the sweeper afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# They are meant for this pytest, not for one that a test starts.
os.environ.pop("PYTEST_ADDOPTS", None)

# Every run draws the same examples. They share their test's fixtures, and may use a database.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.support")

from sweeper import redaction  # noqa: E402
from tests.support.app import App  # noqa: E402
from tests.support.minio import minio, minio_server  # noqa: E402, F401
from tests.support.platform import Platform  # noqa: E402
from tests.support.postgres import Postgres, find_binaries  # noqa: E402
from tests.support.selection import layouts_for  # noqa: E402
from tests.support.states import postgresql_state, sqlite_state  # noqa: E402, F401
from tests.support.wheel import installed, wheel  # noqa: E402, F401

collect_ignore = ["cluster"]  # left to `make cluster-test`

START_WITH_A_STATE = ("tests/engine/", "tests/fleet/", "tests/jobs/", "tests/sinks/")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run each test on only one database")
    parser.addoption("--full", action="store_true", help="also run the slow tests")
    parser.addoption(
        "--every-layout",
        action="store_true",
        help="run each test on both databases, and those marked every_layout on all layouts",
    )


def keep_files_in_memory():
    """Databases and sinks write and sync all the time, and no test needs that to reach a disk."""
    memory = "/dev/shm"
    if "TMPDIR" in os.environ or not os.access(memory, os.W_OK):
        return
    if shutil.disk_usage(memory).free > 8 << 30 and not os.statvfs(memory).f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = memory


def pytest_configure(config):
    keep_files_in_memory()
    config.addinivalue_line("markers", "every_layout: see tests/support/selection.py")
    config.addinivalue_line("markers", "quick: a test on the layout that --quick takes")
    config.addinivalue_line("markers", "slow: runs only with --full")
    config.addinivalue_line(
        "markers",
        "layouts(*names, **traits): give `platform` only these layouts, as in "
        "layouts('sqlite-files'), layouts(dialect='postgresql') or layouts(shared=False)",
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    items.sort(key=expected_length, reverse=True)  # so that no long test is left to run alone


def expected_length(item):
    """A rank: slow tests first, and among them those that are allowed the most time."""
    if not item.get_closest_marker("slow"):
        return 0
    timeout = item.get_closest_marker("timeout")
    return timeout.args[0] if timeout else 1


@pytest.fixture(scope="session", autouse=True)
def _start_up_once():
    """Spare each test the work that a real process does once."""
    typer.main.get_command = functools.cache(typer.main.get_command)
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _no_secrets_of_other_tests():
    """A process masks a secret for ever, and one test's secret is a plain word in another."""
    redaction._secrets = frozenset()


def pytest_generate_tests(metafunc):
    if "layout" in metafunc.fixturenames:
        metafunc.parametrize("layout", layouts_for(metafunc))


def forbid_skip(report):
    """With SWEEPER_FORBID_SKIPS=1 a missing server cannot pass for a green run."""
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and os.environ.get("SWEEPER_FORBID_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"SWEEPER_FORBID_SKIPS is set. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


@pytest.fixture(scope="session")
def postgres_server():
    binaries = find_binaries()
    if binaries is None:
        pytest.skip("PostgreSQL is not installed: found no initdb")
    with Postgres.started(binaries) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The server. `postgres.create_database()` is the URL of a database that ends with the test."""
    yield postgres_server
    postgres_server.drop_databases()


@pytest.fixture
def state_template(layout, request):
    """What `platform` copies its state from. With None, the sweeper makes the state."""
    if request.node.nodeid.startswith(START_WITH_A_STATE):
        return request.getfixturevalue(f"{layout.dialect}_state")
    return None


@pytest.fixture
def platform(layout, tmp_path, monkeypatch, state_template, request):
    """An empty platform and its config, once for each layout that the test is marked for."""
    server = request.getfixturevalue("postgres") if layout.dialect == "postgresql" else None
    with Platform(layout, tmp_path, server, monkeypatch, state_template) as platform:
        yield platform


@pytest.fixture
def app():
    """A loopback HTTP app for hooks to call."""
    with App() as app:
        yield app
