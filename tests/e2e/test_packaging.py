"""The two ways to install. tests/e2e/test_demo.py runs the demo from the wheel."""

import os
import subprocess
import sys
from importlib.metadata import distributions

import pytest

from tests.support import read_lake, smoke
from tests.support.wheel import ROOT, environment, uses_the_wheel


@pytest.fixture
def from_git(tmp_path_factory):
    """The `bin` of an environment in which pip has installed the last commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # With the dependencies in place, pip has only the sweeper to build.
    programs = environment(tmp_path_factory.mktemp("git"), "pip", "-r", ROOT / "pyproject.toml")
    subprocess.run(
        [programs / "pip", "install", "--quiet", "--no-compile", f"git+{ROOT.as_uri()}"], check=True
    )
    return programs


def package_in(programs):
    site = programs.parent / "lib/python{}.{}/site-packages".format(*sys.version_info)
    [package] = distributions(name="platform-sweeper", path=[str(site)])
    return package


@uses_the_wheel
@pytest.mark.parametrize("way", ["installed", "from_git"])
def test_an_install_adds_two_packages_and_sweeps(way, request, tmp_path):
    programs = request.getfixturevalue(way)
    package = package_in(programs)
    top = {file.parts[0] for file in package.files if file.parts[-2:] != ("bin", "sweeper")}
    subprocess.run([sys.executable, "-c", smoke.SET_UP], cwd=tmp_path, check=True)

    command, env = [programs / "sweeper", *smoke.ARGUMENTS], {"PATH": os.defpath}
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert top == {"sweeper", "sweeper_jobs", f"platform_sweeper-{package.version}.dist-info"}
    assert run.returncode == 0, run.stdout + run.stderr
    assert smoke.shipped(run.stdout) == len(read_lake(tmp_path / "lake")) == 3
    if way == "from_git":
        listing = ["git", "ls-tree", "-r", "--name-only", "HEAD", "sweeper", "jobs"]
        committed = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
        files = {str(file).replace("sweeper_jobs/", "jobs/") for file in package.files}
        assert set(committed) - files == set()
