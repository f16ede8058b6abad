"""Checking a payload, and saying why it was refused, is bounded whatever the schema."""

import json
import sys
from datetime import timedelta

import pytest

from sweeper_jobs.event_drain.schemas import Schemas
from sweeper_jobs.event_drain.schemas.checker import Checker
from tests.jobs.event_drain.drain import NEEDS_TOTAL
from tests.support import Raw

pytestmark = pytest.mark.layouts("sqlite-shared")

SELF = {"$ref": "#"}
TOO_SLOW = "takes too long to check against its schema"
UNEXPLAINED = "breaks its schema, at a place that is too costly to find"


def nested(depth, leaf):
    return Raw("[" * depth + leaf + "]" * depth)


CASES = {  # a schema, a payload that is refused, the field and the rule, and one that ships
    "recursive branches": (
        {
            "properties": {"filter": {"$ref": "#/$defs/f"}},
            "$defs": {
                "f": {
                    "oneOf": [
                        *({"type": "array", "items": {"$ref": "#/$defs/f"}},) * 3,
                        {"type": "string"},
                    ]
                }
            },
        },
        Raw(f'{{"filter": {"[" * 100}1{"]" * 100}}}'),
        ("payload.filter", "oneOf"),
        {"filter": "paid"},
    ),
    "an error for each item": (
        {"anyOf": [{"items": {"type": "string"}}, {"type": "null"}]},
        [1] * 300_000,
        ("payload", "anyOf"),
        ["a"] * 100_000,
    ),
    "branches that must stay open": (
        {"anyOf": [{"type": "array", "items": SELF}] * 2, "unevaluatedProperties": False},
        nested(60, "1"),
        ("payload", UNEXPLAINED),
        nested(3, ""),
    ),
    "a pattern that backtracks": (
        {"pattern": "(?=.*x)a"},
        "a" * 500_000,
        ("payload", TOO_SLOW),
        "ax",
    ),
    "items that hash alike": (
        {"uniqueItems": True},
        [10**30 + n for n in range(25_000)],
        ("payload", TOO_SLOW),
        list(range(25_000)),
    ),
    "a huge exponent": (
        {"multipleOf": 0.01},
        Raw("1e-999999"),
        ("payload", "multipleOf"),
        Raw("1e300"),
    ),
}


@pytest.mark.parametrize(("schema", "costly", "why", "fits"), CASES.values(), ids=CASES)
def test_a_costly_event_is_quarantined_and_the_rest_ship(
    platform, drain, schema, costly, why, fits
):
    scope = platform.add_scope()
    drain.add_schema("order.placed", schema)
    refused, good = (
        scope.add_event(payload=p if isinstance(p, Raw) else Raw(json.dumps(p)))
        for p in (costly, fits)
    )

    assert platform.spawn("run", "event-drain").result().code == 0

    entry = drain.quarantined()[refused]
    assert (entry["field"], entry["rule"]) == why
    assert drain.shipped() == [good]


def test_a_checker_that_cannot_start_quarantines_nothing(platform, drain, monkeypatch, tmp_path):
    drain.add_schema("order.placed", NEEDS_TOTAL)
    platform.add_scope().add_event(payload={})
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))

    run = drain.run()

    assert (run.outcome, drain.quarantined()) == ("failed", {})
    assert "did not start" in run.reason


def validator(folder, schema):
    (folder / "a.json").write_text(json.dumps(schema))
    return Schemas(folder, formats=True).validators["a"]


def test_an_ordinary_schema_needs_no_other_process_for_ordinary_events(tmp_path):
    field = {"anyOf": [{"$ref": "#/$defs/id"}, {"type": "null"}]}
    schema = {
        "$id": "https://shop.example/a.json",
        "properties": {f"field{n}": field for n in range(30)},
        "$defs": {"id": {"pattern": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"}},
    }

    assert validator(tmp_path, schema).quick_up_to > 3000


@pytest.mark.parametrize(
    "schema",
    [
        SELF,
        {"items": SELF},
        {"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}},
        {"items": {"$id": "b.json", "items": SELF}},
        {"patternProperties": {"(a+)\\1": {}}},
        {"multipleOf": 1, "pattern": "((a{50}){50}){20}"},
        {
            "$ref": "#/$defs/0",
            "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
            | {"40": {}},
        },
    ],
)
def test_a_schema_that_may_be_slow_is_kept_out_of_the_worker(tmp_path, schema):
    assert validator(tmp_path, schema).quick_up_to < 20


def test_recursion_stays_in_the_worker_only_while_its_work_is_small(tmp_path):
    tree = validator(tmp_path, {"properties": {"children": {"items": SELF}}})
    branching = validator(tmp_path, {"anyOf": [{"items": SELF}] * 4})
    endless = validator(tmp_path, {"anyOf": [SELF, {"items": SELF}]})

    assert tree.quick_by_depth[12] > 10_000
    assert branching.quick_by_depth[2] > 5000
    assert not any(branching.quick_by_depth[10:])
    assert endless.quick_by_depth == []


def test_many_slow_events_do_not_outlast_the_budget(platform, drain):
    schema, costly, *_ = CASES["a pattern that backtracks"]
    drain.add_schema("order.placed", schema)
    platform.add_scope().add_events(10, payload=costly)
    platform.configure("event-drain", budget="1ms")

    run = platform.run("event-drain")

    assert (run.report["refused"], run.report["backlog"], run.more) == (1, 9, True)


def test_a_slow_check_is_repeated_only_after_a_change_or_a_retry(platform, drain, monkeypatch):
    schema, costly, _, fits = CASES["a pattern that backtracks"]
    drain.add_schema("order.placed", schema)
    scope = platform.add_scope()
    event, checks = scope.add_event(payload=costly), []

    def violation(checker, file, data):
        checks.append(data)
        return ("payload", TOO_SLOW) if len(data) > 100 else None

    def checks_in_a_pass():
        checks.clear()
        drain.run()
        return len(checks)

    monkeypatch.setattr(Checker, "violation", violation)
    assert checks_in_a_pass() == 1
    platform.advance(timedelta(hours=2))
    assert (checks_in_a_pass(), drain.quarantined()[event]["rule"]) == (0, TOO_SLOW)

    drain.quarantine("retry")
    assert checks_in_a_pass() == 1
    drain.add_schema("order.placed", schema | {"title": "changed"})
    assert checks_in_a_pass() == 1

    scope.store.execute("UPDATE outbox SET payload = :payload", payload=json.dumps(fits))
    platform.advance(timedelta(hours=2))
    assert (checks_in_a_pass(), drain.shipped(), drain.quarantined()) == (1, [event], {})
