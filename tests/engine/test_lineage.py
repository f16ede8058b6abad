"""Where each run comes from, and the trees that this makes."""

import json
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest
import sqlalchemy as sa

from sweeper.config.file import ConfigFile
from sweeper.kind import Kind
from sweeper.state import archives, tables
from sweeper.state.database import State
from tests.engine import toy
from tests.server.test_triggers import READER, RUNS, bearer, deliver, start
from tests.support import wait_until

pytestmark = toy.BOTH_STATES

ATTACHING = Kind(toy.Settings, toy.Tally, lambda sweep, settings, report: sweep.attach("bill/7"))


def tree(platform, name, *flags):
    result = platform.sweeper("lineage", name, "--json", *flags)
    assert result.code == 0, result.stderr
    return result.json


def shape(nodes):
    return [(node["id"], node["depth"]) for node in nodes]


def attached(node):
    return [(item["kind"], item["id"]) for item in node["attachments"]]


@contextmanager
def writing(platform):
    with closing(State(ConfigFile(platform.write_config()).state())) as state, state.write() as tx:
        yield tx


def copy_run(platform, run_id, changes):
    with writing(platform) as tx:
        row = tx.execute(tables.runs.select().where(tables.runs.c.id == run_id)).one()._asdict()
        tx.execute(tables.runs.insert(), [row | change for change in changes])


def test_passes_are_under_their_parent_and_repeats_under_their_cause(platform, app):
    toy.add(platform, app, units="ab", batch=1, once=True)
    toy.add(platform, app, "other", kind=f"{__name__}:ATTACHING")

    first, second, other = platform.passes("toy", "other", "--until-done")

    assert (first.caused_by, second.caused_by, other.caused_by) == (None, first.id, None)
    found = tree(platform, "bill/7")
    assert shape(found["nodes"]) == [
        (first.parent, 0),
        (first.id, 1),
        (second.id, 1),
        (other.id, 1),
    ]
    assert found["nodes"][0]["outcome"] == "ok"
    assert found == tree(platform, second.id[-12:].lower())
    assert [request.json["lineage"] for request in app.requests] == [
        {"rootRequestKey": first.parent, "causedBy": run.id} for run in (first, second)
    ]
    assert len(toy.history(platform)) == 3
    assert len(platform.sweeper("status", "--json").json["jobs"]) == 2

    toy.add(platform, app, "lone", units="ab", batch=1, once=True)
    lone, repeat = platform.passes("lone", "--until-done")
    assert shape(tree(platform, repeat.id)["nodes"]) == [(lone.id, 0), (repeat.id, 1)]

    copy_run(platform, repeat.id, [{"id": "1X", "parent": first.parent}])
    for name in (lone.id, first.parent):  # its cause is in one tree, and its parent in another
        assert shape(tree(platform, name)["nodes"])[-1] == ("1X", 1)


def running(platform):
    def look():
        result = platform.sweeper("runs", "--json", "--outcome", "running")
        return result.code == 0 and result.lines

    return wait_until(look)[0]


def test_cancel_stops_a_parents_passes_but_not_the_runs_they_caused(platform, app):
    toy.add(platform, app, dawdles=True)
    toy.add(platform, app, "other")
    platform.run("other")
    process = platform.spawn("run", "toy", "other", "--json", env=toy.ENV)
    child = running(platform)
    handed = json.dumps({"rootRequestKey": child["parent"], "causedBy": child["id"]})
    with writing(platform) as tx:
        tx.execute(tables.jobs.update().values(served=True))
    caused = platform.sweeper("trigger", "other", "--json", "--lineage", handed).json

    parent = platform.sweeper("cancel", child["parent"], "--wait", "--json").json

    result = process.result()
    assert (result.code, parent["outcome"]) == (5, "interrupted")
    assert [run["reason"][:12] for run in result.lines] == ["cancelled by"] * 2
    spared = platform.sweeper("show", caused["id"], "--json").json
    assert (spared["outcome"], spared["cancelled_by"]) == ("queued", None)
    assert (caused["id"], 2) in shape(tree(platform, parent["id"])["nodes"])


def test_a_killed_parent_is_lost(platform, app):
    toy.add(platform, app, kills="a")
    toy.add(platform, app, "other")
    platform.spawn("run", "toy", "other", env=toy.ENV).wait()
    parent = running(platform)["parent"]

    platform.advance(timedelta(hours=1))
    toy.look(platform)

    assert [node["outcome"] for node in tree(platform, parent)["nodes"]] == ["lost", "lost"]


def test_a_follow_up_is_caused_by_the_pass_that_it_finishes(platform, app):
    toy.add(platform, app, dawdles=True, budget="50ms")
    toy.look(platform)
    asked = platform.sweeper("trigger", "toy", "--json").json["id"]

    _, second, third = (toy.look(platform) for _ in range(3))

    assert (second.trigger, second.caused_by) == ("follow-up", asked)
    assert shape(tree(platform, third.id)["nodes"]) == [(asked, 0), (second.id, 1), (third.id, 2)]


