"""A PostgreSQL large object ships as its content."""

import base64

import pytest

from tests.support import ulid

pytestmark = pytest.mark.layouts("postgres-shared")


def lob(text):
    return f"lo_from_bytea(0, convert_to('{text}', 'UTF8'))"


def test_oid_columns_ship_their_content(platform, drain, shop):
    shop.execute("CREATE EXTENSION lo")
    shop.execute("CREATE TABLE events (id bigint PRIMARY KEY, payload lo, file oid, more oid[])")
    shop.execute(
        "CREATE TRIGGER tidy BEFORE DELETE ON events FOR EACH ROW"
        " EXECUTE FUNCTION lo_manage(payload)"
    )
    long = "x" * 20_000
    shop.execute(
        f"INSERT INTO events VALUES (1, {lob(f'[{chr(34)}{long}{chr(34)}]')}, {lob('pdf')},"
        f" ARRAY[{lob('pdf')}, NULL]), (2, NULL, 7, NULL)"
    )
    drain.configure(after_ship="delete")

    assert (drain.run().outcome, shop.rows("events")) == ("ok", [])

    pdf = base64.b64encode(b"pdf").decode()
    shipped = [(line["payload"], line["file"], line["more"]) for line in platform.lake()]
    assert shipped == [([long], pdf, [pdf, None]), (None, "7", None)]


def test_digits_in_text_name_a_large_object_only_if_one_transaction_wrote_both(
    platform, drain, shop
):
    shop.execute("CREATE TABLE events (id bigint PRIMARY KEY, payload text, note text, ref text)")
    shop.execute("SELECT lo_from_bytea(424242, 'not ours')")
    shop.execute(
        f"INSERT INTO events VALUES (1, {lob('[1]')}, {lob('é')}, '424242'),"
        " (2, '999999', 'plain', NULL)"
    )
    drain.configure(after_ship="delete")

    drain.run()

    shipped = [(line["payload"], line["note"], line["ref"]) for line in platform.lake()]
    assert shipped == [([1], "é", "424242"), (999999, "plain", None)]


def test_an_object_that_is_gone_too_large_or_unreadable_is_quarantined(platform, drain, shop):
    role = f"drain_{ulid().lower()}"
    shop.execute("CREATE TABLE events (id bigint PRIMARY KEY, payload oid, file oid)")
    shop.execute(f"CREATE ROLE {role} LOGIN")
    shop.execute(f"GRANT SELECT, DELETE ON events TO {role}")
    for number, content in {50001: "1", 50002: "x" * 11, 50003: "3"}.items():
        shop.execute(f"SELECT lo_from_bytea({number}, '{content}')")
    shop.execute(f"GRANT SELECT ON LARGE OBJECT 50001, 50002 TO {role}")
    shop.execute(
        "INSERT INTO events VALUES (1, 50001, NULL), (2, 50001, 50002), (3, 50003, NULL),"
        " (4, 50004, NULL)"
    )
    url = shop.url.replace("postgres@", f"{role}@")
    drain.configure(after_ship="delete", max_event_bytes=10, database=url)

    drain.run()

    rules = {event: entry["rule"] for event, entry in drain.quarantined().items()}
    assert (drain.shipped(), shop.values("events", "id")) == ([1], [2, 3, 4])
    assert "larger" in rules["2"] and "may not read" in rules["3"] and "not exist" in rules["4"]


def test_the_platforms_payload_may_be_an_object(platform, drain):
    scope = platform.add_scope()
    scope.add_event()
    scope.store.execute(f"ALTER TABLE outbox ALTER payload TYPE oid USING {lob('[1]')}")

    assert (drain.run().outcome, platform.lake()[0]["payload"]) == ("ok", [1])


def test_times_ship_in_utc_whatever_the_databases_zone(platform, drain, shop):
    shop.execute("CREATE TABLE events (id bigint PRIMARY KEY, at timestamptz)")
    shop.execute("INSERT INTO events VALUES (1, '2026-01-05 10:00Z')")
    shop.execute(f"ALTER DATABASE \"{shop.engine.url.database}\" SET TimeZone = 'Asia/Tokyo'")
    drain.configure(after_ship="delete")

    assert (drain.run().outcome, platform.lake()[0]["at"]) == ("ok", "2026-01-05T10:00:00+00:00")
