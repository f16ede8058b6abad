"""Payloads against the folder of JSON Schemas."""

import re

import pytest

from tests.jobs.event_drain.drain import NEEDS_TOTAL, pending
from tests.support import Raw

pytestmark = [pytest.mark.layouts("sqlite-shared"), pytest.mark.every_layout]

DRAFTS = {
    "4": "http://json-schema.org/draft-04/schema#",
    "6": "http://json-schema.org/draft-06/schema#",
    "7": "http://json-schema.org/draft-07/schema#",
    "2019": "https://json-schema.org/draft/2019-09/schema",
    "2020": "https://json-schema.org/draft/2020-12/schema",
}


@pytest.fixture
def scope(platform):
    return platform.add_scope()


@pytest.mark.layouts()
def test_only_a_payload_that_fits_ships_and_an_erased_one_skips_its_schema(drain, scope):
    drain.add_schema("order.placed", NEEDS_TOTAL)
    refused = {scope.add_event(payload=p) for p in ({}, {"total": "1"}, Raw("null"))}
    good, erased = scope.add_event(), scope.add_event(payload=None)

    drain.run()

    assert (drain.shipped(), drain.quarantined().keys()) == ([good, erased], refused)


def test_the_schema_of_a_version_wins_over_the_types_own(drain, scope):
    drain.add_schema("order.placed", {"type": "object"})
    drain.add_schema("order.placed.v2", {"type": "array"})
    events = {
        (version, type(payload)): scope.add_event(schema_version=version, payload=payload)
        for version in (1, 2, 3)
        for payload in ({}, [])
    }

    drain.run()

    assert drain.shipped() == [events[1, dict], events[2, list], events[3, dict]]


def test_a_type_with_no_schema_ships_unless_unknown_types_are_quarantined(drain, scope):
    drain.add_schema("order.placed", NEEDS_TOTAL)
    first = scope.add_event(type="order.lost")
    drain.run()

    drain.configure(unknown_types="quarantine")
    second, known = scope.add_event(type="order.lost"), scope.add_event()
    drain.run()

    assert drain.shipped() == [first, known]
    assert drain.quarantined()[second]["field"] == "type"