@pytest.mark.slow
def test_a_trigger_joins_the_tree_that_its_lineage_names(platform, app, monkeypatch):
    toy.add(platform, app, units="a")
    _, api = start(platform)
    delivery = deliver(api, b"not json").json()
    first = api.get(f"/api/runs/{delivery['run_id']}?wait=20s").json()
    assert (first["caused_by"], first["root_request_key"]) == (delivery["id"], first["id"])
    handed = app.requests[0].json["lineage"]
    ambient = json.dumps({"rootRequestKey": "deploy-42"})
    monkeypatch.setenv("SWEEPER_LINEAGE", ambient)

    def by_every_door(own):
        header, body = {"Sweeper-Lineage": ambient}, json.dumps({"lineage": own}).encode()
        by_api = api.post(RUNS, content=body, headers=header).json()["run"]
        by_command = platform.sweeper("trigger", "toy", "--json", "--lineage", json.dumps(own)).json
        by_webhook = api.get(f"/api/runs/{deliver(api, body).json()['run_id']}").json()
        return [run["root_request_key"] for run in (by_api, by_command, by_webhook)], by_webhook

    assert by_every_door(handed)[0] == [first["id"]] * 3
    bad_keys = ["", "a\0", "a\n", "é", "k" * 201, 7]
    for malformed in [[], "x", {"causedBy": "a"}, *({"rootRequestKey": key} for key in bad_keys)]:
        keys, fresh = by_every_door(malformed)
        assert keys == ["deploy-42", "deploy-42", fresh["id"]]

    route, ticket = f"/api/runs/{first['id']}/references", {"reference": "OPS/1"}
    assert [api.post(route, json=ticket).json()["repeat"] for _ in range(2)] == [False, True]
    assert api.post(route, json=ticket, headers=bearer(READER)).status_code == 403
    assert api.post(route, json={"reference": "\0"}).status_code == 400
    for name in ("OPS/1", delivery["id"]):
        nodes = api.get("/api/lineage", params={"id": name}, headers=bearer(READER)).json()["nodes"]
        assert [node["depth"] for node in nodes] == [0, 1, 1, 1]
        assert attached(nodes[0]) == [("delivery", delivery["id"]), ("reference", "OPS/1")]
    assert [node["depth"] for node in tree(platform, "deploy-42")["nodes"]] == [0] + [1] * 17
    assert api.get("/api/lineage", params={"id": "\0"}).status_code == 404


@pytest.mark.slow
def test_a_tree_shows_ten_thousand_levels_orphans_and_loops(platform, app):
    toy.add(platform, app, units="a")
    first = platform.run("toy").id
    chain = [first, *(f"1{n:025}" for n in range(10_000))]
    causes = dict(zip(chain[1:], chain, strict=False))
    causes |= {"2A": "PRUNED", "2B": "2A", "2C": "2D", "2D": "2C"}
    copy_run(platform, first, [{"id": id, "caused_by": cause} for id, cause in causes.items()])
    with writing(platform) as tx:  # as a release without lineage stored it
        tx.execute(tables.runs.update().filter_by(id=first).values(root_request_key=None))

    found = tree(platform, chain[-1])

    assert shape(found["nodes"]) == [(id, depth) for depth, id in enumerate(chain)]
    assert shape(found["orphans"]) == [("2A", 0), ("2B", 1), ("2C", 0), ("2D", 1)]
    lines = platform.sweeper("lineage", "2B").stdout.splitlines()
    assert (len(lines), max(map(len, lines)) < 160) == (10_007, True)
    assert tree(platform, first, "--limit", "5")["omitted_runs"] == 10_000
    assert start(platform)[1].get("/api/lineage", params={"id": first}).json() == found


def test_pruning_keeps_the_trees_of_live_approvals_and_pauses(platform, app):
    toy.add(platform, app, units="a")
    asking, pausing, plain = (platform.run("toy").id for _ in range(3))
    platform.run("toy")
    copy_run(platform, asking, [{"id": "0" * 26, "caused_by": asking}])
    for run_id in (asking, plain):
        platform.sweeper("attach", run_id, "OPS-1")
    assert "more than one tree" in platform.sweeper("lineage", "OPS-1").stderr
    platform.sweeper("pause", "--deletes")
    with writing(platform) as tx:
        tx.execute(tables.pauses.update().values(run_id=pausing))
        later = tx.now + timedelta(days=99)
        facts = {"store": "s", "items": 1, "size": 1, "sha256": "", "run_id": asking}
        archives.put(tx, archives.Entry(job="toy", name="a/b.gz", archived_at=tx.now, **facts))
        blank = {tables.Instant: later, sa.JSON: {}, sa.Text: ""}
        required = [column for column in tables.approvals.c if not column.nullable]
        row = {column.name: blank.get(type(column.type), 0) for column in required}
        tx.add(tables.approvals, row | {"id": "ASK", "run_id": asking, "status": "open"})

    platform.advance(timedelta(days=15))
    platform.run("toy")

    assert platform.sweeper("lineage", plain).code != 0
    assert shape(tree(platform, pausing)["nodes"]) == [(pausing, 0)]
    for name in ("ASK", "a/b.gz", "OPS-1"):
        first, _ = tree(platform, name)["nodes"]
        assert attached(first) == [
            ("approval", "ASK"),
            ("archive", "a/b.gz"),
            ("reference", "OPS-1"),
        ]
