"""Real input: GitHub's webhook examples against GitHub's schemas, as published by Octokit.

npm installs both packages into `.tools/` on first use.
"""

import json
import shutil
import uuid

import duckdb
import jsonschema
import pytest

from tests.support import npm, wait_until

PACKAGES = ["@octokit/webhooks-examples@7.6.1", "@octokit/webhooks-schemas@7.6.1"]
EXAMPLES = "node_modules/@octokit/webhooks-examples/api.github.com/index.json"
SCHEMA = "node_modules/@octokit/webhooks-schemas/schema.json"


@pytest.fixture
def octokit():
    return npm.installed("octokit-7.6.1", *PACKAGES)


def reference(name, definitions):
    """An event with several actions is `name_event`; one with none is `name$event`."""
    return "#/definitions/" + (
        f"{name}_event" if f"{name}_event" in definitions else f"{name}$event"
    )


@pytest.mark.slow
@pytest.mark.layouts("postgres-shared")
def test_a_worker_ships_the_examples_that_fit_their_schema_and_quarantines_the_rest(
    platform, octokit
):
    schema = json.loads((octokit / SCHEMA).read_bytes())
    definitions = schema["definitions"]
    events = {
        str(uuid.uuid4()): (webhook["name"], example)
        for webhook in json.loads((octokit / EXAMPLES).read_bytes())
        for example in webhook["examples"]
    }
    references = {name: reference(name, definitions) for name, _ in events.values()}
    oracles = {
        name: jsonschema.Draft7Validator({"definitions": definitions, "$ref": pointer})
        for name, pointer in references.items()
    }
    valid = {key: event for key, event in events.items() if oracles[event[0]].is_valid(event[1])}
    invalid = events.keys() - valid.keys()
    assert (len(events), len(valid), len(invalid)) == (329, 277, 52)

    schemas = platform.root / "schemas"
    schemas.mkdir()
    shutil.copy(octokit / SCHEMA, schemas / "octokit.json")
    for name, pointer in references.items():
        entry = {"$schema": schema["$schema"], "$ref": f"octokit.json{pointer}"}
        (schemas / f"{name}.json").write_text(json.dumps(entry))

    database = platform.create_database("github")
    database.execute(
        "CREATE TABLE webhooks"
        " (id uuid PRIMARY KEY, type text NOT NULL, payload jsonb, drained_at timestamptz)"
    )
    rows = [{"id": k, "type": name, "payload": json.dumps(p)} for k, (name, p) in events.items()]
    database.insert("webhooks", *rows)
    del platform.config["fleet"]
    platform.configure(
        "webhooks",
        kind="event-drain",
        every="1s",
        database=database.url,
        table="webhooks",
        envelope="plain",
        schemas="schemas",
        sink="lake",
    )

    def finished_runs():
        runs = platform.sweeper("runs", "--json").lines
        return [run for run in runs if run["outcome"] != "running"]

    worker = platform.worker()
    wait_until(lambda: len(finished_runs()) >= 2)
    runs = finished_runs()
    metrics = worker.get("/metrics").text
    assert worker.stop().code == 0

    assert {run["outcome"] for run in runs} == {"ok"}
    reports = [platform.sweeper("show", run["id"], "--json").json["report"] for run in runs]
    assert sum(report["shipped"] for report in reports) == 277
    assert {report["quarantined"] for report in reports} == {52}
    assert 'sweeper_quarantined_events{sweep="webhooks"} 52.0' in metrics
    assert set(map(str, database.values("webhooks", "id", drained_at=None))) == invalid

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        lake = duck.execute(
            "SELECT id, type, payload FROM read_ndjson(?,"
            " columns = {id: 'VARCHAR', type: 'VARCHAR', payload: 'JSON'})",
            [str(platform.root / "lake/webhooks/*/*.ndjson.gz")],
        ).fetchall()
    assert len(lake) == 277
    assert {key: (name, json.loads(payload)) for key, name, payload in lake} == valid
