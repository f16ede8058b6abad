"""Writes `grafana/dashboards/*.json`."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import kinds, overview
from grafana.layout import board

FOLDER = Path(__file__).with_name("dashboards")


def files() -> dict[str, str]:
    boards = [
        board("sweeper-overview", "Sweeper / Overview", overview.ROWS),
        board("sweeper-jobs", "Sweeper / Jobs", kinds.ROWS),
    ]
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {f"{each.uid}.json": encoder.encode(each) + "\n" for each in boards}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text)
        print(FOLDER / name)
