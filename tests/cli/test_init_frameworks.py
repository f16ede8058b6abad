"""What `init` makes of tables that are shaped like those of common frameworks."""

import re

import pytest

from tests.support.first_config import init, own_database, plan, switch_on, uncomment
from tests.support.lake import read_lake

# In each, row 1 is old and of no more use, and row 2 must stay.
DISPOSABLE = """
CREATE TABLE django_session (id int PRIMARY KEY, session_data text, expire_date timestamptz);
INSERT INTO django_session VALUES (1, '', '{new}'), (2, '', '2999-01-01 00:00:00+00');
CREATE TABLE django_admin_log (id int PRIMARY KEY, action_time timestamptz, action_flag int);
INSERT INTO django_admin_log VALUES (1, '{old}', 1), (2, '{new}', 1);
CREATE TABLE blog_historicalpost (id int, changed_at timestamptz, updated_at timestamptz,
    history_id int PRIMARY KEY, history_date timestamptz, history_type text);
INSERT INTO blog_historicalpost VALUES (1, '{old}', '{old}', 1, '{old}', '+'),
    (2, '{old}', '{old}', 2, '{new}', '-');
CREATE TABLE event_publication (id int PRIMARY KEY, listener_id text, event_type text,
    serialized_event text, publication_date timestamptz, completion_date timestamptz);
INSERT INTO event_publication VALUES (1, '', '', '', '{old}', '{old}'),
    (2, '', '', '', '{old}', NULL);
CREATE TABLE celery_taskmeta (id int PRIMARY KEY, status text, date_done timestamptz,
    traceback text);
INSERT INTO celery_taskmeta VALUES (1, 'SUCCESS', '{old}', NULL), (2, 'STARTED', '{old}', NULL);
CREATE TABLE sessions (id int PRIMARY KEY, user_id int, payload text, last_activity int);
INSERT INTO sessions VALUES (1, 1, '', {old_s}), (2, 1, '', {new_s});
CREATE TABLE "UserSession" (id int PRIMARY KEY, "expiresAt" bigint, "createdAt" bigint);
INSERT INTO "UserSession" VALUES (1, {new_s}000, {old_s}000), (2, 32000000000000, {old_s}000);
CREATE TABLE access_log (id int PRIMARY KEY, status int, stamp text);
INSERT INTO access_log VALUES (1, 200, '{old}'), (2, 404, '{new}');
CREATE TABLE mail_log (id int PRIMARY KEY, created_at timestamptz, sent_at timestamptz);
INSERT INTO mail_log VALUES (1, '{old}', '{old}'), (2, '{old}', NULL)"""

PRECIOUS = """
CREATE TABLE auth_user (id int PRIMARY KEY, password text, last_login timestamptz,
    date_joined timestamptz);
CREATE TABLE authors (id int PRIMARY KEY, encrypted_password text, updated_at timestamptz);
CREATE TABLE authtoken_token (key text PRIMARY KEY, created timestamptz);
CREATE TABLE "Account" (id int PRIMARY KEY, expires_at timestamptz);
CREATE TABLE shop_order (id int PRIMARY KEY, created_at timestamptz);
CREATE TABLE invoice_lines (id int PRIMARY KEY, created_at timestamptz);
CREATE TABLE donations (id int PRIMARY KEY, amount_cents int, completed_at timestamptz);
CREATE TABLE password_history (id int PRIMARY KEY, password_hash text, changed_at timestamptz);
CREATE TABLE consent_log (id int PRIMARY KEY, granted int, created_at timestamptz);
CREATE TABLE migration_log (id int PRIMARY KEY, created_at timestamptz);
CREATE TABLE site_settings (id int PRIMARY KEY, updated_at timestamptz);
CREATE TABLE ar_internal_metadata (key text PRIMARY KEY, created_at timestamptz);
CREATE TABLE django_celery_beat_periodictask (id int PRIMARY KEY, expires timestamptz)"""

