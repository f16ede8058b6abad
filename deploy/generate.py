"""Writes the plain manifests in `kustomize/` from the chart's defaults."""

import subprocess
from pathlib import Path

import yaml

HERE = Path(__file__).parent
NOTICE = "# Generated from the chart by `make generate`. Change it in an overlay.\n"


def render(helm: str = "helm") -> dict[str, str]:
    """The text of each generated file, by its name."""
    command = [helm, "template", "sweeper", str(HERE / "chart")]
    rendered = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered) if each}
    # Kustomize makes the ConfigMap itself, and a hash in its name takes the checksum's place.
    config = objects.pop("ConfigMap")["data"]["sweeper.toml"]
    del objects["Deployment"]["spec"]["template"]["metadata"]["annotations"]
    return {
        "manifests.yaml": NOTICE + yaml.safe_dump_all(objects.values(), sort_keys=False),
        "sweeper.toml": NOTICE + config,
    }


if __name__ == "__main__":
    for name, text in render().items():
        (HERE / "kustomize" / name).write_text(text)
