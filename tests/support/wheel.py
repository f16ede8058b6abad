"""The package as a user gets it: a wheel, installed in a fresh virtual environment."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import need

ROOT = Path(__file__).parents[2]


def uses_the_wheel(test):
    """Marks a test as slow, and keeps it in the one pytest process that builds the wheel."""
    for mark in (pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.xdist_group("wheel")):
        test = mark(test)
    return test


def _uv(*argv, cwd):
    ours = ROOT / ".tools/bin/uv"
    command = [ours if ours.exists() else need("uv"), "--quiet", *argv]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The wheel's path. It is built from a copy, so no earlier build's files can get into it."""
    source = tmp_path_factory.mktemp("source")
    for name in ("sweeper", "jobs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    _uv("build", "--wheel", "--python", sys.executable, cwd=source)
    (built,) = source.glob("dist/*.whl")
    return built


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """The `bin` of an environment with only the wheel, pytest and mypy, at the locked versions."""
    return environment(tmp_path_factory.mktemp("installed"), wheel, "pytest", "mypy")


def environment(folder, *requirements):
    """The `bin` of a new environment with these, at the locked versions."""
    pins = folder / "pins.txt"
    _uv("export", "--frozen", "--no-hashes", "--no-emit-project", "-o", pins, cwd=ROOT)
    _uv("venv", "--python", sys.executable, "env", cwd=folder)
    _uv("pip", "install", "--python", "env", "-c", pins, *requirements, cwd=folder)
    return folder / "env/bin"


def pinned_environment(folder, pins):
    """The `bin` of a new environment with only what the file `pins` lists."""
    _uv("venv", "--python", sys.executable, "env", cwd=folder)
    _uv("pip", "sync", "--python", "env", pins, cwd=folder)
    return folder / "env/bin"