UNSURE = """
CREATE TABLE posts (id int PRIMARY KEY, updated_at timestamptz);
INSERT INTO posts VALUES (1, '{old}');
CREATE TABLE integration_event_log (id int PRIMARY KEY, creation_time timestamptz);
INSERT INTO integration_event_log VALUES (1, '{old}');
CREATE TABLE notice_log (id int PRIMARY KEY, times_sent int, creation_time timestamptz);
INSERT INTO notice_log VALUES (1, 0, '{old}');
CREATE TABLE login_history (id int PRIMARY KEY, password_hash text, changed_at timestamptz);
CREATE TABLE page_versions (id int PRIMARY KEY, changed_at timestamptz);
CREATE TABLE event_log (id int PRIMARY KEY, aggregate_id int, created_at timestamptz);
CREATE TABLE push_log (id int PRIMARY KEY, sent_at timestamptz, delivered_at timestamptz);
INSERT INTO push_log VALUES (1, '{old}', NULL);
CREATE TABLE tasks (id int PRIMARY KEY, title text, completed_at timestamptz);
CREATE TABLE chat_sessions (id int PRIMARY KEY, title text, created_at timestamptz);
CREATE TABLE product_history (id int PRIMARY KEY, updated_at timestamptz);
CREATE TABLE payment_logs (id int PRIMARY KEY, created_at timestamptz);
CREATE TABLE sync_log (id int PRIMARY KEY, created_at timestamptz, status text);
INSERT INTO sync_log VALUES (1, '{old}', 'pending');
CREATE TABLE visit_log (id int PRIMARY KEY, created_at timestamptz, seen timestamptz);
INSERT INTO visit_log VALUES (1, '{old}', '{new}');
CREATE TABLE cache (id int PRIMARY KEY, expires timestamptz);
INSERT INTO cache VALUES (1, '1970-01-01 00:00:00+00');
CREATE TABLE "Session" (id int PRIMARY KEY, expires timestamp);
INSERT INTO "Session" VALUES (1, '2020-01-01 00:00:00');
CREATE TABLE failed_jobs (id int PRIMARY KEY, queue text, payload text, failed_at timestamptz);
CREATE TABLE watermill_orders_topic ("offset" int PRIMARY KEY, uuid text, created_at timestamptz,
    payload text);
CREATE TABLE published ("Id" int PRIMARY KEY, "Content" text, "Added" timestamptz,
    "ExpiresAt" timestamptz, "StatusName" text);
INSERT INTO published VALUES (1, '', '{old}', '{old}', 'Succeeded'),
    (2, '', '{old}', '{old}', 'Failed');
CREATE TABLE states (state_id int PRIMARY KEY, state text, last_updated_ts float);
INSERT INTO states VALUES (1, 'on', {old_s}.5);
CREATE TABLE probe_log (id int PRIMARY KEY, x bigint);
INSERT INTO probe_log VALUES (1, {old_s});
CREATE TABLE usage_log (z_pk int PRIMARY KEY, ztimestamp float);
INSERT INTO usage_log VALUES (1, {old_s} - 978307200), (2, {new_s} - 978307200)"""


def tables_in(script):
    return re.findall(r'CREATE TABLE "?(\w+)', script)


def test_the_proposed_jobs_delete_only_disposable_rows(platform):
    database = own_database(platform, f"{DISPOSABLE};{PRECIOUS};{UNSURE}")

    path, jobs = init(platform, database.url)

    assert sorted(job["table"] for job in jobs.values()) == sorted(tables_in(DISPOSABLE))
    assert path.read_text().count("\n# Evidence:") == len(jobs)
    assert set(switch_on(path)) == set(jobs)
    for table in tables_in(DISPOSABLE):
        assert database.values(table, "id") == [2], table


