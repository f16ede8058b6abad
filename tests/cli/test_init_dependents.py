"""What `init` proposes for the tables that refer to a job's table."""

from tests.support.first_config import init, own_database, plan, switch_on, uncomment

LOG = """
CREATE TABLE log (id int PRIMARY KEY, created_at timestamptz);
INSERT INTO log VALUES (1, '{old}'), (2, '{old}'), (3, '{new}'), (4, '{new}'), (5, '{new}');
"""


def test_it_does_what_the_foreign_keys_declare(platform):
    script = """
        CREATE TABLE lines (id int PRIMARY KEY, log int REFERENCES log ON DELETE CASCADE);
        CREATE TABLE tags (id int PRIMARY KEY, line int REFERENCES lines ON DELETE CASCADE);
        CREATE TABLE pins (id int PRIMARY KEY, line int REFERENCES lines ON DELETE SET NULL);
        INSERT INTO lines VALUES (1, 1), (2, 3), (3, 3);
        INSERT INTO tags VALUES (1, 1), (2, 2), (3, 2);
        INSERT INTO pins VALUES (1, 1), (2, 2), (3, 2)"""
    database = own_database(platform, LOG + script)

    path, jobs = init(platform, database.url)
    switch_on(path)

    assert (jobs["log"]["cascade"], jobs["log"]["unlink"]) == (True, ["pins"])
    assert not {"children", "where"} & set(jobs["log"])
    assert "takes their rows in lines, tags." in path.read_text()
    assert database.values("tags", "id") == [2, 3]
    assert database.execute("SELECT line FROM pins ORDER BY id") == [(None,), (2,), (2,)]


def test_it_reaches_no_protected_table_at_any_depth_and_clears_no_other_key(platform):
    script = """
        CREATE TABLE lines (id int PRIMARY KEY, log int REFERENCES log ON DELETE CASCADE);
        CREATE TABLE refunds (id int PRIMARY KEY, line int REFERENCES lines ON DELETE CASCADE);
        CREATE TABLE invoices (id int PRIMARY KEY, log int REFERENCES log ON DELETE SET NULL);
        CREATE TABLE pins (id int PRIMARY KEY, a int REFERENCES log ON DELETE SET NULL,
            b int REFERENCES log);
        CREATE TABLE marks (id int PRIMARY KEY,
            log int DEFAULT 5 REFERENCES log ON DELETE SET DEFAULT);
        INSERT INTO lines VALUES (1, 1);
        INSERT INTO refunds VALUES (1, 1);
        INSERT INTO invoices VALUES (1, 2)"""

    path, jobs = init(platform, own_database(platform, LOG + script).url)

    assert not {"cascade", "unlink"} & set(jobs["log"])
    assert plan(path)["log"]["eligible"] == 0


def test_it_asks_before_it_cuts_a_chain(platform):
    script = """
        CREATE TABLE log (id int PRIMARY KEY, created_at timestamptz, old_id int REFERENCES log);
        INSERT INTO log VALUES (1, '{old}', NULL), (2, '{new}', 1), (3, '{new}', 2)"""
    database = own_database(platform, script)

    path, live = init(platform, database.url)
    jobs = uncomment(path)
    switch_on(path)

    assert (live, jobs["log"]["unlink"]) == ({}, ["log"])
    assert database.execute("SELECT id, old_id FROM log ORDER BY id") == [(2, None), (3, 2)]


def test_it_reads_the_names_of_airflow_and_home_assistant(platform):
    script = "CREATE TABLE log (id int PRIMARY KEY, last_expired timestamptz, dttm timestamptz);"
    script += "INSERT INTO log VALUES (1, '{old}', '{old}');"
    script += "CREATE TABLE dag (id int PRIMARY KEY, last_expired timestamptz);"
    script += "CREATE TABLE schema_changes (id int PRIMARY KEY, changed timestamptz);"
    script += "INSERT INTO schema_changes VALUES (1, '{old}')"

    path, jobs = init(platform, own_database(platform, script).url)

    assert jobs["log"]["age_column"] == "dttm"
    assert "jobs.dag" not in path.read_text()
    assert "schema_changes: it seems to hold configuration" in path.read_text()
