"""Fixtures for every suite. Start with `tests.support.platform`."""

import functools
import gc
import os

import pytest
import typer.main
from hypothesis import HealthCheck, settings

# Otherwise each of the many processes that tests start would compile the sweeper afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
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

from tests.support.app import App  # noqa: E402
from tests.support.layouts import choose_layouts, one_for_each_dialect  # noqa: E402
from tests.support.minio import minio, minio_server  # noqa: E402, F401
from tests.support.platform import Platform  # noqa: E402
from tests.support.postgres import Postgres, find_binaries  # noqa: E402
from tests.support.wheel import installed, wheel  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption(
        "--full",
        action="store_true",
        help="also run the slow tests, and the jobs' suites on every layout",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "every_layout: with --full, runs on all its layouts")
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


@pytest.fixture(scope="session", autouse=True)
def _thrift():
    """Spare each test the work that a real process does once."""
    typer.main.get_command = functools.cache(typer.main.get_command)
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_generate_tests(metafunc):
    if "layout" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("layouts") or pytest.mark.layouts
        layouts = choose_layouts(*mark.args, **mark.kwargs)
        marks = {mark.name for mark in metafunc.definition.iter_markers()}
        wide = metafunc.config.getoption("full") and marks & {"every_layout", "slow"} == {
            "every_layout"
        }
        if not wide:
            layouts = one_for_each_dialect(layouts, metafunc.definition.name)
        metafunc.parametrize("layout", layouts, ids=lambda layout: layout.name)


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
def state_template():
    """What `platform` copies its state from. By default nothing: the sweeper makes it."""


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
