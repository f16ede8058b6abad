"""Writes the plain manifests in `kustomize/` from the chart's defaults."""

import subprocess
from pathlib import Path

import yaml

HERE = Path(__file__).parent
NOTICE = "# Generated from the chart by `make generate`. Change it in an overlay.\n"


def render(helm: str = "helm") -> dict[str, str]:
    """The text of each generated file, by its name."""
    command = [helm, "template", "sweeper", str(HERE / "chart"), "--skip-tests"]
    rendered = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered) if each}
    # Kustomize makes the ConfigMap itself, and adds a hash of its own to the name.
    config_map = objects.pop("ConfigMap")
    manifests = yaml.safe_dump_all(objects.values(), sort_keys=False)
    return {
        "manifests.yaml": NOTICE + manifests.replace(config_map["metadata"]["name"], "sweeper"),
        "sweeper.toml": NOTICE + config_map["data"]["sweeper.toml"],
    }


if __name__ == "__main__":
    for name, text in render().items():
        (HERE / "kustomize" / name).write_text(text)
