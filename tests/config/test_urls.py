"""A database's address works as an application holds it, and its password shows nowhere."""

from pathlib import Path

import pytest

from sweeper.config.file import ConfigFile
from sweeper.config.urls import DatabaseUrl
from sweeper.loader import load_jobs

RETAIN = 'kind = "retention"\ntable = "log"\nage_column = "at"\nretain = "30d"\n'


def parse(text):
    return DatabaseUrl.parse(text, Path("/"))


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("postgres://u:p@db:5432/x", "postgresql://u@db:5432/x"),
        ("postgresql+psycopg2://u%40a:p@DB/x", "postgresql://u%40a@DB/x"),
        ("postgresql://u:a?b=c@db/x", "postgresql://u@db/x"),
        ("postgresql://db/x?password=p&ssl=true", "postgresql://db/x?ssl=true"),
        *(
            (f"postgresql://{rest}",) * 2
            for rest in [
                "",
                "db/x?",
                "db/x?sslmode=require&",
                "db/x?user=u&sslmode=require&connect_timeout=3&sslcert=c.pem",
                "db/x?options=-c%20search_path%3Dapp",
                "/x?host=/var/run/postgresql",
                "/x?host=a&host=b",
                "%2Ftmp/x",
                "u@a:1,[::1]:2/x?target_session_attrs=read-write",
            ]
        ),
    ],
)
def test_the_address_that_names_a_store_is_as_released(text, address):
    assert str(parse(text)) == address


def test_a_digest_is_as_released(tmp_path):
    config = tmp_path / "sweeper.toml"
    url = "postgres://u:p@db/x?sslmode=require&options=-c%20a%3Db"
    config.write_text(f'[jobs.j]\n{RETAIN}database = "{url}"\ncron = "0 3 * * mon"')

    assert load_jobs(ConfigFile(config))["j"].digest[:16] == "8b81b8822711e200"
