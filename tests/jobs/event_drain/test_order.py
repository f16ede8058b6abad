"""`order_by`, for outboxes whose ids say nothing of their order."""

import random
from uuid import UUID

import pytest

pytestmark = pytest.mark.every_layout


@pytest.mark.parametrize("after_ship", ["stamp", "delete"])
def test_random_ids_ship_by_time_with_nulls_first_and_ties_by_id(platform, drain, after_ship):
    chance = random.Random(4)
    times = [None, *(f"2026-01-05 10:00:0{n}.000001" for n in range(3))]
    rows = [(chance.choice(times), str(UUID(int=chance.getrandbits(128)))) for _ in range(40)]
    refused = {event_id for _, event_id in rows[::7]}
    shop = platform.create_database("shop")
    shop.execute(
        "CREATE TABLE events"
        " (id uuid PRIMARY KEY, at timestamp, payload text, drained_at timestamp)"
    )
    for at, event_id in rows:
        payload = "not JSON" if event_id in refused else "{}"
        values = f"'{event_id}', {repr(at) if at else 'NULL'}, '{payload}'"
        shop.execute(f"INSERT INTO events (id, at, payload) VALUES ({values})")
    drain.configure(database=shop.url, table="events", envelope="plain", order_by="at")
    drain.configure(after_ship=after_ship, batch=3)

    assert drain.run().report["refused"] == len(refused)
    assert drain.run().report["shipped"] == 0

    in_order = sorted(rows, key=lambda row: (row[0] or "", row[1]))
    assert drain.shipped() == [event_id for _, event_id in in_order if event_id not in refused]
