"""`python -m tests.cluster.images FOLDER` writes the images that the node runs, as archives."""

import sys
from pathlib import Path

from tests.support.image import built

SWEEPER = "localhost/sweeper"
SANDBOX = "localhost/sandbox:1"


def export(folder):
    with built(folder) as buildah:
        # It holds a Pod's namespaces open, as Kubernetes' own `pause` would.
        sandbox = buildah("from", "--pull-never", "base")
        buildah("config", "--entrypoint", '["sleep", "infinity"]', sandbox)
        buildah("commit", "--quiet", sandbox, f"docker-archive:{folder}/sandbox.tar:{SANDBOX}")
        buildah("push", "sweeper", f"docker-archive:{folder}/sweeper.tar:{SWEEPER}:test")


if __name__ == "__main__":
    export(Path(sys.argv[1]).resolve())
