"""A status and `where` on the fleet's outboxes, and what `init` proposes for a status."""

import pytest

from tests.jobs.test_reap import is_intact, is_reaped
from tests.support.first_config import init, own_database, plan, uncomment

# Any column that the envelope allows to be text will do for a status.
STATUS = {"column": "invocation_id", "pending": ["NEW", "RETRY"], "shipped": "SENT"}


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_reap_waits_for_pending_and_unknown_statuses_within_where(platform, drain):
    archived = {"status": "archived", "archived_at": platform.ago(days=31)}
    pending, unknown, outside = (platform.add_scope(**archived) for _ in range(3))
    event = pending.add_event(invocation_id="NEW")
    unknown.add_event(invocation_id="FAILED")
    outside.add_event(invocation_id="NEW", type="internal.note")
    drain.configure(status=STATUS, where="type <> 'internal.note'")
    platform.configure("reap", mode="on", archived_after="30d", delete_hook=platform.delete_hook)

    platform.run("reap")
    assert is_intact(pending) and is_intact(unknown) and is_reaped(outside)

    assert drain.run().report["other_status"] == 1 and drain.shipped() == [event]
    assert "neither pending nor shipped" in str(platform.run("reap")["warnings"])
    assert is_reaped(pending) and is_intact(unknown)


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_init_offers_the_values_of_a_status_and_gives_them_no_meaning(platform):
    database = own_database(
        platform,
        """
        CREATE TABLE outbox (id int PRIMARY KEY, urgent boolean, state text, payload text);
        INSERT INTO outbox VALUES (1, true, 'PUBLISHED', '<a/>'), (2, true, 'PUBLISHED', '<b/>'),
            (3, true, 'DONE', '<c/>')""",
    )

    path, live = init(platform, database.url)
    assert live == {} and 'state is "PUBLISHED" (2), "DONE" (1)' in path.read_text()
    job = uncomment(path)["outbox"]
    assert (job["status"], job["payload_format"]) == ({"column": "state", "pending": []}, "text")

    answer = 'pending = ["PUBLISHED"], shipped = "DONE"'
    path.write_text(path.read_text().replace("pending = []", answer))
    assert plan(path)["outbox"]["eligible"] == 2
