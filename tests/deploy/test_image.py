"""The Dockerfile, built with buildah on a base that needs no registry, and then run."""

import json
import tomllib

import pytest

from tests.support import smoke
from tests.support.image import ROOT, built

LIST_PACKAGES = """
import importlib.metadata, json
print(json.dumps([[d.name, d.version] for d in importlib.metadata.distributions()]))
"""


@pytest.fixture
def buildah(tmp_path):
    with built(tmp_path) as buildah:
        yield buildah


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_image_holds_the_locked_packages_and_sweeps_without_root(buildah):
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
