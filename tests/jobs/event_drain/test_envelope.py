"""The `platform` envelope: its lines, and each rule that refuses a row."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.jobs.event_drain.drain import pending
from tests.support import Raw, ulid

pytestmark = pytest.mark.every_layout

ID = ulid()


def nested(depth):
    return Raw("[" * depth + "]" * depth)


# The field that must be blamed, and the columns that spoil it.
REFUSED = [
    ("id", {"id": "not-a-ulid"}),
    ("id", {"id": ID.lower()}),
    ("id", {"id": ID + "\n"}),
    ("id", {"id": ID[:-1] + "U"}),
    ("tenantId", {"tenant_id": ulid()}),
    ("tenantId", {"tenant_id": None}),
    *[("type", {"type": t}) for t in ("order", "Order.Placed", "a.b.c", "a.b\n", "a_b.c", None)],
    *[("schemaVersion", {"schema_version": version}) for version in (0, -1, None)],
    ("occurredAt", {"occurred_at": None}),
    *[
        ("actor", {"actor": actor})
        for actor in (
            *(None, Raw("null"), "someone", ID + "\n", 7, [], {}, {"system": ""}, {"system": 1}),
            *({"system": None}, {"vertical": "shop"}, {"vertical": "shop", "scope": ""}),
            *({"robot": "r2"}, {"system": "a", "connection": "b"}),
        )
    ],
    ("entityType", {"entity_type": ""}),
    ("entityId", {"entity_id": ""}),
    ("entityId", {"entity_id": None}),
    ("piiClass", {"pii_class": "secret"}),
    ("piiClass", {"pii_class": None}),
    ("subjectId", {"pii_class": "direct"}),
    ("subjectId", {"pii_class": "pseudonymous"}),
    ("subjectId", {"subject_id": "ann"}),
    ("authorization", {"authorization": {"permission": "read"}}),
    ("authorization", {"authorization": [{"grant": "g"}]}),
    ("authorization", {"authorization": ["read"]}),
    ("impersonation", {"impersonation": {"session": "s"}}),
    ("impersonation", {"impersonation": {"session": "s", "by": "ann"}}),
    ("impersonation", {"impersonation": {"by": ID}}),
    ("operation", {"operation": ""}),
    ("version", {"version": ""}),
    ("causedBy", {"caused_by": "earlier"}),
    ("payload", {"payload": nested(201)}),
]
# SQLite stores whatever it is given.
REFUSED_IN_SQLITE = [
    *[("schemaVersion", {"schema_version": version}) for version in ("one", 1.5)],
    *[("occurredAt", {"occurred_at": at}) for at in ("soon", "2026-13-01T00:00:00.000Z", 17)],
    ("actor", {"actor": Raw("{")}),
    ("actor", {"actor": nested(100_000)}),
    ("authorization", {"authorization": Raw("[")}),
    ("entityId", {"entity_id": b"\xff"}),
    *[
        ("payload", {"payload": Raw(text)})
        for text in ("", "{", "NaN", "{} {}", '"a\nb"', '1,"piiClass":"none"', b'"\xff"')
    ],
    ("payload", {"payload": nested(100_000)}),
]
REFUSED_IN_POSTGRESQL = [
    ("occurredAt", {"occurred_at": Raw(at)}) for at in ("infinity", "-infinity")
]

ACCEPTED = [
    *[{"actor": {key: "x"}} for key in ("system", "connection", "capability")],
    {"actor": ID},
    {"actor": {"vertical": "shop", "scope": ID}},
    {"type": "a-1.b-2"},
    {"pii_class": "pseudonymous", "subject_id": ID},
    {"subject_id": ID},
    {"authorization": []},
    {"invocation_id": ""},
    *[{"payload": payload} for payload in ([], "text", 0, False, Raw("null"), nested(200))],
    {"payload": ["[" * 300, '"{' * 300]},
    {"payload": [[]] * 300},
]


def test_a_row_with_every_column_becomes_the_whole_envelope(platform, drain):
    scope = platform.add_scope()
    subject, admin, cause = ulid(), ulid(), ulid()
    grants = [{"permission": "order:write", "grant": "g1"}, {"permission": "order:read"}]
    event = scope.add_event(
        schema_version=2,
        occurred_at=datetime(2026, 1, 5, 23, 59, 58, 123000, tzinfo=UTC),
        entity_id='ö "1"\n',
        pii_class="direct",
        subject_id=subject,
        authorization=grants,
        impersonation={"session": "s1", "by": admin},
        operation="place",
        version="v1",
        caused_by=cause,
        invocation_id="call-1",
    )

    drain.run()

    assert platform.lake() == [
        {
            "id": event,
            "type": "order.placed",
            "schemaVersion": 2,
            "occurredAt": "2026-01-05T23:59:58.123Z",
            "tenantId": scope.tenant_id,
            "scopeId": scope.id,
            "actor": {"system": "checkout"},
            "entity": {"entityType": "order", "entityId": 'ö "1"\n'},
            "piiClass": "direct",
            "subjectId": subject,
            "authorization": grants,
            "impersonation": {"session": "s1", "by": admin},
            "payload": {"total": 1},
            "operation": "place",
            "version": "v1",
            "causedBy": cause,
            "invocationId": "call-1",
        }
    ]


def test_a_null_is_left_out_or_written_as_null_as_its_field_says(platform, drain):
    platform.add_scope().add_event(payload=None)

    drain.run()

    (line,) = platform.lake()
    assert not {"subjectId", "authorization", "impersonation"} & line.keys()
    nulls = {field for field, value in line.items() if value is None}
    assert nulls == {"payload", "operation", "version", "causedBy", "invocationId"}
    assert line["occurredAt"] == "2026-01-05T10:00:00.000Z"


@pytest.mark.layouts(renamed=False)
def test_an_outbox_needs_none_of_the_optional_columns(platform, drain):
    scope = platform.add_scope()
    event = scope.add_event()
    for column in [
        "subject_id",
        "authorization",
        "impersonation",
        "operation",
        "version",
        "caused_by",
    ]:
        scope.store.execute(f"ALTER TABLE {{outbox}} DROP COLUMN {{outbox.{column}}}")

    drain.run()

    assert [(line["id"], line["causedBy"]) for line in platform.lake()] == [(event, None)]


def test_every_form_that_the_envelope_allows_ships(platform, drain):
    scope = platform.add_scope()
    cases = {scope.add_event(**columns): columns for columns in ACCEPTED}

    drain.run()

    assert [cases[event] for event in pending(scope)] == []
    assert drain.shipped() == list(cases)


def test_each_broken_rule_is_quarantined_with_its_field(platform, drain):
    sqlite = platform.layout.dialect == "sqlite"
    cases = REFUSED + (REFUSED_IN_SQLITE if sqlite else REFUSED_IN_POSTGRESQL)
    scope = platform.add_scope()
    fields = {scope.add_event(**columns): field for field, columns in cases}
    good = scope.add_event()

    run = drain.run()

    assert (run.outcome, run.report["quarantined"]) == ("ok", len(cases))
    assert drain.shipped() == [good]
    blamed = {event: drain.quarantine("show", event, "--json").json["field"] for event in fields}
    assert [(fields[event], b) for event, b in blamed.items() if fields[event] not in b] == []


@pytest.mark.layouts(dialect="sqlite")
def test_text_that_is_not_utf8_quarantines_only_its_own_row(platform, drain):
    scope = platform.add_scope()
    in_payload, in_column, good = scope.add_events(3)
    for column, event in [("payload", in_payload), ("entity_id", in_column)]:
        scope.store.execute(
            f"UPDATE {{outbox}} SET {{outbox.{column}}} = CAST(x'22ff22' AS TEXT)"
            " WHERE {outbox.id} = :id",
            id=event,
        )

    assert drain.run().outcome == "ok"

    assert drain.shipped() == [good]
    assert drain.quarantined().keys() == {in_payload, in_column}


@pytest.mark.layouts(shared=False)
def test_a_row_of_another_scope_in_a_primarys_store_is_quarantined(platform, drain):
    scope = platform.add_scope()
    strays = [scope.add_event(scope_id=ulid()), scope.add_event(scope_id=None)]

    drain.run()

    assert {e: entry["field"] for e, entry in drain.quarantined().items()} == dict.fromkeys(
        strays, "scopeId"
    )


def test_a_scope_or_tenant_whose_id_is_no_ulid_ships_nothing(platform, drain):
    by_scope = platform.add_scope(scope_id="scope-1").add_event()
    by_tenant = platform.add_scope(tenant_id="tenant-1").add_event()

    drain.run()

    blamed = {event: entry["field"] for event, entry in drain.quarantined().items()}
    assert blamed == {by_scope: "scopeId", by_tenant: "tenantId"}


def test_numbers_and_strings_ship_exactly_as_stored(platform, drain):
    numbers = ["1.10", "0.1234567890123456789012345678901", "123456789012345678901234567890"]
    drain.add_schema("order.placed", {"type": "array"})
    platform.add_scope().add_event(payload=Raw(f'[{", ".join(numbers)}, "é\\n  \\"\u2028"]'))

    drain.run()

    (line,) = platform.lake(lambda raw: json.loads(raw, parse_float=Decimal, parse_int=Decimal))
    assert list(map(str, line["payload"])) == [*numbers, 'é\n  "\u2028']


@pytest.mark.layouts(dialect="sqlite")
def test_json_stored_over_several_lines_ships_on_one(platform, drain):
    platform.add_scope().add_event(
        actor=Raw('{\n"system": "a"\n}'), payload=Raw('{\r\n "a": "b\\u0000  c",\r "n": 1e2\n}\n')
    )

    drain.run()

    (line,) = platform.lake(bytes)
    assert json.loads(line)["payload"] == {"a": "b\0  c", "n": 100}
    assert b'"b\\u0000  c"' in line and b"1e2" in line


@pytest.mark.layouts(dialect="sqlite")
def test_every_spelling_of_an_instant_ships_as_utc_with_milliseconds(platform, drain):
    scope = platform.add_scope()
    for text in ("2026-01-05 10:00:00", "2026-01-05T15:45:00+05:45", "2026-01-05T10:00:00.000999Z"):
        scope.add_event(occurred_at=text)

    drain.run()

    assert [line["occurredAt"] for line in platform.lake()] == ["2026-01-05T10:00:00.000Z"] * 3


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_epoch_times_are_read_and_stamped_in_the_tables_format(platform, drain):
    scope = platform.add_scope()
    for column in ("occurred_at", "drained_at"):
        scope.store.execute(f"ALTER TABLE outbox DROP COLUMN {column}")
        scope.store.execute(f"ALTER TABLE outbox ADD COLUMN {column} bigint")
    scope.add_event(occurred_at=1_767_607_200_123)
    platform.config["fleet"]["tables"] = {"outbox": {"time_format": "epoch_ms"}}

    drain.run()

    assert platform.lake()[0]["occurredAt"] == "2026-01-05T10:00:00.123Z"
    (stamp,) = scope.store.values("outbox", "drained_at")
    assert stamp == pytest.approx(platform.now().timestamp() * 1000, abs=60_000)


@pytest.mark.layouts("postgres-shared")
def test_a_time_with_no_zone_is_in_the_tables_zone_whatever_the_servers(platform, drain):
    scope = platform.add_scope()
    scope.store.execute("ALTER TABLE outbox ALTER occurred_at TYPE timestamp")
    scope.add_event(occurred_at=Raw("2026-01-05 11:00:00"))
    platform.config["fleet"]["tables"] = {"outbox": {"time_zone": "Europe/Berlin"}}

    drain.run()

    assert platform.lake()[0]["occurredAt"] == "2026-01-05T10:00:00.000Z"


@pytest.mark.parametrize("limit", [None, 100])
@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_a_payload_is_refused_from_one_byte_over_the_limit(platform, drain, limit):
    drain.configure(max_event_bytes=limit)
    text = "é" * ((limit or 2**20) // 2 - 1)
    scope = platform.add_scope()
    over, fits = (scope.add_event(payload=Raw(f'"{each}"')) for each in (text + "x", text))

    drain.run()

    assert drain.shipped() == [fits]
    assert drain.quarantined()[over]["field"] == "payload"
