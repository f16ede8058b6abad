"""The how-to for Airflow, on the schema that Airflow's own migrations make."""

from pathlib import Path

import pytest

from tests.support import docs
from tests.support.wheel import pinned_environment

PAGE = "how-to/airflow.md"
REQUIREMENTS = Path(__file__).with_name("airflow-requirements.txt")

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.xdist_group("airflow")]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    pins = REQUIREMENTS.read_text().splitlines()
    [airflow] = [pin for pin in pins if pin.startswith("apache-airflow-core==")]
    assert f"pip install {airflow}\n" in (docs.DOCS / PAGE).read_text()
    return pinned_environment(tmp_path_factory.mktemp("airflow"), REQUIREMENTS)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_how_to_for_airflow_works(database, programs, tmp_path, monkeypatch, request):
    url = f"sqlite:///{tmp_path}/airflow.db"
    if database == "postgresql":
        url = request.getfixturevalue("postgres").create_database().replace(":", "+psycopg2:", 1)
    monkeypatch.setenv("DB", url)
    monkeypatch.setenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", url)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))

    assert docs.follow(PAGE, tmp_path, programs) == 13
