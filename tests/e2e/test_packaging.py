"""The two ways to install, each of which must run the demo far from the checkout."""

import os
import subprocess
import sys
from importlib.metadata import distributions

import pytest

from tests.support import read_lake
from tests.support.wheel import ROOT, environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def from_git(tmp_path_factory):
    """The `bin` of an environment in which pip has installed the last commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # With the dependencies in place, pip has only the sweeper to build.
    programs = environment(tmp_path_factory.mktemp("git"), "pip", "-r", ROOT / "pyproject.toml")
    subprocess.run([programs / "pip", "install", "--quiet", f"git+{ROOT.as_uri()}"], check=True)
    return programs


@pytest.mark.parametrize("way", ["installed", "from_git"])
def test_an_install_adds_two_packages_and_runs_the_demo(way, request, tmp_path):
    programs = request.getfixturevalue(way)
    site = programs.parent / "lib/python{}.{}/site-packages".format(*sys.version_info)
    [package] = distributions(name="platform-sweeper", path=[str(site)])
    top = {file.parts[0] for file in package.files if file.parts[-2:] != ("bin", "sweeper")}

    demo = subprocess.run(
        [programs / "sweeper", "demo"],
        cwd=tmp_path,
        env={"PATH": os.defpath},
        capture_output=True,
        text=True,
    )

    assert top == {"sweeper", "sweeper_jobs", f"platform_sweeper-{package.version}.dist-info"}
    assert (demo.returncode, demo.stderr) == (0, ""), demo.stdout
    assert len(read_lake(tmp_path / "sweeper-demo/lake")) > 1000
