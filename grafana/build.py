"""Writes `grafana/dashboards/*.json` and `grafana/alerts.yml`."""

from pathlib import Path

import yaml  # type: ignore[import-untyped]
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import alerts, kinds, overview
from grafana.layout import board

FOLDER = Path(__file__).with_name("dashboards")
RULES = Path(__file__).with_name("alerts.yml")


def files() -> dict[str, str]:
    boards = [
        board("sweeper-overview", "Sweeper / Overview", overview.ROWS),
        board("sweeper-jobs", "Sweeper / Jobs", kinds.ROWS),
    ]
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {f"{each.uid}.json": encoder.encode(each) + "\n" for each in boards}


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def rule_file() -> str:
    groups = {"groups": [{"name": "sweeper", "rules": alerts.rules()}]}
    text: str = yaml.dump(groups, Dumper=_Dumper, sort_keys=False, width=1000)
    return "# Generated from alerts.py by `make generate`.\n" + text


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text)
        print(FOLDER / name)
    RULES.write_text(rule_file())
    print(RULES)