@pytest.mark.slow
def test_unsure_jobs_work_once_uncommented_and_protected_tables_get_none(platform):
    database = own_database(platform, f"{PRECIOUS};{UNSURE}")

    path, live = init(platform, database.url)
    jobs = uncomment(path)

    assert live == {}
    assert sorted(job["table"] for job in jobs.values()) == sorted(tables_in(UNSURE))
    assert "time_zone" not in jobs["session"]
    path.write_text(
        path.read_text().replace("[jobs.session]", '[jobs.session]\ntime_zone = "Europe/Oslo"')
    )
    reports = plan(path)
    assert reports["published"]["eligible"] == 1  # not the one that failed
    assert reports["usage-log"]["eligible"] == 1  # as Unix time, both are from the 1990s
    assert (jobs["usage-log"]["time_format"], jobs["usage-log"].get("age_sql")) == ("apple_s", None)


def test_an_outbox_ships_in_the_order_of_its_sequence(platform):
    database = own_database(
        platform,
        """
        CREATE TABLE outbox (id text PRIMARY KEY, "SequenceNumber" int NOT NULL, payload text,
            created_at bigint, "publishedAt" bigint);
        INSERT INTO outbox VALUES ('b', 1, '{}', {new_s}, NULL), ('a', 2, '{}', {old_s}, NULL)""",
    )

    path, jobs = init(platform, database.url)
    switch_on(path)

    assert (jobs["outbox"]["order_by"], jobs["outbox"]["time_format"]) == (
        "SequenceNumber",
        "epoch_s",
    )
    assert [event["SequenceNumber"] for event in read_lake(platform.root / "events")] == [1, 2]
    assert database.execute('SELECT id FROM outbox WHERE "publishedAt" IS NULL') == []


def test_an_outbox_that_another_relay_may_read_is_asked_about(platform):
    database = own_database(
        platform,
        """
        CREATE TABLE outboxevent (id text PRIMARY KEY, type text, payload text,
            "timestamp" timestamp);
        INSERT INTO outboxevent VALUES ('b', 'x', '{}', '2020-01-01');
        CREATE TABLE outbox (id int PRIMARY KEY, payload text, sent_at timestamptz);
        INSERT INTO outbox VALUES (1, '{}', '{new}'), (2, '{}', NULL);
        CREATE TABLE messages (id int PRIMARY KEY, type text, body text, sent_at timestamptz)""",
    )

    path, live = init(platform, database.url)
    jobs = uncomment(path)

    assert live == {}
    debezium = jobs["outboxevent"]
    assert (debezium["after_ship"], debezium["order_by"]) == ("delete", "timestamp")
    eligible = {job: report["eligible"] for job, report in plan(path).items()}
    assert eligible == {"messages": 0, "outbox": 1, "outboxevent": 1}


def test_an_outbox_that_a_drain_would_misread_gets_no_job(platform):
    marks = [
        '"SentTime" timestamptz NOT NULL',
        "processed_at timestamptz DEFAULT CURRENT_TIMESTAMP",
        "completion_date timestamptz",
    ]
    tables = [
        f"CREATE TABLE outbox{n} (id int PRIMARY KEY, payload text, created_at timestamptz, {mark})"
        for n, mark in enumerate(marks)
    ]
    tables.append("CREATE TABLE posts (id int PRIMARY KEY, created_at timestamptz)")
    database = own_database(platform, ";".join(tables))

    path, _ = init(platform, database.url)

    assert list(uncomment(path)) == ["posts"]
    assert path.read_text().count("it looks like an outbox, but") == len(marks)


@pytest.mark.layouts("sqlite-shared")
def test_an_outbox_that_would_reuse_ids_gets_no_drain_that_deletes(platform):
    database = own_database(
        platform,
        "CREATE TABLE outbox (id INTEGER PRIMARY KEY, payload text);"
        "CREATE TABLE posts (id int PRIMARY KEY, created_at timestamptz)",
    )

    path, _ = init(platform, database.url)

    assert (list(uncomment(path)), "AUTOINCREMENT" in path.read_text()) == (["posts"], True)
