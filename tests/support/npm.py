"""npm packages that tests use, which are installed into `.tools/` on first use."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"


def installed(name, *packages):
    """The folder, under this name, whose `node_modules` has the packages."""
    folder = TOOLS / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            npm = shutil.which("npm") or pytest.skip(f"npm is not installed: it fetches {name}")
            flags = ["--prefix", folder, "--no-save", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run([npm, "install", *flags, *packages], check=True)
            (folder / "done").touch()
    return folder
