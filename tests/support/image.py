"""Builds the Dockerfile with buildah, on a base that needs no registry."""

import ast
import os
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.support import need

ROOT = Path(__file__).parents[2]
INDEX_SETTINGS = ("index-url", "trusted-host", "proxy", "cert")


def run(*argv):
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, f"{argv}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def as_root(*argv):
    sudo = [] if os.geteuid() == 0 else [need("sudo"), "--non-interactive"]
    return run(*sudo, *argv)


@contextmanager
def built(parent):
    """The buildah command, on a store under `parent` that has the images `base` and `sweeper`."""
    # A root file system has devices, which /dev/shm often forbids.
    if os.statvfs(parent).f_flag & os.ST_NODEV:
        parent = "/var/tmp"
    command = ["env", "BUILDAH_ISOLATION=chroot", need("buildah"), "--storage-driver=vfs"]
    scratch = Path(tempfile.mkdtemp(dir=parent))
    buildah = partial(as_root, *command, f"--root={scratch}/images", f"--runroot={scratch}/run")
    try:
        base = build_base(buildah, scratch / "base")
        recipe = ["--file=deploy/Dockerfile", f"--build-arg=BASE={base}", "--pull-never"]
        buildah("build", *recipe, *index_options(scratch), "--tag=sweeper", ".")
        yield buildah
    finally:
        as_root("rm", "-rf", "--one-file-system", scratch)  # over a gigabyte of root's files


def build_base(buildah, folder):
    packages = ["--variant=essential", "--include=passwd,python3,python3-venv,ca-certificates"]
    as_root(need("mmdebstrap"), *packages, "bookworm", folder)
    container = buildah("from", "scratch")
    buildah("add", container, folder, "/")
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
