"""The Dockerfile, built with buildah on a base that needs no registry, and then run."""

import ast
import json
import os
import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest

from tests.support import need, smoke

ROOT = Path(__file__).parents[2]
INDEX_SETTINGS = ("index-url", "trusted-host", "proxy", "cert")
LIST_PACKAGES = """
import importlib.metadata, json
print(json.dumps([[d.name, d.version] for d in importlib.metadata.distributions()]))
"""


def run(*argv):
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, f"{argv}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


@pytest.fixture
def as_root():
    sudo = [] if os.geteuid() == 0 else [need("sudo"), "--non-interactive"]
    return lambda *argv: run(*sudo, *argv)


@pytest.fixture
def scratch(tmp_path, as_root):
    """A folder for over a gigabyte of root's files, which pytest should not keep."""
    # A root file system has devices, which /dev/shm often forbids.
    parent = "/var/tmp" if os.statvfs(tmp_path).f_flag & os.ST_NODEV else tmp_path
    folder = Path(tempfile.mkdtemp(dir=parent))
    yield folder
    as_root("rm", "-rf", "--one-file-system", folder)


@pytest.fixture
def buildah(scratch, as_root):
    storage = ["--storage-driver=vfs", f"--root={scratch}/images", f"--runroot={scratch}/run"]
    command = ["env", "BUILDAH_ISOLATION=chroot", need("buildah"), *storage]
    return lambda *argv: as_root(*command, *argv)


@pytest.fixture
def base(scratch, as_root, buildah):
    packages = ["--variant=essential", "--include=passwd,python3,python3-venv,ca-certificates"]
    as_root(need("mmdebstrap"), *packages, "bookworm", scratch / "base")
    container = buildah("from", "scratch")
    buildah("add", container, scratch / "base", "/")
    buildah("config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
    return buildah("commit", "--quiet", "--rm", container, "base")


def index_options(folder):
    """Options that make pip in the build reach the index as on this host, and compile nothing."""
    listed = run(ROOT / ".tools/bin/pip", "config", "list").splitlines()
    pairs = sorted((line.split("=", 1) for line in listed), reverse=True)  # ":env:" last, to win
    settings = {key.rpartition(".")[2]: ast.literal_eval(value) for key, value in pairs}
    lines = [f"{key} = {settings[key]}" for key in INDEX_SETTINGS if key in settings]
    (folder / "pip.conf").write_text("\n".join(["[global]", "compile = no", *lines]))
    options = [f"--secret=id=pip.conf,src={folder}/pip.conf"]
    if cert := settings.get("cert"):
        options.append(f"--volume={cert}:{cert}:ro")
    return options


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_image_holds_the_locked_packages_and_sweeps_without_root(buildah, base, scratch):
    recipe = ["--file=deploy/Dockerfile", f"--build-arg=BASE={base}", "--pull-never"]
    buildah("build", *recipe, *index_options(scratch), "--tag=sweeper", ".")
    image = json.loads(buildah("inspect", "--type=image", "sweeper"))["OCIv1"]["config"]
    container = buildah("from", "--pull-never", "sweeper")

    def inside(*argv):
        return buildah("run", container, "--", *argv)

    assert inside("id", "-u") == "10001"
    assert inside("find", "/opt", "-writable", "-not", "-type", "l") == ""

    lock = tomllib.loads((ROOT / "uv.lock").read_text())
    locked = {(package["name"], package["version"]) for package in lock["package"]}
    found = json.loads(inside("python", "-c", LIST_PACKAGES))
    installed = {(name.lower().replace("_", "-"), version) for name, version in found}
    assert installed <= locked
    assert "pytest" not in dict(installed)

    inside("python", "-c", smoke.SET_UP)
    assert smoke.shipped(inside(*image["Entrypoint"], *smoke.ARGUMENTS)) == 3
