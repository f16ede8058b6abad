"""A kind declares its own tables and incident topics, and the core knows none of them."""

from contextlib import closing

import pytest

from sweeper import JobSettings, Kind, Report, TableSpec, loader
from sweeper.config.file import ConfigFile
from sweeper.errors import Mistake
from sweeper.state import incidents, jobs
from sweeper.state.database import State
from sweeper.telemetry.metrics import Metrics

CARTS = Kind(
    JobSettings,
    Report,
    lambda sweep, settings, report: None,
    tables=(TableSpec("carts", required=("id",), optional=("owner",)),),
    topics=("abandoned",),
)


def config(tmp_path, mapping):
    path = tmp_path / "sweeper.toml"
    fleet = f'[fleet]\ndirectory = "sqlite:///app.db"\n{mapping}\n'
    path.write_text(f'{fleet}[jobs.carts]\nkind = "{__name__}:CARTS"\n')
    return ConfigFile(path)


def test_a_kinds_own_table_can_be_mapped_without_importing_other_kinds(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_installed_tables", lambda file: pytest.fail("it imported them"))

    job = loader.load_jobs(config(tmp_path, 'tables.carts.columns.owner = "user_id"'))["carts"]

    assert job.fleet.tables["carts"].columns == {"owner": "user_id"}


def test_a_misspelt_column_of_a_kinds_own_table_is_a_mistake(tmp_path):
    with pytest.raises(Mistake, match=r"fleet\.tables\.carts\.columns\.ownr: .* mean 'owner'"):
        loader.load_jobs(config(tmp_path, 'tables.carts.columns.ownr = "user_id"'))


def test_a_table_of_a_kind_that_no_job_uses_can_still_be_mapped(tmp_path):
    job = loader.load_jobs(config(tmp_path, 'tables.outbox.name = "events"'))["carts"]

    assert job.fleet.tables["outbox"].name == "events"


def test_a_declared_topic_starts_at_zero_and_any_open_one_shows(tmp_path):
    file = config(tmp_path, "")
    job = loader.load_jobs(file)["carts"]
    with closing(State(file.state())) as state:
        state.prepare(create=True)
        with state.write() as tx:
            jobs.register(tx, job.record())
            incidents.begin(tx, "carts", "undeclared", "", "look at this")
        metrics = Metrics(state)
        metrics.serve({}, {"carts": job.topics})
        sample = metrics.registry.get_sample_value

        found = [
            sample("sweeper_open_incidents", {"sweep": "carts", "topic": topic})
            for topic in ("abandoned", "undeclared", "live_cap")
        ]

    assert found == [0, 1, None]
