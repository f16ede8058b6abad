"""SIGKILL at each point of each job that writes, on a fresh platform every time."""

import ast
import itertools
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.chaos import checker, stories
from tests.support.crash import Blow
from tests.support.platform import Platform

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

STORIES = [
    story
    for story in vars(stories).values()
    if isinstance(story, type) and issubclass(story, stories.Story) and hasattr(story, "job")
]


@pytest.fixture
def kill_at(layout, tmp_path, request, chaos):
    """Runs a story with a kill at one point. False if the command ended before that."""
    server = request.getfixturevalue("postgres") if layout.dialect == "postgresql" else None
    # Only the long form has each story make its state too, and die in the middle of that.
    state = None if chaos.long else request.getfixturevalue(f"{layout.dialect}_state")

    def kill_at(point, story_type, **options):
        root = tmp_path / str(point)
        root.mkdir()
        with (
            pytest.MonkeyPatch.context() as patch,
            Platform(layout, root, server, patch, state) as fresh,
        ):
            story = story_type(fresh)
            child = fresh.fork(*story.command, blow=Blow(point), **options)
            assert child.wait() in (0, -signal.SIGKILL), child.log
            story.check()
            story.finish()
        if server:
            server.drop_databases()
        return child.code != 0

    return kill_at


@pytest.mark.layouts("sqlite-files", "postgres-shared")
@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.__name__)
def test_a_kill_at_any_point_loses_nothing(kill_at, story, layout, chaos):
    stride = 1 if chaos.long else {"sqlite": 3, "postgresql": 8}[layout.dialect]
    points = itertools.count(chaos.random(story.__name__).randint(1, stride), stride)
    kills = len(list(itertools.takewhile(lambda point: kill_at(point, story), points)))

    print(f"{kills} kills")
    assert kills * stride >= 4


@contextmanager
def stamping_before_shipping():
    """The planted fault: objects are written only after the pass has stamped their events."""
    from sweeper.sinks.folder import FolderSink

    put, late = FolderSink.put, {}
    FolderSink.put = lambda sink, name, data: late.update({name: (sink, data)})
    FolderSink.read = lambda sink, name: [late[name][1]]  # the drain reads back what it put
    try:
        yield
    finally:
        for name, (sink, data) in late.items():
            put(sink, name, data)


@pytest.mark.layouts("sqlite-files")
def test_the_checker_catches_stamping_before_shipping(kill_at):
    assert not kill_at(10_000, stories.Drain, fault=stamping_before_shipping), "unless it is killed"

    with pytest.raises(AssertionError, match="lost events"):
        for point in range(1, 50):
            kill_at(point, stories.Drain, fault=stamping_before_shipping)


@pytest.mark.layouts("sqlite-files")
def test_the_checker_catches_other_damage(platform):
    drain, retention = stories.Drain(platform), stories.Retention(platform)
    for story, complaint in ((drain, "lost events"), (retention, "lost rows")):
        story.sweep()
        [path] = (platform.root / "lake" / story.job).rglob("*.gz")
        whole = path.read_bytes()
        path.write_bytes(whole[:-1])
        with pytest.raises(AssertionError, match="torn"):
            story.check()
        path.unlink()
        with pytest.raises(AssertionError, match=complaint):
            story.check()
        path.write_bytes(whole)

    drain.valid.popitem()
    with pytest.raises(AssertionError, match="invalid events"):
        drain.check()
    rows = [{"schedule_op": "nightly"}]
    with pytest.raises(AssertionError, match="neither old nor new"):
        checker.schedule_shape(["schedule_op"], [rows[0] | {"kind": "schedule"}], rows)


def test_the_checker_imports_only_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(checker.__file__).read_text())))
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}

    assert names <= sys.stdlib_module_names