def test_each_draft_is_read_by_its_own_rules(drain, scope):
    cases = {  # a schema, a payload that fits it and one that does not
        "4": ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        "6": ({"exclusiveMinimum": 1}, 2, 1),
        "7": ({"if": {"type": "string"}, "then": {"minLength": 2}}, "ab", "a"),
        "2019": ({"dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        "2020": ({"prefixItems": [{"type": "string"}], "items": False}, ["a"], ["a", 1]),
    }
    good = []
    for draft, (schema, fits, breaks) in cases.items():
        drain.add_schema(f"draft.{draft}", {"$schema": DRAFTS[draft]} | schema)
        good.append(scope.add_event(type=f"draft.{draft}", payload=fits))
        scope.add_event(type=f"draft.{draft}", payload=breaks)

    assert drain.run().report["quarantined"] == 5
    assert drain.shipped() == good


@pytest.mark.parametrize(("formats", "shipped"), [(None, 10), (True, 5)])
def test_format_is_asserted_in_every_draft_or_in_none(drain, scope, formats, shipped):
    drain.configure(formats=formats)
    for draft, uri in DRAFTS.items():
        drain.add_schema(f"draft.{draft}", {"$schema": uri, "format": "date-time"})
        for payload in ("2026-01-05T10:00:00Z", "noon"):
            scope.add_event(type=f"draft.{draft}", payload=payload)

    assert drain.run().report["shipped"] == shipped


def test_a_schema_refers_to_other_files_by_path_or_by_id(drain, scope):
    drain.add_schema("common/money", {"$defs": {"amount": {"$ref": "positive.json"}}})
    drain.add_schema("common/positive", {"minimum": 0})
    drain.add_schema("names", {"$id": "urn:shop:name", "type": "string"})
    references = {"total": "common/money.json#/$defs/amount", "name": "urn:shop:name"}
    drain.add_schema(
        "order.placed", {"properties": {k: {"$ref": r} for k, r in references.items()}}
    )
    good = scope.add_event(payload={"total": 1, "name": "a"})
    scope.add_event(payload={"total": -1})
    scope.add_event(payload={"name": 1})

    assert (drain.run().report["quarantined"], drain.shipped()) == (2, [good])


def test_a_reference_is_never_fetched_over_the_network(platform, drain, scope, app):
    drain.add_schema("order.placed", {"$ref": f"{app.url}/order.json"})
    scope.add_event()

    result = platform.sweeper("run", "event-drain")

    assert result.code in (1, 2)
    assert "order.placed.json" in result.stdout + result.stderr
    assert (app.requests, drain.shipped()) == ([], [])


@pytest.mark.parametrize("text", ["{", '{"type": "sausage"}', '{"$ref": "absent.json"}', "7"])
def test_a_broken_schema_is_named_and_quarantines_nothing(platform, drain, scope, text):
    drain.add_schema("order.placed", {})
    drain.run()
    (platform.root / "schemas/order.placed.json").write_text(text)
    scope.add_event()

    result = platform.sweeper("run", "event-drain")

    assert result.code in (1, 2)
    assert "order.placed.json" in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    assert (drain.shipped(), drain.quarantined()) == ([], {})


def test_the_error_for_a_misspelt_type_lists_the_real_ones(platform, drain, scope):
    drain.add_schema("order.placed", {"properties": {"total": {"type": "int"}}})

    assert '#/properties/total/type: "int" is not one of string, number' in drain.run().reason


def test_a_misspelt_keyword_fails_the_pass_and_a_field_of_that_name_does_not(platform, drain):
    fields = {"requierd": {"minLenght": 1}, "lines": {"items": [{"Type": "string"}]}}
    harmless = {"title": "t", "example": {"typ": 1}, "x-items": 1, "nullable": True}
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    drain.add_schema("order.placed", draft | harmless | {"requierd": [], "properties": fields})

    run = drain.run()

    assert run.outcome == "failed"
    assert set(re.findall(r"#(\S+) .*? '(\w+)'", run.reason)) == {
        ("/requierd", "required"),
        ("/properties/requierd/minLenght", "minLength"),
        ("/properties/lines/items/0/Type", "type"),
    }
    assert "#/requierd" in platform.sweeper("doctor").stdout


def test_a_run_names_the_file_that_a_type_with_a_slash_needs(platform, drain, scope):
    drain.configure(envelope="plain")
    drain.add_schema("other", {})
    scope.add_event(type="/topic/paid")

    notes = drain.run("--dry-run").notes
    assert (
        "there is no schema %2Ftopic%2Fpaid.json, so events of that type are not checked" in notes
    )

    drain.add_schema("%2Ftopic%2Fpaid", False)
    assert drain.run().report["quarantined"] == 1


def test_very_deep_input_does_not_reach_a_recursive_schema(platform, drain, scope):
    drain.add_schema("order.placed", {"items": {"$ref": "#"}})
    deep, deepest_allowed = (scope.add_event(payload=Raw("[" * n + "]" * n)) for n in (90_000, 200))

    assert platform.spawn("run", "event-drain").result().code == 0

    assert (drain.shipped(), list(drain.quarantined())) == ([deepest_allowed], [deep])


def test_numbers_beyond_a_float_are_checked_without_failing_the_pass(drain, scope):
    drain.add_schema("order.placed", {"type": "number", "minimum": 0})
    numbers = ("9" * 40, "1e400", "9" * 5000)
    for text in numbers:
        scope.add_event(payload=Raw(text))
    negative = [scope.add_event(payload=Raw(f"-{text}")) for text in numbers]

    run = drain.run()

    assert (run.outcome, run.report["shipped"], pending(scope)) == ("ok", 3, negative)
